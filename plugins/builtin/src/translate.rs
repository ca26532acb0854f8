//! Translates the filters that nginx's annotations and Gateway API's filters compile to into plugin specs.

use std::sync::Arc;

use serde_json::{Value, json};
use tidegate_affinity::AffinityType;
use tidegate_basic_auth::BasicAuthType;
use tidegate_body_limit::BodyLimitType;
use tidegate_compression::CompressionType;
use tidegate_cors::CorsType;
use tidegate_deny_all::{DenyAllType, Reason};
use tidegate_forward_auth::ForwardAuthType;
use tidegate_headers::HeadersType;
use tidegate_mirror::MirrorType;
use tidegate_plugin::PluginType;
use tidegate_plugin::config::{BackendRef, GoDuration};
use tidegate_proto::{
    Affinity, BasicAuth, Cors, Filter, ForwardAuth, HeaderEdits, Mirror, PluginSpec, RateLimit, Redirect,
    Rule, SharedText, Unusable,
};
use tidegate_rate_limit::RateLimitType;
use tidegate_redirect::RedirectType;
use tidegate_source_ranges::SourceRangesType;
use tidegate_url_rewrite::{PathModifier, RewriteType};

const MILLION: u32 = 1_000_000;

/// The spec of the plugin that does what `filter` says.
pub fn to_spec(filter: &Filter) -> Arc<PluginSpec> {
    Arc::new(match filter {
        Filter::Plugin(spec) => return spec.clone(),
        Filter::Unusable(why) => deny_all(*why),
        Filter::Sources(sources) => {
            spec::<SourceRangesType>(json!({"allow": sources.allow, "deny": sources.deny}))
        }
        Filter::RateLimit(limit) => rate_limit(limit),
        Filter::BodyLimit(bytes) => spec::<BodyLimitType>(json!({"maxSize": bytes})),
        Filter::BasicAuth(auth) => basic_auth(&auth.realm, password_file(auth)),
        Filter::PasswordFile { realm, users } => basic_auth(realm, users.clone()),
        Filter::ForwardAuth(auth) => forward_auth(auth),
        Filter::Cors(policy) => cors(policy),
        Filter::RequireHttps => spec::<RedirectType>(json!({"requireHttps": true})),
        Filter::Redirect(to) => redirect(to),
        Filter::RewritePath(edit) => spec::<RewriteType>(json!({"path": PathModifier::from(edit)})),
        Filter::RewriteHost(host) => spec::<RewriteType>(json!({"hostname": host})),
        Filter::RequestHeaders(edits) => spec::<HeadersType>(json!({"request": header_modifier(edits)})),
        Filter::ResponseHeaders(edits) => spec::<HeadersType>(json!({"response": header_modifier(edits)})),
        Filter::Affinity(key) => affinity(key),
        Filter::Mirror(to) => mirror(to),
    })
}

/// The spec for the gateway-wide setting `compression`, with the default encodings.
pub fn compression() -> Arc<PluginSpec> {
    Arc::new(spec::<CompressionType>(json!({})))
}

/// The same with the encodings of the setting `compression-encodings`.
pub fn compression_with(encodings: &[String]) -> Arc<PluginSpec> {
    Arc::new(spec::<CompressionType>(json!({"encodings": encodings})))
}

fn spec<T: PluginType>(config: Value) -> PluginSpec {
    PluginSpec::new(T::NAME, "", T::PHASE, config)
}

fn deny_all(why: Unusable) -> PluginSpec {
    let reason = match why {
        Unusable::Blocked => Reason::Blocked,
        Unusable::NoBackend => Reason::BackendMissing,
        Unusable::Invalid => Reason::InvalidRoute,
    };
    spec::<DenyAllType>(json!({"reason": reason}))
}

fn rate_limit(limit: &RateLimit) -> PluginSpec {
    let mut spec = spec::<RateLimitType>(json!({
        "requests": 1,
        "period": GoDuration(limit.interval),
        "burst": limit.burst,
        "exempt": limit.exempt,
        "statusCode": 503,
    }));
    // No namespace has a colon in its name, so no Plugin object can have this identity.
    spec.id = format!("zone:{}", limit.zone);
    spec
}

fn basic_auth(realm: &str, users: SharedText) -> PluginSpec {
    let config = json!({"realm": realm, "secretRef": {"name": "users", "key": "auth"}});
    spec::<BasicAuthType>(config).with_secret("users", "auth", users)
}

fn password_file(auth: &BasicAuth) -> SharedText {
    let mut file = String::new();
    for (name, hash) in &auth.users {
        // In a file, such an entry would be read as another user's.
        if !name.contains([':', '\n']) && !hash.0.contains([':', '\n']) {
            file += &format!("{name}:{}\n", hash.0);
        }
    }
    SharedText::new("inline users", &file)
}

fn forward_auth(auth: &ForwardAuth) -> PluginSpec {
    let mut spec = spec::<ForwardAuthType>(json!({
        "url": auth.url,
        "method": auth.method,
        "signInUrl": auth.sign_in,
        "allowedResponseHeaders": auth.response_headers,
    }));
    spec.may_be_local = auth.may_be_local;
    spec
}

fn cors(cors: &Cors) -> PluginSpec {
    spec::<CorsType>(json!({
        "allowOrigins": cors.origins,
        "allowMethods": cors.methods,
        "allowHeaders": cors.headers,
        "exposeHeaders": cors.exposed,
        "allowCredentials": cors.credentials,
        "maxAge": cors.max_age,
        "literalWildcard": cors.literal_wildcard,
        "singleLabelWildcard": cors.single_label_wildcard,
    }))
}

fn redirect(to: &Redirect) -> PluginSpec {
    spec::<RedirectType>(json!({
        "statusCode": to.status,
        "location": to.location,
        "scheme": to.scheme,
        "hostname": to.host,
        "port": to.port,
        "path": to.path.as_ref().map(PathModifier::from),
    }))
}

fn header_modifier(edits: &HeaderEdits) -> Value {
    let headers = |pairs: &[(String, String)]| -> Value {
        pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    };
    json!({"remove": edits.remove, "set": headers(&edits.set), "add": headers(&edits.add)})
}

fn affinity(affinity: &Affinity) -> PluginSpec {
    spec::<AffinityType>(match affinity {
        Affinity::Hash(text) => json!({"hashBy": text}),
        Affinity::Cookie(cookie) => {
            let attributes =
                cookie.attributes.split(';').map(str::trim_start).filter(|text| !text.is_empty());
            json!({"cookie": {
                "name": cookie.name,
                "attributes": attributes.collect::<Vec<_>>(),
                "expiresAfter": cookie.expires_after.map(GoDuration),
            }})
        }
    })
}

fn mirror(mirror: &Mirror) -> PluginSpec {
    let backend = BackendRef::new("mirror");
    let fraction = json!({"numerator": mirror.per_million.min(MILLION), "denominator": MILLION});
    let mut spec = spec::<MirrorType>(json!({"backendRef": backend, "fraction": fraction}));
    let rule = Rule { forwarding: mirror.forwarding.clone(), ..Rule::to(mirror.pool.clone()) };
    spec.backends.insert(backend.key(), rule);
    spec
}
