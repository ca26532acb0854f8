//! What `kubectl get events` tells the owner of an Ingress.

use crate::harness::{Ingress, Namespace, PlainApp, eventually};

#[tokio::test]
async fn each_bad_back_end_of_one_ingress_gets_an_event() {
    let namespace = Namespace::new("events").await;
    let host = namespace.custom_host("shop");
    let wait_events = async |expected: &[&str]| {
        eventually(&format!("Events about {expected:?}"), async || {
            let events = namespace.object("events --field-selector reason=BackendMissing").await;
            let messages = Vec::from_iter(
                events["items"].as_array()?.iter().filter_map(|event| event["message"].as_str()),
            );
            let has_all = expected.iter().all(|part| messages.iter().any(|message| message.contains(part)));
            (has_all && messages.len() == expected.len()).then_some(())
        })
        .await;
    };
    namespace
        .apply(Ingress::new("shop").path(&host, "Prefix", "/a", "one").path(&host, "Prefix", "/b", "two"))
        .await;
    wait_events(&["/one does not exist", "/two does not exist"]).await;

    namespace.apply(PlainApp::deployment("one")).await;
    namespace.wait_responder(namespace.gateway, &host, "/a", "one").await;
    namespace.kubectl("create service clusterip two --tcp 81").await.assert_success();
    wait_events(&["/one does not exist", "/two does not exist", "/two has no such TCP port"]).await;
}
