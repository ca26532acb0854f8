//! The `affinity` plugin, which sets the key by which related requests find the same instance.

use std::time::{Duration, SystemTime};

use http::HeaderName;
use http::header::SET_COOKIE;
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::{GoDuration, check_variables};
use tidegate_plugin::{
    BuildContext, ConfigError, Context, HeadUse, Phase, Plugin, PluginType, Refusal, RequestHeader, cookie,
    variables,
};
use tidegate_proto::{Affinity, StickyCookie, stable_hash};

/// Browsers keep no cookie for longer.
const MAX_COOKIE_AGE: Duration = Duration::from_hours(400 * 24);

/// Keeps related requests on one instance, for as long as that has room. Use `cookie` or `hashBy`; with neither, the
/// default cookie is used.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// A cookie, which the gateway gives to each client that lacks it.
    pub cookie: Option<Cookie>,
    /// A text with variables, such as `$remote_addr` or `$http_x_user`. Requests with the same value are related.
    pub hash_by: Option<String>,
}

/// The cookie that identifies a client.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cookie {
    /// Its name.
    pub name: String,
    /// Its attributes, such as `Max-Age=3600` or `SameSite=Lax`. Over TLS, `Secure` is added.
    pub attributes: Vec<String>,
    /// Gives it an `Expires` this far ahead, of up to 400 days.
    pub expires_after: Option<GoDuration>,
}

/// The plugin type `affinity`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct AffinityType;

/// Sets [`Context::affinity`].
#[derive(Debug)]
pub struct SessionAffinity(pub Affinity);

impl Default for Cookie {
    fn default() -> Self {
        Self {
            name: "tidegate-affinity".into(),
            attributes: vec!["Path=/".into(), "HttpOnly".into()],
            expires_after: None,
        }
    }
}

impl PluginType for AffinityType {
    const NAME: &str = "affinity";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        match (&config.cookie, &config.hash_by) {
            (Some(_), Some(_)) => {
                Err(ConfigError::new("hashBy", "it cannot be used with cookie", "remove one of them"))
            }
            (Some(cookie), None) => cookie.validate(),
            (None, Some(text)) if !text.contains('$') => {
                let cause = "with no variable, every request would go to one instance";
                Err(ConfigError::new("hashBy", cause, "use one such as $remote_addr"))
            }
            (None, Some(text)) => check_variables("hashBy", text),
            (None, None) => Ok(()),
        }
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        if let Some(text) = config.hash_by {
            return Ok(Box::new(SessionAffinity(Affinity::Hash(text))));
        }
        let Cookie { name, attributes, expires_after } = config.cookie.unwrap_or_default();
        let attributes = attributes.iter().flat_map(|attribute| ["; ", attribute]).collect();
        let expires_after = expires_after.map(|duration| duration.0);
        Ok(Box::new(SessionAffinity(Affinity::Cookie(StickyCookie { name, attributes, expires_after }))))
    }
}

impl Plugin for SessionAffinity {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        let key = match &self.0 {
            Affinity::Hash(text) => stable_hash(variables::expand(text, request, &context.origin).as_bytes()),
            Affinity::Cookie(sticky) => {
                match cookie(request, &sticky.name).or_else(|| issued(sticky, context)) {
                    Some(value) => stable_hash(value),
                    None => stable_hash(issue_cookie(sticky, rand::random(), context).as_bytes()),
                }
            }
        };
        context.affinity = Some(key);
        Ok(())
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only()
    }
}

impl Cookie {
    fn validate(&self) -> Result<(), ConfigError> {
        // The names of cookies and of headers have the same grammar.
        if HeaderName::try_from(&self.name).is_err() {
            let cause = format!("{:?} cannot be the name of a cookie", self.name);
            return Err(ConfigError::new("cookie.name", cause, "use letters, digits and hyphens"));
        }
        for (index, attribute) in self.attributes.iter().enumerate() {
            if attribute.is_empty() || attribute.contains(';') || attribute.contains(char::is_control) {
                let (field, cause) = (format!("cookie.attributes[{index}]"), "it is not one attribute");
                return Err(ConfigError::new(field, cause, "list one in each item, such as Max-Age=3600"));
            }
        }
        Ok(())
    }
}

/// The cookie's value, if the response already sets it. A sticky split does, to choose a side of nginx's canary.
fn issued<'c>(sticky: &StickyCookie, context: &'c Context) -> Option<&'c [u8]> {
    let mut lines = context.reply_headers.iter().filter(|(name, _)| name == SET_COOKIE);
    let rest = lines
        .find_map(|(_, line)| line.as_bytes().strip_prefix(sticky.name.as_bytes())?.strip_prefix(b"="))?;
    rest.split(|&byte| byte == b';').next()
}

/// Adds a cookie to the response, and returns its value, which is `visitor` as 16 hexadecimal digits.
pub fn issue_cookie(
    StickyCookie { name, attributes, expires_after }: &StickyCookie,
    visitor: u64,
    context: &mut Context,
) -> String {
    let value = format!("{visitor:016x}");
    let secure = if context.origin.secure && !attributes.contains("; Secure") { "; Secure" } else { "" };
    let expiry =
        expires_after.map(|age| httpdate::fmt_http_date(SystemTime::now() + age.min(MAX_COOKIE_AGE)));
    let expires = expiry.map(|date| format!("; Expires={date}")).unwrap_or_default();
    if let Ok(line) = format!("{name}={value}{attributes}{expires}{secure}").parse() {
        context.reply_headers.push((SET_COOKIE, line));
    }
    value
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidegate_plugin::{Registry, Services};

    use super::*;

    #[test]
    fn a_client_that_returns_its_cookie_keeps_its_key() {
        let registry = Registry::default().register(AffinityType);
        let plugin = registry.build_standalone("affinity", "id", &json!({}), &Services::default()).unwrap();
        let mut request = RequestHeader::build("GET", b"/", None).unwrap();
        let (mut first, mut second) = (Context::default(), Context::default());
        plugin.on_request(&request, &mut first).unwrap();
        let (cookie, attributes) = first.reply_headers[0].1.to_str().unwrap().split_once("; ").unwrap();
        assert_eq!(attributes, "Path=/; HttpOnly");
        request.insert_header("cookie", cookie).unwrap();
        plugin.on_request(&request, &mut second).unwrap();
        assert_eq!((second.affinity, second.reply_headers.len()), (first.affinity, 0));
    }

    #[test]
    fn a_fault_is_named_by_its_field() {
        let registry = Registry::default().register(AffinityType);
        for (config, field) in [
            (json!({"hashBy": "remote_addr"}), "hashBy"),
            (json!({"cookie": {"name": "a=b"}}), "cookie.name"),
            (json!({"cookie": {"attributes": ["Path=/; Secure"]}}), "cookie.attributes[0]"),
        ] {
            assert_eq!(registry.get("affinity").unwrap().validate(&config).unwrap_err().field, field);
        }
    }
}
