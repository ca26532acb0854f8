//! The plugin against a back end that keeps what it is sent, and never answers.

use std::sync::Mutex;

use serde_json::json;
use tidegate_plugin::{Registry, Services, SubrequestResponse};
use tidegate_proto::RouteId;

use super::*;

#[derive(Default)]
struct Shadow(Mutex<Vec<Bytes>>);

impl Backend for Shadow {
    fn send(self: Arc<Self>, request: Subrequest) -> SubrequestResponse {
        assert!(!request.may_wake && request.max_response_bytes.is_none());
        self.0.lock().unwrap().push(request.body);
        Box::pin(std::future::pending())
    }
}

fn mirror(percent: u32) -> (Box<dyn Plugin>, Arc<Shadow>) {
    let (registry, shadow) =
        (Registry::default().register(MirrorType::default()), Arc::new(Shadow::default()));
    let config = json!({"backendRef": {"name": "shadow", "port": 80}, "percent": percent});
    let valid = registry.get("mirror").unwrap().validate(&config).unwrap();
    let backends = [(valid.backends[0].key(), shadow.clone() as Arc<dyn Backend>)].into();
    (registry.build(&valid.spec, &RouteId::new("route"), backends, &Services::default()).unwrap(), shadow)
}

/// Makes one attempt at forwarding a request, which gets as far as `chunk`.
fn forward(plugin: &dyn Plugin, state: &mut RequestState, chunk: impl Into<Bytes>, is_last: bool) {
    let (mut request, chunk) = (RequestHeader::build("PUT", b"/", None).unwrap(), chunk.into());
    if let Some(mut filter) = plugin.request_body(&mut request, state) {
        assert!(!filter.changes_length());
        assert_eq!(filter.filter(chunk.clone(), is_last).unwrap(), chunk);
    }
}

#[tokio::test]
async fn a_retried_request_is_sampled_once_and_copied_once_when_its_body_is_whole() {
    let (plugin, shadow) = mirror(25);
    for _ in 0..8 {
        let mut state = RequestState::default();
        forward(&*plugin, &mut state, "who", false);
        forward(&*plugin, &mut state, "whole", true);
        forward(&*plugin, &mut state, "whole", true);
    }
    assert_eq!(*shadow.0.lock().unwrap(), ["whole", "whole"]);
}

#[tokio::test]
async fn upgrades_large_bodies_and_copies_over_the_limit_are_not_sent() {
    let (plugin, shadow) = mirror(100);
    let mut upgrade = RequestHeader::build("GET", b"/", None).unwrap();
    upgrade.insert_header(UPGRADE, "websocket").unwrap();
    assert!(plugin.request_body(&mut upgrade, &mut RequestState::default()).is_none());
    forward(&*plugin, &mut RequestState::default(), vec![0; MAX_BODY_BYTES + 1], true);
    assert!(shadow.0.lock().unwrap().is_empty());
    for _ in 0..MAX_COPIES + 10 {
        forward(&*plugin, &mut RequestState::default(), "", true);
    }
    assert_eq!(shadow.0.lock().unwrap().len(), MAX_COPIES);
}
