//! The table of supported annotations: the field that each one sets, and the parser of its value.

use std::time::Duration;

use tidegate_proto::{Cors, ForwardAuth, Forwarding};

use super::values::{
    attribute, backend_protocol, location, one_of, origins, path, pattern, redirect_code, seconds, size,
    text_with_variables, token, tokens, url,
};
use super::{Access, Canary, Policy, Sticky};
use crate::value::{Parsed, boolean, count, ranges, table};

type Table = &'static [(&'static str, fn(&mut Policy, &str) -> Parsed<()>)];

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// The access rules. An invalid value blocks the route, because ignoring it would leave the app unprotected.
pub(super) const ACCESS: Table = table! { |policy, text|
    "allowlist-source-range" => policy.access.sources.allow.extend(ranges(text)?),
    "whitelist-source-range" => policy.access.sources.allow.extend(ranges(text)?),
    "denylist-source-range" => policy.access.sources.deny = ranges(text)?,
    "limit-rps" => policy.access.rates.push((count(text)?, SECOND)),
    "limit-rpm" => policy.access.rates.push((count(text)?, MINUTE)),
    "limit-burst-multiplier" => policy.access.burst_multiplier = count(text)?,
    "limit-allowlist" => policy.access.unlimited.extend(ranges(text)?),
    "limit-whitelist" => policy.access.unlimited.extend(ranges(text)?),
    "auth-type" => policy.access.basic = one_of(text, &["basic"]).map(|_| true)?,
    "auth-secret" => policy.access.secret = Some(text.into()),
    "auth-secret-type" => policy.access.secret_is_map = one_of(text, &["auth-file", "auth-map"])? == "auth-map",
    "auth-realm" => policy.access.realm = text.into(),
    "auth-url" => policy.access.forward.url = url(text)?,
    "auth-method" => policy.access.forward.method = token(text)?,
    "auth-signin" => policy.access.forward.sign_in = Some(location(text)?),
    "auth-response-headers" => policy.access.forward.response_headers = tokens(text)?,
    "satisfy" => one_of(text, &["all"])?,
};

/// All other supported annotations. An invalid value is ignored.
pub(super) const OTHERS: Table = table! { |policy, text|
    "ssl-redirect" => policy.ssl_redirect = boolean(text)?,
    "force-ssl-redirect" => policy.force_ssl_redirect = boolean(text)?,
    "proxy-body-size" => policy.body_limit = size(text)?,
    "proxy-connect-timeout" => policy.forwarding.connect_timeout = Some(seconds(text)?),
    "proxy-send-timeout" => policy.forwarding.send_timeout = Some(seconds(text)?),
    "proxy-read-timeout" => policy.forwarding.read_timeout = Some(seconds(text)?),
    "backend-protocol" => set_backend_protocol(&mut policy.forwarding, text)?,
    "rewrite-target" => policy.rewrite_target = Some(path(text)?),
    "use-regex" => policy.use_regex = boolean(text)?,
    "upstream-vhost" => policy.upstream_host = Some(attribute(text)?),
    "permanent-redirect" => policy.permanent_redirect.0 = Some(location(text)?),
    "permanent-redirect-code" => policy.permanent_redirect.1 = redirect_code(text)?,
    "temporal-redirect" => policy.temporal_redirect.0 = Some(location(text)?),
    "temporal-redirect-code" => policy.temporal_redirect.1 = redirect_code(text)?,
    "app-root" => policy.app_root = Some(location(text)?),
    "from-to-www-redirect" => policy.www_redirect = boolean(text)?,
    "enable-cors" => policy.cors.0 = boolean(text)?,
    "cors-allow-origin" => set_cors_origins(cors_options(policy), text)?,
    "cors-allow-methods" => cors_options(policy).methods = tokens(text)?,
    "cors-allow-headers" => cors_options(policy).headers = tokens(text)?,
    "cors-expose-headers" => cors_options(policy).exposed = tokens(text)?,
    "cors-allow-credentials" => cors_options(policy).credentials = boolean(text)?,
    "cors-max-age" => cors_options(policy).max_age = count(text)?,
    "affinity" => policy.sticky.by_cookie = one_of(text, &["cookie"]).map(|_| true)?,
    "affinity-mode" => one_of(text, &["balanced"])?,
    "session-cookie-name" => policy.sticky.name = Some(token(text)?),
    "session-cookie-path" => policy.sticky.path = Some(attribute(text)?),
    "session-cookie-domain" => policy.sticky.attributes += &format!("; Domain={}", attribute(text)?),
    "session-cookie-max-age" => policy.sticky.attributes += &format!("; Max-Age={}", count(text)?),
    "session-cookie-samesite" => policy.sticky.attributes += &format!("; SameSite={}", one_of(text, &["None", "Lax", "Strict"])?),
    "session-cookie-secure" => policy.sticky.attributes += if boolean(text)? { "; Secure" } else { "" },
    "upstream-hash-by" => policy.sticky.hash_by = Some(text_with_variables(text)?),
    "canary" => policy.canary.enabled = boolean(text)?,
    "canary-weight" => policy.canary.weight = count(text)?,
    "canary-weight-total" => policy.canary.total = count(text)?.max(1),
    "canary-by-header" => policy.canary.header = Some(token(text)?),
    "canary-by-header-value" => policy.canary.value = Some(text.into()),
    "canary-by-header-pattern" => policy.canary.pattern = Some(pattern(text)?),
    "canary-by-cookie" => policy.canary.cookie = Some(token(text)?),
};

fn cors_options(policy: &mut Policy) -> &mut Cors {
    let (_enabled, options) = &mut policy.cors;
    options
}

fn set_cors_origins(cors: &mut Cors, text: &str) -> Parsed<()> {
    // The default allows every origin, so it must be gone even if the new list turns out to be invalid.
    cors.origins.clear();
    cors.origins = origins(text)?;
    Ok(())
}

fn set_backend_protocol(forwarding: &mut Forwarding, text: &str) -> Parsed<()> {
    let (protocol, tls) = backend_protocol(text)?;
    forwarding.protocol = protocol;
    forwarding.tls = tls;
    Ok(())
}

/// Unsupported `auth-*` annotations that are safe to ignore, because they do not restrict access.
pub(super) const SAFE_TO_IGNORE: &[&str] = &[
    "auth-always-set-cookie",
    "auth-cache-duration",
    "auth-cache-key",
    "auth-keepalive",
    "auth-keepalive-requests",
    "auth-keepalive-share-vars",
    "auth-keepalive-timeout",
    "auth-signin-redirect-param",
];

/// Whether an unsupported annotation restricts access, so that ignoring it would expose the app.
pub(super) fn restricts_access(name: &str) -> bool {
    let prefixes = [
        "auth-",
        "enable-modsecurity",
        "enable-owasp",
        "proxy-ssl-secret",
        "proxy-ssl-verify",
        "ssl-passthrough",
    ];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// Describes how a supported annotation behaves differently from ingress-nginx, if it does.
pub(super) fn difference(name: &str) -> Option<&'static str> {
    Some(match name {
        "use-regex" | "rewrite-target" => {
            "only this Ingress's paths become expressions, not all of its host's, and they have no look-around"
        }
        "auth-url" => "of the server's answer, cookies reach the client only with a refusal",
        "canary-weight" => "a session cookie does not keep a client on one side",
        "proxy-connect-timeout" => "an instance that misses it is ejected, and the request goes to another",
        _ => return None,
    })
}

/// The defaults of ingress-nginx, except that request bodies are not limited to 1 MiB.
pub(super) fn defaults() -> Policy {
    let list = |text: &str| text.split(',').map(String::from).collect();
    let cors = Cors {
        origins: list("*"),
        methods: list("GET,PUT,POST,DELETE,PATCH,OPTIONS"),
        headers: list(
            "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization",
        ),
        exposed: Vec::new(),
        credentials: true,
        max_age: 1_728_000,
        literal_wildcard: true,
    };
    let forward = ForwardAuth { method: "GET".into(), ..ForwardAuth::default() };
    Policy {
        remarks: Vec::new(),
        access: Access { burst_multiplier: 5, forward, ..Access::default() },
        body_limit: 0,
        ssl_redirect: true,
        force_ssl_redirect: false,
        permanent_redirect: (None, 301),
        temporal_redirect: (None, 302),
        app_root: None,
        www_redirect: false,
        rewrite_target: None,
        use_regex: false,
        upstream_host: None,
        forwarding: Forwarding {
            read_timeout: Some(MINUTE),
            send_timeout: Some(MINUTE),
            ..Forwarding::default()
        },
        cors: (false, cors),
        sticky: Sticky::default(),
        canary: Canary { total: 100, ..Canary::default() },
    }
}
