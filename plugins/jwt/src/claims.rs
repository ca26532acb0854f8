//! What `jwt` and `oidc` do with a token's claims: require values, and pass them on as headers.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use tidegate_plugin::config::check_header_name;
use tidegate_plugin::{ConfigError, HeaderName, HeaderValue, Headers};

/// Whoever could set these could make one request pass for two, or send it to another host of the app.
const FORBIDDEN_HEADERS: [&str; 5] = ["connection", "content-length", "host", "transfer-encoding", "upgrade"];

/// The payload of a token.
pub type Claims = Map<String, Value>;

/// The headers in which the app gets claims.
#[derive(Debug)]
#[non_exhaustive]
pub struct ClaimHeaders(Vec<(String, HeaderName)>);

/// The name by which the access log knows the claims' subject.
pub fn user(claims: &Claims) -> &str {
    let mut names = ["email", "preferred_username", "sub"].into_iter();
    names.find_map(|name| find(claims, name)?.as_str()).unwrap_or_default()
}

/// The claim with this name or, failing that, at this path with dots, such as `realm_access.roles`.
pub fn find<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    let nested = || {
        let (first, rest) = name.split_once('.')?;
        rest.split('.').try_fold(claims.get(first)?, |value, key| value.get(key))
    };
    claims.get(name).or_else(nested).filter(|value| !value.is_null())
}

/// Whether the claim is one of `wanted`, or is a list that has one. `scope` and `scp` are lists with spaces.
pub fn has_any(claims: &Claims, name: &str, wanted: &[String]) -> bool {
    let is_wanted = |text: &str| wanted.iter().any(|value| value == text);
    match find(claims, name) {
        Some(Value::Array(items)) => items.iter().any(|item| is_wanted(&as_text(item))),
        Some(Value::String(scopes)) if matches!(name, "scope" | "scp") => scopes.split(' ').any(is_wanted),
        Some(value) => is_wanted(&as_text(value)),
        None => false,
    }
}

impl ClaimHeaders {
    /// Checks the config's `claimHeaders`, which has a header's name for each claim.
    pub fn new(by_claim: &BTreeMap<String, String>) -> Result<Self, ConfigError> {
        let mut all = Vec::new();
        for (claim, name) in by_claim {
            let field = format!("claimHeaders.{claim}");
            let header = check_header_name(&field, name)?;
            if FORBIDDEN_HEADERS.contains(&header.as_str()) {
                return Err(ConfigError::new(
                    field,
                    format!("only the gateway may set {name}"),
                    "use another header",
                ));
            }
            all.push((claim.clone(), header));
        }
        Ok(Self(all))
    }

    /// Their names, which the app must never get from a client.
    pub fn names(&self) -> impl Iterator<Item = HeaderName> {
        self.0.iter().map(|(_, name)| name.clone())
    }

    /// The headers for these claims. One whose claim is absent, or has a line break, is empty and so is not sent.
    pub fn values(&self, claims: &Claims) -> Headers {
        let value = |claim: &str| HeaderValue::try_from(as_text(find(claims, claim)?)).ok();
        self.0
            .iter()
            .map(|(claim, name)| (name.clone(), value(claim).unwrap_or(HeaderValue::from_static(""))))
            .collect()
    }
}

/// A list has commas between its items. An item that has a comma itself is in JSON's quotes, so that it stays one.
fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            let item_text = |item: &Value| match item {
                Value::String(text) if !text.contains(',') => text.clone(),
                other => other.to_string(),
            };
            Vec::from_iter(items.iter().map(item_text)).join(",")
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_are_found_by_name_or_path_and_stay_text() {
        let claims = json!({"a.b": 1, "realm": {"roles": ["x", "y,admin"]}, "scope": "read write", "name": "a\r\nb: c"});
        let claims = claims.as_object().unwrap();
        let has = |name, value: &str| has_any(claims, name, &[value.into()]);
        assert!(has("a.b", "1") && has("realm.roles", "x") && has("scope", "write"));
        assert!(!has("realm.roles", "admin") && !has("name", "a") && !has("absent", ""));

        let names =
            [("realm.roles", "X-Roles"), ("name", "X-Name")].map(|(claim, name)| (claim.into(), name.into()));
        let headers = ClaimHeaders::new(&names.into()).unwrap().values(claims);
        assert_eq!(Vec::from_iter(headers.iter().map(|(_, value)| value)), ["", r#"x,"y,admin""#]);
    }
}
