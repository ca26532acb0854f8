//! The four kinds of route. They differ in what they match, and the rules of TCPRoute and TLSRoute have only back ends.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::Value;

use super::{ObjectRef, Resource};

pub type AnyRoute<Match> = Resource<RouteSpec<Match>, RouteStatus>;
pub type HttpRoute = AnyRoute<HttpMatch>;
pub type GrpcRoute = AnyRoute<GrpcMatch>;
pub type TcpRoute = AnyRoute<TcpMatch>;
pub type TlsRoute = AnyRoute<TlsMatch>;

data! {
    pub struct RouteSpec<Match: Default> {
        pub parent_refs: Vec<ObjectRef>,
        pub hostnames: Vec<String>,
        pub rules: Vec<RouteRule<Match>>,
        pub use_default_gateways: Option<Value>,
    }

    pub struct RouteRule<Match: Default> {
        pub name: Option<String>,
        pub matches: Vec<Match>,
        pub filters: Vec<RouteFilter>,
        pub backend_refs: Vec<BackendRef>,
        pub timeouts: RouteTimeouts,
        pub retry: Option<RouteRetry>,
        #[schemars(with = "Option<SessionPersistence>")]
        pub session_persistence: Option<Value>,
    }

    #[non_exhaustive]
    pub struct SessionPersistence {
        pub session_name: Option<String>,
        pub absolute_timeout: Option<String>,
        pub idle_timeout: Option<String>,
        #[serde(rename = "type")]
        pub type_: Option<String>,
        pub cookie_config: CookieConfig,
    }

    #[non_exhaustive]
    pub struct CookieConfig {
        pub lifetime_type: Option<String>,
    }

    /// A TCPRoute has no matches.
    #[non_exhaustive]
    pub struct TcpMatch {}

    /// A TLSRoute matches by its host names alone.
    #[non_exhaustive]
    pub struct TlsMatch {}

    pub struct HttpMatch {
        pub path: Option<ValueMatch>,
        pub headers: Vec<ValueMatch>,
        pub query_params: Vec<ValueMatch>,
        pub method: Option<String>,
    }

    pub struct GrpcMatch {
        pub method: Option<MethodMatch>,
        pub headers: Vec<ValueMatch>,
    }

    pub struct ValueMatch {
        #[serde(rename = "type")]
        pub type_: Option<String>,
        pub name: String,
        pub value: Option<String>,
    }

    pub struct MethodMatch {
        #[serde(rename = "type")]
        pub type_: Option<String>,
        pub service: Option<String>,
        pub method: Option<String>,
    }

    pub struct BackendRef {
        #[serde(flatten)]
        pub to: ObjectRef,
        pub weight: Option<u32>,
        pub filters: Vec<RouteFilter>,
    }

    pub struct RouteTimeouts {
        pub request: Option<String>,
        pub backend_request: Option<String>,
    }

    pub struct RouteRetry {
        pub codes: Vec<u16>,
        pub attempts: Option<u32>,
        pub backoff: Option<String>,
    }

    pub struct RouteFilter {
        #[serde(rename = "type")]
        pub type_: String,
        pub request_header_modifier: Option<HeaderModifier>,
        pub response_header_modifier: Option<HeaderModifier>,
        pub request_redirect: Option<RedirectFilter>,
        pub url_rewrite: Option<RewriteFilter>,
        pub request_mirror: Option<MirrorFilter>,
        pub cors: Option<CorsFilter>,
        pub external_auth: Option<Value>,
        pub extension_ref: Option<Value>,
    }

    pub struct HeaderModifier {
        pub set: Vec<Header>,
        pub add: Vec<Header>,
        pub remove: Vec<String>,
    }

    pub struct Header {
        pub name: String,
        pub value: String,
    }

    pub struct RedirectFilter {
        pub scheme: Option<String>,
        pub hostname: Option<String>,
        pub path: Option<PathModifier>,
        pub port: Option<u16>,
        pub status_code: Option<u16>,
    }

    pub struct RewriteFilter {
        pub hostname: Option<String>,
        pub path: Option<PathModifier>,
    }

    pub struct PathModifier {
        #[serde(rename = "type")]
        pub type_: String,
        pub replace_full_path: Option<String>,
        pub replace_prefix_match: Option<String>,
    }

    pub struct MirrorFilter {
        pub backend_ref: ObjectRef,
        pub percent: Option<u32>,
        pub fraction: Option<Fraction>,
    }

    pub struct Fraction {
        pub numerator: u32,
        pub denominator: Option<u32>,
    }

    pub struct CorsFilter {
        pub allow_origins: Vec<String>,
        pub allow_credentials: bool,
        pub allow_methods: Vec<String>,
        pub allow_headers: Vec<String>,
        pub expose_headers: Vec<String>,
        pub max_age: Option<u32>,
    }

    #[non_exhaustive]
    pub struct ExternalAuthFilter {
        pub protocol: String,
        pub backend_ref: ObjectRef,
        pub http: HttpAuthConfig,
        pub grpc: Option<Value>,
        pub forward_body: ForwardBody,
    }

    #[non_exhaustive]
    pub struct HttpAuthConfig {
        pub path: String,
        pub allowed_headers: Vec<String>,
        pub allowed_response_headers: Vec<String>,
    }

    #[non_exhaustive]
    pub struct ForwardBody {
        pub max_size: u32,
    }

    pub struct RouteStatus {
        pub parents: Vec<ParentStatus>,
    }

    pub struct ParentStatus {
        pub parent_ref: ObjectRef,
        pub controller_name: String,
        pub conditions: Vec<Condition>,
    }
}

impl<Match: Default> RouteSpec<Match> {
    /// Lists every back end of the route, including the targets of `RequestMirror` filters.
    pub fn backends(&self) -> impl Iterator<Item = &ObjectRef> {
        let mirrors = self.filters().filter_map(|filter| Some(&filter.request_mirror.as_ref()?.backend_ref));
        self.rules.iter().flat_map(|rule| &rule.backend_refs).map(|backend| &backend.to).chain(mirrors)
    }

    /// Lists the auth servers of its `ExternalAuth` filters.
    pub fn auth_servers(&self) -> impl Iterator<Item = ObjectRef> {
        self.filters().filter_map(|filter| Some(filter.parsed_external_auth()?.ok()?.backend_ref))
    }

    fn filters(&self) -> impl Iterator<Item = &RouteFilter> {
        let of_backends =
            self.rules.iter().flat_map(|rule| &rule.backend_refs).flat_map(|backend| &backend.filters);
        self.rules.iter().flat_map(|rule| &rule.filters).chain(of_backends)
    }
}

impl<Match: Default> RouteRule<Match> {
    /// The first of its fields that only a rule for HTTP may have.
    pub fn http_field(&self) -> Option<&'static str> {
        let has_filters =
            !self.filters.is_empty() || self.backend_refs.iter().any(|backend| !backend.filters.is_empty());
        let fields = [
            ("matches", !self.matches.is_empty()),
            ("filters", has_filters),
            ("timeouts", self.timeouts != RouteTimeouts::default()),
            ("retry", self.retry.is_some()),
            ("sessionPersistence", self.session_persistence.is_some()),
        ];
        fields.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }
}

impl RouteFilter {
    /// [`Self::external_auth`] as its type, if it is set.
    pub fn parsed_external_auth(&self) -> Option<Result<ExternalAuthFilter, serde_json::Error>> {
        self.external_auth.clone().map(serde_json::from_value)
    }
}
