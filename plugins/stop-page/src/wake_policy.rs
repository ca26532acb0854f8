//! The plugin that marks monitors' requests, which must not wake an app, and browsers', which get a waiting page.

use http::header::{UPGRADE, UPGRADE_INSECURE_REQUESTS, USER_AGENT};
use http::{HeaderName, Method};
use tidegate_plugin::{Context, HeadUse, Plugin, Refusal, RequestHeader};
use tidegate_proto::{NoWake, Rule, Sleep};

use crate::format::Format;

const SEC_FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");

/// Marks requests for the activator, and refuses none.
#[derive(Debug)]
pub struct WakePolicy {
    /// With its user agents in lower case, between wildcards.
    no_wake: NoWake,
    has_waiting_page: bool,
}

impl WakePolicy {
    /// The rule's policy, if it has no-wake patterns or a waiting page.
    pub fn for_rule(rule: &Rule) -> Option<Self> {
        let Sleep { no_wake, waiting, .. } = rule.sleep.as_ref()?;
        let user_agents =
            no_wake.user_agents.iter().map(|agent| format!("*{}*", agent.to_ascii_lowercase())).collect();
        let no_wake = NoWake { paths: no_wake.paths.clone(), user_agents };
        Some(Self { no_wake, has_waiting_page: waiting.is_some() })
    }

    /// The same without marking browsers' requests, for a proxy that asks [`is_navigation`] once a request is held.
    pub fn without_waiting_page(self) -> Self {
        Self { has_waiting_page: false, ..self }
    }

    fn is_passive(&self, request: &RequestHeader) -> bool {
        let NoWake { paths, user_agents } = &self.no_wake;
        let agent = if user_agents.is_empty() { None } else { request.headers.get(USER_AGENT) };
        let agent = agent.map(|agent| String::from_utf8_lossy(agent.as_bytes()).to_ascii_lowercase());
        paths.iter().any(|pattern| matches(pattern, request.uri.path()))
            || agent.is_some_and(|agent| user_agents.iter().any(|pattern| matches(pattern, &agent)))
    }
}

impl Plugin for WakePolicy {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        context.passive = self.is_passive(request);
        context.impatient = self.has_waiting_page && !context.passive && is_navigation(request);
        Ok(())
    }

    fn head_use(&self) -> HeadUse {
        let reads_headers = self.has_waiting_page || !self.no_wake.user_agents.is_empty();
        if reads_headers { HeadUse::read_only() } else { HeadUse::none() }
    }
}

/// Whether a browser will show the answer as a page, and can ask again without harm.
pub fn is_navigation(request: &RequestHeader) -> bool {
    let headers = &request.headers;
    let navigates = match headers.get(SEC_FETCH_MODE) {
        Some(mode) => mode == "navigate",
        // Browsers keep `Sec-Fetch-Mode` for HTTPS, but send this header with every navigation and nothing else.
        None => headers.contains_key(UPGRADE_INSECURE_REQUESTS),
    };
    navigates
        && request.method == Method::GET
        && Format::negotiate(headers) == Format::Html
        && !headers.contains_key(UPGRADE)
        && !headers.contains_key("sec-purpose")
}

/// Matches a pattern in which `*` stands for any text. It never backtracks, so no pattern can make it slow.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between
        .and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_any_text_and_the_rest_must_match_whole() {
        for (pattern, text, expected) in [
            ("/healthz", "/healthz", true),
            ("/healthz", "/healthz/deep", false),
            ("/status/*", "/status/", true),
            ("/status/*", "/status", false),
            ("*.ico", "/a/favicon.ico", true),
            ("/a*a", "/a", false),
            ("/*b*c*", "/abxc", true),
            ("/*b*c*", "/acxb", false),
            ("**", "", true),
        ] {
            assert_eq!(matches(pattern, text), expected, "{pattern} on {text}");
        }
    }
}
