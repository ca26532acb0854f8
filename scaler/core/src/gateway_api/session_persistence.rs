//! Compiles the `sessionPersistence` of a rule.

use serde::Deserialize;
use serde_json::Value;
use tidegate_api::names::is_header;
use tidegate_api::{duration, gateway as api};
use tidegate_proto::{SessionPersistence, is_framing_header, stable_hash};

/// `rule` tells it from every other rule, which the default name must too. The error says what is wrong, and what to do.
pub(super) fn compile(given: &Value, rule: &str) -> Result<SessionPersistence, String> {
    let invalid = |why: &str| format!("sessionPersistence {why}");
    let given = api::SessionPersistence::deserialize(given)
        .map_err(|error| invalid(&format!("is not valid ({error}); correct it")))?;
    if given.idle_timeout.is_some() {
        return Err(invalid("has an idleTimeout, which Gateway API has withdrawn; use absoluteTimeout"));
    }
    let mut compiled = SessionPersistence::default();
    compiled.name = given
        .session_name
        .unwrap_or_else(|| format!("tidegate-session-{:08x}", stable_hash(rule.as_bytes())));
    // The names of cookies and of headers have the same grammar.
    if !is_header(&compiled.name, "") {
        return Err(invalid(
            "has a sessionName that no cookie or header can have; use letters, digits and hyphens",
        ));
    }
    compiled.is_header = match given.type_.as_deref() {
        None | Some("Cookie") => false,
        Some("Header") if !is_framing_header(&compiled.name) => true,
        Some("Header") => return Err(invalid("names a header that frames the message; choose another")),
        Some(_) => return Err(invalid("has an unknown type; use Cookie or Header")),
    };
    if let Some(text) = &given.absolute_timeout {
        let lifetime = duration::parse(text)
            .ok_or_else(|| invalid("has an invalid absoluteTimeout; write one such as 8h"))?;
        compiled.lifetime = (!lifetime.is_zero()).then_some(lifetime);
    }
    compiled.is_permanent = match given.cookie_config.lifetime_type.as_deref() {
        None | Some("Session") => false,
        Some("Permanent") if compiled.lifetime.is_some() => true,
        Some(_) => {
            return Err(invalid(
                "has a lifetimeType that cannot be used; use Session, or Permanent with an absoluteTimeout",
            ));
        }
    };
    Ok(compiled)
}
