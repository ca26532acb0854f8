//! The table of supported annotations: the field that each one sets, and the parser of its value.

use std::time::Duration;

use ipnet::IpNet;
use tidegate_proto::{Cors, ForwardAuth, Forwarding};

use super::policy::{Access, Canary, Policy, Sticky};
use super::values::{
    attribute, backend_protocol, boolean, error_codes, host_names, location, on_or_off, one_of, origins,
    path, pattern, redirect_code, reference, replaced_text, replacement, retried_statuses, rewrite_target,
    seconds, size, text_with_variables, token, tokens, upstream_host, url,
};
use crate::value::{Parsed, count, ranges, table};

type Table = &'static [(&'static str, fn(&mut Policy, &str) -> Parsed<()>)];

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// The access rules. An invalid value blocks the route, because ignoring it would leave the app unprotected.
pub(super) const ACCESS: Table = table! { |policy, text|
    "allowlist-source-range" => policy.access.sources.allow = ranges(text)?,
    "whitelist-source-range" => set_by_old_name(&mut policy.access.sources.allow, text)?,
    "denylist-source-range" => policy.access.sources.deny = ranges(text)?,
    "limit-rps" => policy.access.rates.push((count(text)?, SECOND)),
    "limit-rpm" => policy.access.rates.push((count(text)?, MINUTE)),
    "limit-burst-multiplier" => policy.access.burst_multiplier = count(text)?,
    "limit-connections" => policy.access.max_requests_at_once = count(text)?,
    "limit-allowlist" => policy.access.unlimited = ranges(text)?,
    "limit-whitelist" => set_by_old_name(&mut policy.access.unlimited, text)?,
    "auth-type" => policy.access.basic = one_of(text, &["basic"]).map(|_| true)?,
    "auth-secret" => policy.access.secret = Some(text.into()),
    "auth-secret-type" => policy.access.secret_is_map = one_of(text, &["auth-file", "auth-map"])? == "auth-map",
    "auth-realm" => policy.access.realm = text.into(),
    "auth-url" => policy.access.forward.url = url(text)?,
    "auth-method" => policy.access.forward.method = token(text)?,
    "auth-signin" => policy.access.forward.sign_in = Some(location(text)?),
    "auth-response-headers" => policy.access.forward.response_headers = tokens(text)?,
    "auth-signin-redirect-param" => policy.access.forward_options.sign_in_parameter = Some(token(text)?),
    "auth-always-set-cookie" => policy.access.forward_options.always_sets_cookie = boolean(text).unwrap_or_default(),
    "auth-request-redirect" =>
        policy.access.forward_options.request_headers.push(("X-Auth-Request-Redirect".into(), location(text)?)),
    "auth-proxy-set-headers" => policy.access.forward_options.headers_config_map = Some(reference(text)?),
    "auth-tls-secret" => policy.access.client_certificate.secret = Some(reference(text)?),
    "auth-tls-verify-client" =>
        policy.access.client_certificate.mode = Some(one_of(text, &["on", "off", "optional", "optional_no_ca"])?),
    "auth-tls-verify-depth" => policy.access.client_certificate.depth = Some(count(text)?.try_into().unwrap_or(u8::MAX)),
    "auth-tls-error-page" => policy.access.client_certificate.error_page = Some(url(text)?),
    "auth-tls-pass-certificate-to-upstream" => policy.access.client_certificate.is_forwarded = boolean(text)?,
    "auth-tls-match-cn" => policy.access.client_certificate.subject_pattern = Some(pattern(text)?),
    "satisfy" => policy.access.satisfy_any = one_of(text, &["all", "any"])? == "any",
};

/// The checks of the app's certificate. An invalid value blocks the route too.
pub(super) const BACKEND_TLS: Table = table! { |policy, text|
    "proxy-ssl-secret" => policy.proxy_ssl.secret = Some(reference(text)?),
    "proxy-ssl-verify" => policy.proxy_ssl.verifies = on_or_off(text).or_else(|expected| boolean(text).or(Err(expected)))?,
};

/// All other supported annotations. An invalid value is ignored.
pub(super) const OTHERS: Table = table! { |policy, text|
    "ssl-redirect" => policy.ssl_redirect = boolean(text)?,
    "force-ssl-redirect" => policy.force_ssl_redirect = boolean(text)?,
    "ssl-passthrough" => policy.ssl_passthrough = boolean(text)?,
    "proxy-body-size" => policy.body_limit = size(text)?,
    "proxy-connect-timeout" => policy.forwarding.connect_timeout = Some(seconds(text)?),
    "proxy-send-timeout" => policy.forwarding.send_timeout = Some(seconds(text)?),
    "proxy-read-timeout" => policy.forwarding.read_timeout = Some(seconds(text)?),
    "backend-protocol" => set_backend_protocol(&mut policy.forwarding, text)?,
    "rewrite-target" => policy.rewrite_target = Some(rewrite_target(text)?),
    "x-forwarded-prefix" => policy.forwarded_prefix = Some(path(text)?),
    "use-regex" => policy.use_regex = boolean(text)?,
    "upstream-vhost" => policy.upstream_host = Some(upstream_host(text)?),
    "server-alias" => policy.aliases = host_names(text)?,
    "service-upstream" => policy.uses_cluster_ip = boolean(text)?,
    "default-backend" => policy.default_backend = Some(reference(text)?),
    "custom-http-errors" => policy.error_codes = error_codes(text)?,
    "disable-proxy-intercept-errors" => policy.keeps_app_errors = boolean(text)?,
    "custom-headers" => policy.custom_headers = Some(reference(text)?),
    "proxy-request-buffering" => policy.forwarding.buffers_request = on_or_off(text)?,
    "proxy-next-upstream" => set_retried_statuses(policy, text)?,
    "proxy-next-upstream-tries" => policy.tries = policy.tries.or(Some(count(text)?)),
    "proxy-redirect-from" => policy.response_rewrites.location_from = replaced_location(text)?,
    "proxy-redirect-to" => policy.response_rewrites.location_to = replaced_location(text)?,
    "proxy-cookie-domain" => policy.response_rewrites.cookie_domain = replacement(text)?,
    "proxy-cookie-path" => policy.response_rewrites.cookie_path = replacement(text)?,
    "proxy-ssl-name" => policy.proxy_ssl.name = Some(upstream_host(text)?),
    "proxy-ssl-server-name" => policy.proxy_ssl.sends_name = on_or_off(text)?,
    "proxy-ssl-protocols" => policy.proxy_ssl.requires_tls13 = text == "TLSv1.3",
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
    "session-cookie-expires" => policy.sticky.expires_after = Some(seconds(text)?),
    "upstream-hash-by" => policy.sticky.hash_by = Some(text_with_variables(text)?),
    "affinity-canary-behavior" => policy.canary.ignores_affinity = one_of(text, &["sticky", "legacy"]).map(|_| text == "legacy")?,
    "canary" => policy.canary.enabled = boolean(text)?,
    "canary-weight" => policy.canary.weight = count(text)?,
    "canary-weight-total" => policy.canary.total = count(text)?.max(100),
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

/// Annotations are read in the order of their names, and so after the new name, which alone counts if both are set.
fn set_by_old_name(list: &mut Vec<IpNet>, text: &str) -> Parsed<()> {
    let parsed = ranges(text)?;
    if list.is_empty() {
        *list = parsed;
    }
    Ok(())
}

fn set_retried_statuses(policy: &mut Policy, text: &str) -> Parsed<()> {
    policy.retried_statuses = retried_statuses(text)?;
    if policy.retried_statuses.is_none() {
        policy.tries = Some(1);
    }
    Ok(())
}

fn replaced_location(text: &str) -> Parsed<Option<String>> {
    if matches!(text, "off" | "default") { Ok(None) } else { replaced_text(text).map(Some) }
}

/// Annotations that ask for what the gateway does anyway: each with the values for which that is so, where none stands
/// for all, and the note for any other value.
pub(super) const ALREADY_SO: &[(&str, &[&str], &str)] = &[
    ("auth-keepalive", &[], ""),
    ("auth-keepalive-requests", &[], ""),
    ("auth-keepalive-share-vars", &[], ""),
    ("auth-keepalive-timeout", &[], ""),
    ("client-body-buffer-size", &[], ""),
    ("proxy-buffering", &[], ""),
    ("proxy-buffer-size", &[], ""),
    ("proxy-buffers-number", &[], ""),
    ("proxy-busy-buffers-size", &[], ""),
    ("proxy-max-temp-file-size", &[], ""),
    (
        "ssl-prefer-server-ciphers",
        &["false"],
        "the client chooses among ciphers that are all strong; remove it",
    ),
    ("connection-proxy-header", &["keep-alive", "upgrade"], "connections to apps are kept open; remove it"),
    (
        "enable-global-auth",
        &["false"],
        "there is no global auth-url; list a forward-auth Plugin in the setting default-plugins",
    ),
    ("preserve-trailing-slash", &["true"], "a redirect to HTTPS always keeps the path; remove it"),
    ("proxy-http-version", &["1.1"], "apps are spoken to in HTTP/1.1 or HTTP/2; remove it"),
    (
        "use-port-in-redirects",
        &["false"],
        "the port of a redirect to HTTPS is the setting https-port; remove it",
    ),
];

/// Unsupported annotations that look like protections, but that leave the app no less protected if they are ignored.
pub(super) const SAFE_TO_IGNORE: &[&str] =
    &["auth-cache-duration", "auth-cache-key", "proxy-ssl-verify-depth"];

/// Whether an unsupported annotation restricts access, so that ignoring it would expose the app.
pub(super) fn restricts_access(name: &str) -> bool {
    let prefixes = ["auth-", "enable-modsecurity", "enable-owasp", "proxy-ssl-secret", "proxy-ssl-verify"];
    name.ends_with("-snippet") || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// Describes how a supported annotation behaves differently from ingress-nginx, if it does.
pub(super) fn difference(name: &str, text: &str) -> Option<&'static str> {
    Some(match name {
        "use-regex" | "rewrite-target" => {
            "only this Ingress's paths become expressions, not all of its host's, and they have no look-around"
        }
        "ssl-passthrough" if text == "true" => {
            "source ranges and limits still apply, and an access rule that needs HTTP closes the host"
        }
        "affinity-canary-behavior" if text == "sticky" => "a client moves when a change of weight passes it",
        "proxy-connect-timeout" => "an instance that misses it is ejected, and the request goes to another",
        "proxy-request-buffering" if text == "on" => "only a chunked body of up to 8 MiB is read ahead",
        "proxy-next-upstream" if text.contains("non_idempotent") => "only idempotent requests are sent again",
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
        single_label_wildcard: true,
    };
    let forward = ForwardAuth { method: "GET".into(), ..ForwardAuth::default() };
    Policy {
        remarks: Vec::new(),
        access: Access { burst_multiplier: 5, forward, ..Access::default() },
        body_limit: 0,
        ssl_redirect: true,
        force_ssl_redirect: false,
        ssl_passthrough: false,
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
            nginx_headers: true,
            ..Forwarding::default()
        },
        cors: (false, cors),
        sticky: Sticky::default(),
        canary: Canary { total: 100, ..Canary::default() },
        snippet: Default::default(),
        server_snippet: None,
        aliases: Vec::new(),
        error_codes: Vec::new(),
        keeps_app_errors: false,
        default_backend: None,
        forwarded_prefix: None,
        uses_cluster_ip: false,
        custom_headers: None,
        retried_statuses: None,
        tries: None,
        proxy_ssl: Default::default(),
        response_rewrites: Default::default(),
    }
}
