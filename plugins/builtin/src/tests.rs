//! Every filter through its translation and the registry, and the schemas from which the reference is made.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tidegate_plugin::chain::{self, LocalReply};
use tidegate_plugin::{
    Backend, Origin, Plugin, Refusal, RequestHeader, RequestState, ResponseHeader, Services, Subrequest,
    SubrequestResponse,
};
use tidegate_proto::*;

use super::*;

struct NoBackend;

impl Backend for NoBackend {
    fn send(self: Arc<Self>, _: Subrequest) -> SubrequestResponse {
        Box::pin(async { Err(Refusal::NO_BACKEND) })
    }
}

fn build(registry: &Registry, filter: &Filter) -> Box<dyn Plugin> {
    let spec = to_spec(filter);
    let backends = spec.backends.keys().map(|key| (key.clone(), Arc::new(NoBackend) as _)).collect();
    registry.build(&spec, &RouteId::new("route"), backends, &Services::default()).unwrap()
}

/// What a request for `/api/a` comes to: a local reply, or the heads that the app and the client get.
async fn describe_outcome(plugin: Box<dyn Plugin>) -> String {
    let plugins = [plugin];
    let mut request = RequestHeader::build("POST", b"/api/a", None).unwrap();
    for (name, value) in [("host", "app.test"), ("origin", "https://a.test"), ("content-length", "9")] {
        request.insert_header(name, value).unwrap();
    }
    let mut state = RequestState::new(Origin { client: "10.0.0.1".parse().ok(), ..Origin::default() });
    match chain::decide(&plugins, &request, &mut state).await {
        Err(LocalReply::Reply(reply)) => {
            return format!("reply {} {:?}", reply.status.as_u16(), reply.headers["location"]);
        }
        Err(LocalReply::Refusal(refusal)) => {
            return format!("refusal {} {} {:?}", refusal.status.as_u16(), refusal.reason, refusal.headers);
        }
        other => assert!(other.is_ok()),
    }
    let mut response = ResponseHeader::build(200, None).unwrap();
    let filters = chain::forward(plugins.iter(), &mut request, &mut state).unwrap();
    chain::respond(plugins.iter(), &mut response, &state).unwrap();
    format!(
        "app {} {:?} filtered {}, client {:?}",
        request.uri,
        request.headers,
        !filters.is_empty(),
        response.headers
    )
}

#[tokio::test]
async fn every_filter_becomes_a_valid_config_of_the_same_phase_and_effect() {
    let edits = HeaderEdits { set: vec![("tag".into(), "blue".into())], ..HeaderEdits::default() };
    let prefix = PathEdit::Prefix("/api".into(), "/v2".into());
    let cookie = StickyCookie {
        name: "id".into(),
        attributes: "; Path=/a; HttpOnly; SameSite=Lax".into(),
        expires_after: None,
    };
    let auth = ForwardAuth { url: "http://[/".into(), method: "GET".into(), ..ForwardAuth::default() };
    let cors = Cors { origins: vec!["*".into()], credentials: true, ..Cors::default() };
    let mirror =
        Mirror { pool: PoolId::new("pool"), forwarding: Forwarding::default(), per_million: 1_000_000 };
    let registry = registry();
    for (filter, expected) in [
        (Filter::Unusable(Unusable::NoBackend), "refusal 503 BackendMissing"),
        (
            Filter::Sources(Sources { allow: vec![], deny: vec!["10.0.0.0/8".parse().unwrap()] }),
            "refusal 403",
        ),
        (Filter::BodyLimit(8), "refusal 413"),
        (Filter::BasicAuth(BasicAuth { realm: "one".into(), users: vec![] }), r#"realm=\"one\""#),
        (Filter::PasswordFile { realm: "".into(), users: SharedText::new("s", "") }, r#"realm=\"\""#),
        (Filter::ForwardAuth(auth), "refusal 500 AuthFailed"),
        (Filter::Cors(cors), r#""access-control-allow-origin": "https://a.test""#),
        (Filter::RequireHttps, r#"reply 308 "https://app.test/api/a""#),
        (
            Filter::Redirect(Redirect { status: 301, path: Some(prefix.clone()), ..Redirect::default() }),
            r#"reply 301 "http://app.test/v2/a""#,
        ),
        (Filter::RewritePath(prefix), "app /v2/a "),
        (Filter::RewritePath(PathEdit::Pattern("^/other(.*)".into(), "/x$1".into())), "app /x "),
        (Filter::RewriteHost("new.test".into()), r#""host": "new.test""#),
        (Filter::RequestHeaders(edits.clone()), r#""tag": "blue"} filtered false, client {}"#),
        (Filter::ResponseHeaders(edits), r#"client {"tag": "blue"}"#),
        (Filter::Affinity(Affinity::Cookie(cookie)), r#"; Path=/a; HttpOnly; SameSite=Lax"}"#),
        (Filter::Mirror(mirror), r#""content-length": "9"} filtered true"#),
    ] {
        let spec = to_spec(&filter);
        assert_eq!(spec.phase, filter.phase(), "{filter:?}");
        registry.get(&spec.type_name).unwrap().validate(&spec.config).unwrap();
        let outcome = describe_outcome(build(&registry, &filter)).await;
        assert!(outcome.contains(expected), "{filter:?} gave {outcome}");
    }
}

#[tokio::test]
async fn a_rate_limit_keeps_its_zone_burst_and_status_when_its_rule_is_rebuilt() {
    let (registry, mut refused) = (registry(), Vec::new());
    for zone in ["a", "a", "a", "b"] {
        let limit = RateLimit {
            zone: zone.into(),
            interval: Duration::from_secs(3600) / 7,
            burst: 1,
            exempt: vec![],
        };
        let outcome = describe_outcome(build(&registry, &Filter::RateLimit(limit))).await;
        refused.push(outcome.starts_with("refusal 503 RateLimited"));
    }
    assert_eq!(refused, [false, false, true, false]);
}

#[test]
fn every_type_and_every_key_has_a_description() {
    fn check(schema: &Value, path: &str) {
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            assert!(property["description"].is_string() && !key.contains('_'), "{path}.{key}");
            check(property, &format!("{path}.{key}"));
            check(&property["items"], &format!("{path}.{key}[]"));
        }
    }
    let registry = registry();
    assert_eq!(registry.types().count(), 25);
    for registration in registry.types() {
        assert!(registration.schema()["description"].is_string(), "{registration:?}");
        check(registration.schema(), registration.name());
    }
}
