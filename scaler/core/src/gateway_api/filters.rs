//! Compiles the filters, timeouts and retries of a Gateway API rule.

use std::time::Duration;

use serde_json::{Value, json};
use tidegate_api::duration;
use tidegate_api::gateway::{
    CorsFilter, ExternalAuthFilter, Header, HeaderModifier, MirrorFilter, ObjectRef, PathModifier,
    RouteFilter, RouteRule,
};
use tidegate_api::names::is_header;
use tidegate_proto::{
    Cors, Filter, Forwarding, HeaderEdits, Match, PathEdit, PathMatch, Redirect, Retry, is_framing_header,
};

const MAX_RETRIES: u32 = 10;
const DEFAULT_BACKOFF: Duration = Duration::from_millis(25);

/// Resolves the objects that filters refer to, and records what it cannot resolve.
pub(super) trait References {
    /// `None` if no copies can be sent.
    fn mirror(&mut self, mirror: &MirrorFilter) -> Option<Filter>;

    /// The filter for an `extensionRef`. The error is as that of [`compile`].
    fn extension(&mut self, reference: &Value) -> Result<Filter, String>;

    /// The `forward-auth` filter with this config, which asks `server`. The error is as that of [`compile`].
    fn external_auth(&mut self, server: &ObjectRef, config: Value) -> Result<Filter, String>;
}

/// The error says what is wrong, and what to do.
pub(super) fn compile(
    filters: &[RouteFilter],
    when: &Match,
    references: &mut impl References,
) -> Result<Vec<Filter>, String> {
    let mut compiled = Vec::new();
    for filter in filters {
        let lacking = || format!("a filter of the type {} lacks its field; add it", filter.type_);
        let path = |modifier: &Option<PathModifier>| {
            modifier.as_ref().map(|modifier| path_edit(modifier, when)).transpose()
        };
        match filter.type_.as_str() {
            "RequestHeaderModifier" => compiled.push(Filter::RequestHeaders(edits(
                filter.request_header_modifier.as_ref().ok_or_else(lacking)?,
            )?)),
            "ResponseHeaderModifier" => compiled.push(Filter::ResponseHeaders(edits(
                filter.response_header_modifier.as_ref().ok_or_else(lacking)?,
            )?)),
            "RequestRedirect" => {
                let to = filter.request_redirect.clone().ok_or_else(lacking)?;
                let status =
                    Some(to.status_code.unwrap_or(302)).filter(|code| matches!(code, 301..=303 | 307 | 308));
                let status = status.ok_or(
                    "a redirect has another status than 301, 302, 303, 307 or 308; use one of those",
                )?;
                let path = path(&to.path)?;
                compiled.push(Filter::Redirect(Redirect {
                    status,
                    scheme: to.scheme,
                    host: to.hostname,
                    port: to.port,
                    path,
                    location: None,
                }));
            }
            "URLRewrite" => {
                let to = filter.url_rewrite.as_ref().ok_or_else(lacking)?;
                if let Some(host) = to.hostname.clone() {
                    compiled.push(Filter::RewriteHost(host));
                }
                if let Some(edit) = path(&to.path)? {
                    compiled.push(Filter::RewritePath(edit));
                }
            }
            "RequestMirror" => {
                if let Some(mirror) = references.mirror(filter.request_mirror.as_ref().ok_or_else(lacking)?) {
                    compiled.push(mirror);
                }
            }
            "ExtensionRef" => {
                compiled.push(references.extension(filter.extension_ref.as_ref().ok_or_else(lacking)?)?)
            }
            "ExternalAuth" => {
                let auth = filter.parsed_external_auth().ok_or_else(lacking)?;
                let auth = auth
                    .map_err(|error| format!("an ExternalAuth filter is not valid ({error}); correct it"))?;
                compiled.push(references.external_auth(&auth.backend_ref, forward_auth_config(&auth)?)?);
            }
            "CORS" => compiled.push(Filter::Cors(cors(filter.cors.clone().ok_or_else(lacking)?))),
            other => return Err(format!("Tidegate has no filter of the type {other}; remove it")),
        }
    }
    Ok(compiled)
}

pub(super) fn forwarding<M: Default>(rule: &RouteRule<M>) -> Result<Forwarding, String> {
    let read = |text: &Option<String>| {
        let parse = |text| {
            duration::parse(text).ok_or_else(|| format!("{text:?} is no duration; write one such as 10s"))
        };
        text.as_deref().map(parse).transpose()
    };
    let retry = rule.retry.as_ref().map(|retry| {
        let attempts = retry.attempts.unwrap_or(1).min(MAX_RETRIES);
        read(&retry.backoff).map(|backoff| Retry {
            statuses: retry.codes.clone(),
            attempts,
            backoff: backoff.unwrap_or(DEFAULT_BACKOFF),
        })
    });
    Ok(Forwarding {
        request_timeout: read(&rule.timeouts.request)?.filter(|timeout| !timeout.is_zero()),
        attempt_timeout: read(&rule.timeouts.backend_request)?.filter(|timeout| !timeout.is_zero()),
        retry: retry.transpose()?,
        ..Forwarding::default()
    })
}

/// How many of every million requests a mirror copies.
pub(super) fn per_million(mirror: &MirrorFilter) -> u32 {
    let fraction =
        mirror.fraction.as_ref().map(|fraction| (fraction.numerator, fraction.denominator.unwrap_or(100)));
    let (part, whole) = fraction.unwrap_or((mirror.percent.unwrap_or(100), 100));
    (u64::from(part.min(whole)) * 1_000_000 / u64::from(whole.max(1))) as u32
}

fn edits(modifier: &HeaderModifier) -> Result<HeaderEdits, String> {
    let pairs =
        |all: &[Header]| all.iter().map(|header| (header.name.clone(), header.value.clone())).collect();
    let edits =
        HeaderEdits { remove: modifier.remove.clone(), set: pairs(&modifier.set), add: pairs(&modifier.add) };
    let given = edits.set.iter().chain(&edits.add).map(|(name, value)| (name, value.as_str()));
    let is_unfit = |(name, value): &(&String, &str)| !is_header(name, value) || is_framing_header(name);
    match given.chain(edits.remove.iter().map(|name| (name, ""))).find(is_unfit) {
        Some((name, _)) => Err(format!("the header {name:?} cannot be edited so; remove it from the filter")),
        None => Ok(edits),
    }
}

fn path_edit(modifier: &PathModifier, when: &Match) -> Result<PathEdit, String> {
    match (&modifier.replace_full_path, &modifier.replace_prefix_match, &when.path) {
        (Some(whole), ..) => Ok(PathEdit::Whole(whole.clone())),
        (_, Some(to), Some(PathMatch::Prefix(from))) => Ok(PathEdit::Prefix(from.clone(), to.clone())),
        _ => Err("a prefix is replaced where none is matched; use a PathPrefix match".into()),
    }
}

/// Its `backendRef` is always `auth`.
fn forward_auth_config(auth: &ExternalAuthFilter) -> Result<Value, String> {
    if auth.protocol != "HTTP" {
        return Err(
            "Tidegate asks auth servers only over HTTP; set the ExternalAuth filter's protocol to that"
                .into(),
        );
    }
    if auth.forward_body.max_size > 0 {
        return Err("Tidegate sends no body to an auth server; remove forwardBody".into());
    }
    let http = &auth.http;
    let copied = if http.allowed_response_headers.is_empty() {
        &["*".to_owned()][..]
    } else {
        &http.allowed_response_headers
    };
    Ok(json!({
        "backendRef": {"name": "auth"},
        "pathPrefix": http.path,
        "allowedRequestHeaders": http.allowed_headers,
        "allowedResponseHeaders": copied,
    }))
}

fn cors(filter: CorsFilter) -> Cors {
    Cors {
        origins: filter.allow_origins,
        methods: filter.allow_methods,
        headers: filter.allow_headers,
        exposed: filter.expose_headers,
        credentials: filter.allow_credentials,
        max_age: filter.max_age.unwrap_or(5),
        literal_wildcard: false,
        single_label_wildcard: false,
    }
}
