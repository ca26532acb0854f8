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
pub(super) const ACCESS: Table = table! { |p, text|
    "allowlist-source-range" => p.access.sources.allow.extend(ranges(text)?),
    "whitelist-source-range" => p.access.sources.allow.extend(ranges(text)?),
    "denylist-source-range" => p.access.sources.deny = ranges(text)?,
    "limit-rps" => p.access.rates.push((count(text)?, SECOND)),
    "limit-rpm" => p.access.rates.push((count(text)?, MINUTE)),
    "limit-burst-multiplier" => p.access.burst_multiplier = count(text)?,
    "limit-allowlist" => p.access.unlimited.extend(ranges(text)?),
    "limit-whitelist" => p.access.unlimited.extend(ranges(text)?),
    "auth-type" => p.access.basic = one_of(text, &["basic"]).map(|_| true)?,
    "auth-secret" => p.access.secret = Some(text.into()),
    "auth-secret-type" => p.access.secret_is_map = one_of(text, &["auth-file", "auth-map"])? == "auth-map",
    "auth-realm" => p.access.realm = text.into(),
    "auth-url" => p.access.forward.url = url(text)?,
    "auth-method" => p.access.forward.method = token(text)?,
    "auth-signin" => p.access.forward.sign_in = Some(location(text)?),
    "auth-response-headers" => p.access.forward.response_headers = tokens(text)?,
    "satisfy" => one_of(text, &["all"])?,
};

/// All other supported annotations. An invalid value is ignored.
pub(super) const OTHERS: Table = table! { |p, text|
    "ssl-redirect" => p.ssl_redirect = boolean(text)?,
    "force-ssl-redirect" => p.force_ssl_redirect = boolean(text)?,
    "proxy-body-size" => p.body_limit = size(text)?,
    "proxy-connect-timeout" => p.forwarding.connect_timeout = Some(seconds(text)?),
    "proxy-send-timeout" => p.forwarding.send_timeout = Some(seconds(text)?),
    "proxy-read-timeout" => p.forwarding.read_timeout = Some(seconds(text)?),
    "backend-protocol" => set_backend_protocol(&mut p.forwarding, text)?,
    "rewrite-target" => p.rewrite_target = Some(path(text)?),
    "use-regex" => p.use_regex = boolean(text)?,
    "upstream-vhost" => p.upstream_host = Some(attribute(text)?),
    "permanent-redirect" => p.permanent_redirect.0 = Some(location(text)?),
    "permanent-redirect-code" => p.permanent_redirect.1 = redirect_code(text)?,
    "temporal-redirect" => p.temporal_redirect.0 = Some(location(text)?),
    "temporal-redirect-code" => p.temporal_redirect.1 = redirect_code(text)?,
    "app-root" => p.app_root = Some(location(text)?),
    "from-to-www-redirect" => p.www_redirect = boolean(text)?,
    "enable-cors" => p.cors.0 = boolean(text)?,
    "cors-allow-origin" => set_cors_origins(cors_options(p), text)?,
    "cors-allow-methods" => p.cors.1.methods = tokens(text)?,
    "cors-allow-headers" => p.cors.1.headers = tokens(text)?,
    "cors-expose-headers" => p.cors.1.exposed = tokens(text)?,
    "cors-allow-credentials" => p.cors.1.credentials = boolean(text)?,
    "cors-max-age" => p.cors.1.max_age = count(text)?,
    "affinity" => p.sticky.by_cookie = one_of(text, &["cookie"]).map(|_| true)?,
    "affinity-mode" => one_of(text, &["balanced"])?,
    "session-cookie-name" => p.sticky.name = Some(token(text)?),
    "session-cookie-path" => p.sticky.path = Some(attribute(text)?),
    "session-cookie-domain" => p.sticky.attributes += &format!("; Domain={}", attribute(text)?),
    "session-cookie-max-age" => p.sticky.attributes += &format!("; Max-Age={}", count(text)?),
    "session-cookie-samesite" => p.sticky.attributes += &format!("; SameSite={}", one_of(text, &["None", "Lax", "Strict"])?),
    "session-cookie-secure" => p.sticky.attributes += if boolean(text)? { "; Secure" } else { "" },
    "upstream-hash-by" => p.sticky.hash_by = Some(text_with_variables(text)?),
    "canary" => p.canary.enabled = boolean(text)?,
    "canary-weight" => p.canary.weight = count(text)?,
    "canary-weight-total" => p.canary.total = count(text)?.max(1),
    "canary-by-header" => p.canary.header = Some(token(text)?),
    "canary-by-header-value" => p.canary.value = Some(text.into()),
    "canary-by-header-pattern" => p.canary.pattern = Some(pattern(text)?),
    "canary-by-cookie" => p.canary.cookie = Some(token(text)?),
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
pub(super) const HARMLESS: &[&str] = &[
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
pub(super) fn protects(name: &str) -> bool {
    let starts = [
        "auth-",
        "enable-modsecurity",
        "enable-owasp",
        "proxy-ssl-secret",
        "proxy-ssl-verify",
        "ssl-passthrough",
    ];
    starts.iter().any(|start| name.starts_with(start))
}

/// Describes how a supported annotation behaves differently from ingress-nginx, if it does.
pub(super) fn difference(name: &str) -> Option<&'static str> {
    Some(match name {
        "use-regex" | "rewrite-target" => {
            "only this Ingress's paths become expressions, not all of its host's, and they have no look-around"
        }
        "auth-url" => "of the server's answer, cookies reach the client only with a refusal",
        "canary-weight" => "a session cookie does not keep a client on one side",
        "proxy-connect-timeout" => "an instance that misses it is set aside, and the request goes to another",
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
