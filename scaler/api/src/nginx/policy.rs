//! What an object's ingress-nginx annotations ask for.

use std::time::Duration;

use tidegate_proto::{Cors, ForwardAuth, Forwarding, Sources};

use super::report::AnnotationReport;
use super::snippet::Snippet;

/// The parsed ingress-nginx annotations of one object.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// One report for each annotation.
    pub remarks: Vec<AnnotationReport>,
    /// The access rules.
    pub access: Access,
    /// `proxy-body-size`; 0 is no limit.
    pub body_limit: u64,
    /// `ssl-redirect`, which applies only to hosts that have TLS.
    pub ssl_redirect: bool,
    /// `force-ssl-redirect`, which applies to every host.
    pub force_ssl_redirect: bool,
    /// `ssl-passthrough`
    pub ssl_passthrough: bool,
    /// The values of `permanent-redirect` and `permanent-redirect-code`.
    pub permanent_redirect: (Option<String>, u16),
    /// The values of `temporal-redirect` and `temporal-redirect-code`.
    pub temporal_redirect: (Option<String>, u16),
    /// `app-root`
    pub app_root: Option<String>,
    /// `from-to-www-redirect`
    pub www_redirect: bool,
    /// `rewrite-target`
    pub rewrite_target: Option<String>,
    /// `use-regex`
    pub use_regex: bool,
    /// `upstream-vhost`
    pub upstream_host: Option<String>,
    /// The timeouts, and `backend-protocol`.
    pub forwarding: Forwarding,
    /// The value of `enable-cors`, and the `cors-*` options.
    pub cors: (bool, Cors),
    /// Session affinity.
    pub sticky: Sticky,
    /// The canary annotations.
    pub canary: Canary,
    /// `configuration-snippet`
    pub snippet: Snippet,
    /// `server-snippet`
    pub server_snippet: Option<Snippet>,
    /// `server-alias`
    pub aliases: Vec<String>,
    /// `custom-http-errors`
    pub error_codes: Vec<u16>,
    /// `disable-proxy-intercept-errors`
    pub keeps_app_errors: bool,
    /// `default-backend`
    pub default_backend: Option<String>,
    /// `x-forwarded-prefix`
    pub forwarded_prefix: Option<String>,
    /// `service-upstream`
    pub uses_cluster_ip: bool,
    /// `custom-headers`, as written.
    pub custom_headers: Option<String>,
    /// `proxy-next-upstream`: the statuses after which another instance is tried, if it is set.
    pub retried_statuses: Option<Vec<u16>>,
    /// `proxy-next-upstream-tries`
    pub tries: Option<u32>,
    /// The `proxy-ssl-*` annotations.
    pub proxy_ssl: ProxySsl,
    /// The `proxy-redirect-*` and `proxy-cookie-*` annotations.
    pub response_rewrites: ResponseRewrites,
}

/// TLS towards the app, where `backend-protocol` asks for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProxySsl {
    /// `proxy-ssl-secret`, as written.
    pub secret: Option<String>,
    /// `proxy-ssl-verify`
    pub verifies: bool,
    /// `proxy-ssl-name`
    pub name: Option<String>,
    /// `proxy-ssl-server-name`
    pub sends_name: bool,
    /// `proxy-ssl-protocols` lists TLS 1.3 alone.
    pub requires_tls13: bool,
}

/// What is replaced in the app's responses, and by what.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResponseRewrites {
    /// `proxy-redirect-from`
    pub location_from: Option<String>,
    /// `proxy-redirect-to`
    pub location_to: Option<String>,
    /// `proxy-cookie-domain`
    pub cookie_domain: Option<(String, String)>,
    /// `proxy-cookie-path`
    pub cookie_path: Option<(String, String)>,
}

/// The access rules. They run before a request can wake an app.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// The allow and deny lists.
    pub sources: Sources,
    /// `limit-rps` and `limit-rpm`, each as a count and the time that it is for.
    pub rates: Vec<(u32, Duration)>,
    /// `limit-burst-multiplier`
    pub burst_multiplier: u32,
    /// `limit-allowlist`
    pub unlimited: Vec<ipnet::IpNet>,
    /// `auth-type: basic`
    pub basic: bool,
    /// `auth-secret`, as written.
    pub secret: Option<String>,
    /// `auth-secret-type: auth-map`
    pub secret_is_map: bool,
    /// `auth-realm`
    pub realm: String,
    /// `auth-url` and its related annotations. The URL is empty if `auth-url` is unset.
    pub forward: ForwardAuth,
    /// The rest of those.
    pub forward_options: ForwardOptions,
    /// `limit-connections`; 0 is no limit.
    pub max_requests_at_once: u32,
    /// Whether an allowed address and a credential each suffice alone.
    pub satisfy_any: bool,
    /// A snippet's `allow` and `deny` in their order, each range with whether it is allowed.
    pub source_rules: Vec<(ipnet::IpNet, bool)>,
    /// The `auth-tls-*` annotations.
    pub client_certificate: ClientCertificate,
}

/// The options of `auth-url`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ForwardOptions {
    /// `auth-signin-redirect-param`
    pub sign_in_parameter: Option<String>,
    /// `auth-always-set-cookie`
    pub always_sets_cookie: bool,
    /// The headers for the auth server, from `auth-request-redirect` and `auth-snippet`.
    pub request_headers: Vec<(String, String)>,
    /// `auth-proxy-set-headers`, as written.
    pub headers_config_map: Option<String>,
    /// The app's name and the auth server's for each header that a snippet passes on.
    pub renamed_headers: Vec<(String, String)>,
}

/// Which client certificates are accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientCertificate {
    /// `auth-tls-secret`, as written.
    pub secret: Option<String>,
    /// `auth-tls-verify-client`, if it is set: `on`, `off`, `optional` or `optional_no_ca`.
    pub mode: Option<&'static str>,
    /// `auth-tls-verify-depth`
    pub depth: Option<u8>,
    /// `auth-tls-error-page`
    pub error_page: Option<String>,
    /// `auth-tls-pass-certificate-to-upstream`
    pub is_forwarded: bool,
    /// `auth-tls-match-cn`
    pub subject_pattern: Option<String>,
}

impl ClientCertificate {
    /// Whether clients are asked for one.
    pub fn is_asked_for(&self) -> bool {
        self.secret.is_some() && self.mode != Some("off")
    }
}

/// Session affinity: how related requests are sent to the same instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sticky {
    /// `affinity: cookie`
    pub by_cookie: bool,
    /// `session-cookie-name`
    pub name: Option<String>,
    /// `session-cookie-path`
    pub path: Option<String>,
    /// The cookie's other attributes, each after `; `.
    pub attributes: String,
    /// `upstream-hash-by`
    pub hash_by: Option<String>,
    /// `session-cookie-expires`
    pub expires_after: Option<Duration>,
}

/// Which requests a canary Ingress takes from the main Ingress with the same host and path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Canary {
    /// `canary`
    pub enabled: bool,
    /// `canary-weight`
    pub weight: u32,
    /// `canary-weight-total`
    pub total: u32,
    /// `canary-by-header`
    pub header: Option<String>,
    /// `canary-by-header-value`
    pub value: Option<String>,
    /// `canary-by-header-pattern`
    pub pattern: Option<String>,
    /// `canary-by-cookie`
    pub cookie: Option<String>,
    /// `affinity-canary-behavior: legacy`
    pub ignores_affinity: bool,
}
