//! The `response-rewrite` plugin, for an app that does not know the host or the path under which it is served.

use http::header::{LOCATION, REFRESH, SET_COOKIE};
use schemars::JsonSchema;
use serde::Deserialize;
use tidegate_plugin::config::check_variables;
use tidegate_plugin::{
    BodyFilter, BuildContext, ConfigError, HeadUse, HeaderName, HeaderValue, Phase, Plugin, PluginType,
    RequestHeader, RequestState, ResponseHeader, variables,
};

/// Changes the URLs and the cookies in the app's responses. All texts may have variables, such as `$host`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Config {
    /// Replaces the start of the URL in `Location` and `Refresh`.
    pub location: Option<Replacement>,
    /// Replaces the whole `Domain` of a cookie.
    pub cookie_domain: Option<Replacement>,
    /// Replaces the start of the `Path` of a cookie.
    pub cookie_path: Option<Replacement>,
}

/// One change.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Replacement {
    /// What the app sends.
    pub from: String,
    /// What the client gets.
    pub to: String,
}

/// The plugin type `response-rewrite`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ResponseRewriteType;

impl PluginType for ResponseRewriteType {
    const NAME: &str = "response-rewrite";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        let all = [
            ("location", &config.location),
            ("cookieDomain", &config.cookie_domain),
            ("cookiePath", &config.cookie_path),
        ];
        if all.iter().all(|(_, replacement)| replacement.is_none()) {
            return Err(ConfigError::new(
                "",
                "it changes nothing",
                "add location, cookieDomain or cookiePath",
            ));
        }
        for (field, replacement) in all {
            if let Some(Replacement { from, to }) = replacement {
                check_variables(&format!("{field}.from"), from)?;
                check_variables(&format!("{field}.to"), to)?;
            }
        }
        Ok(())
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(config))
    }
}

impl Plugin for Config {
    fn response_body(
        &self,
        request: &RequestHeader,
        response: &mut ResponseHeader,
        state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        let expand = |replacement: &Option<Replacement>| {
            let Replacement { from, to } = replacement.as_ref()?;
            Some([from, to].map(|text| variables::expand(text, request, &state.context.origin)))
        };
        if let Some([from, to]) = expand(&self.location) {
            edit_lines(response, LOCATION, |url| Some(format!("{to}{}", url.strip_prefix(&from)?)));
            edit_lines(response, REFRESH, |line| {
                let (delay, url) = line.split_at(line.to_ascii_lowercase().find("url=")? + "url=".len());
                Some(format!("{delay}{to}{}", url.strip_prefix(&from)?))
            });
        }
        if let Some([from, to]) = expand(&self.cookie_domain) {
            edit_cookies(response, "domain", |domain| {
                let is_same =
                    domain.trim_start_matches('.').eq_ignore_ascii_case(from.trim_start_matches('.'));
                is_same.then(|| to.clone())
            });
        }
        if let Some([from, to]) = expand(&self.cookie_path) {
            edit_cookies(response, "path", |path| Some(format!("{to}{}", path.strip_prefix(&from)?)));
        }
        None
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only().with_response_edits(None)
    }
}

/// Replaces each line of a header for which `edit` returns another.
fn edit_lines(response: &mut ResponseHeader, name: HeaderName, edit: impl Fn(&str) -> Option<String>) {
    let edited = |line: &HeaderValue| edit(line.to_str().ok()?)?.parse().ok();
    let lines: Vec<HeaderValue> = response
        .headers
        .get_all(&name)
        .iter()
        .map(|line| edited(line).unwrap_or_else(|| line.clone()))
        .collect();
    response.remove_header(&name);
    for line in lines {
        response.append_header(&name, line).ok();
    }
}

/// The same for the value of one attribute of each cookie.
fn edit_cookies(response: &mut ResponseHeader, attribute: &str, edit: impl Fn(&str) -> Option<String>) {
    edit_lines(response, SET_COOKIE, |line| {
        let mut parts: Vec<_> = line.split(';').map(String::from).collect();
        for part in parts.iter_mut().skip(1) {
            if let Some((name, value)) = part.split_once('=')
                && name.trim().eq_ignore_ascii_case(attribute)
                && let Some(new_value) = edit(value.trim()).filter(|value| !value.contains(';'))
            {
                *part = format!("{name}={new_value}");
            }
        }
        Some(parts.join(";"))
    });
}
