//! The plugin against a stand-in for an auth server that the gateway serves.

use http::header::HOST;
use serde_json::json;
use tidegate_plugin::chain::{self, LocalReply};
use tidegate_plugin::{Backend, InternalRoutes, Registry, Services, Subrequest, SubrequestResponse};

use super::*;

/// Answers as the original request's path says.
struct AuthServer;

impl InternalRoutes for AuthServer {
    fn find(&self, _: &RequestHeader) -> Option<Arc<dyn Backend>> {
        Some(Arc::new(Self))
    }
}

impl Backend for AuthServer {
    fn send(self: Arc<Self>, request: Subrequest) -> SubrequestResponse {
        assert!(!request.head.headers.contains_key("x_user"));
        let response = match &request.head.headers["x-original-uri"].to_str().unwrap()[1..] {
            "asleep" => Err(Refusal::ASLEEP),
            "guarded" => Err(Refusal::FORBIDDEN),
            status => {
                Ok(Response::builder().status(status).header("x-user", "ann").body(Bytes::new()).unwrap())
            }
        };
        Box::pin(async { response })
    }
}

async fn check(path: &str) -> Result<Headers, Refusal> {
    let config =
        json!({"url": "http://auth.test/", "signInUrl": "/in", "allowedResponseHeaders": ["X-User"]});
    let services = Services::new(prometheus::Registry::new(), 2, Arc::new(AuthServer));
    let plugin = Registry::default().register(ForwardAuthType).build_standalone(
        "forward-auth",
        "id",
        &config,
        &services,
    );
    let mut request = RequestHeader::build("GET", path.as_bytes(), None).unwrap();
    request.insert_header(HOST, "app").unwrap();
    request.insert_header("X_User", "forged").unwrap();
    let mut state = RequestState::default();
    match chain::decide(&[plugin.unwrap()], &request, &mut state).await {
        Ok(_) => Ok(state.auth_headers),
        Err(LocalReply::Refusal(refusal)) => Err(refusal),
        Err(reply) => panic!("{reply:?}"),
    }
}

#[tokio::test]
async fn only_the_servers_own_success_admits() {
    assert_eq!(check("/204").await.unwrap()[0].1, "ann");
    assert_eq!(
        check("/401").await,
        Err(Refusal::redirect(StatusCode::FOUND, "/in?rd=http%3A%2F%2Fapp%2F401"))
    );
    for path in ["/403", "/guarded"] {
        assert_eq!(check(path).await, Err(Refusal::FORBIDDEN), "{path}");
    }
    for path in ["/302", "/500", "/asleep"] {
        assert_eq!(check(path).await, Err(AUTH_FAILED), "{path}");
    }
}

#[test]
fn a_config_cannot_allow_local_addresses_and_its_faults_are_named() {
    let (registry, url) = (Registry::default().register(ForwardAuthType), "http://auth.test/");
    for (config, field) in [
        (json!({"url": url, "mayBeLocal": true}), "mayBeLocal"),
        (json!({"url": "auth.test"}), "url"),
        (json!({}), "url"),
        (json!({"url": url, "backendRef": {"name": "auth"}}), "backendRef"),
        (json!({"backendRef": {"name": "auth"}, "pathPrefix": "/a/../b"}), "pathPrefix"),
        (json!({"url": url, "signInUrl": "/$nothing"}), "signInUrl"),
        (json!({"url": url, "method": "a b"}), "method"),
        (json!({"url": url, "allowedResponseHeaders": ["a", "b c"]}), "allowedResponseHeaders[1]"),
    ] {
        assert_eq!(registry.get("forward-auth").unwrap().validate(&config).unwrap_err().field, field);
    }
}
