//! Weights and tags.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Service, Setup, Tidegate, body, request};

/// Serves `shop-old` and `shop-new`, both asleep, with this traffic.
async fn two_revisions(setup: Setup, traffic: Value) -> Tidegate {
    let revision = |name| Service::new("shop").revision_name(name).asleep();
    let tidegate = setup.app(revision("shop-old")).start().await;
    tidegate.wait_ready("shop").await;
    tidegate.edit(revision("shop-new").traffic(traffic)).await;
    tidegate.wait_ready("shop").await;
    tidegate
}

fn revision_of(answer: &Value) -> String {
    answer["env"]["K_REVISION"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn weights_are_exact_over_all_threads_and_through_wakes() {
    let traffic =
        json!([{"revisionName": "shop-old", "percent": 93}, {"revisionName": "shop-new", "percent": 7}]);
    let tidegate = two_revisions(Setup::new(), traffic).await;
    let mut counts = BTreeMap::new();
    for _ in 0..10 {
        for reply in join_all((0..20).map(|_| tidegate.get("shop", "/"))).await {
            *counts.entry(revision_of(&reply.json())).or_insert(0) += 1;
        }
    }
    assert_eq!(json!(counts), json!({"shop-old": 186, "shop-new": 14}));
}

#[tokio::test]
async fn a_tag_host_serves_its_revision_and_wakes_no_other() {
    let traffic =
        json!([{"revisionName": "shop-old", "percent": 100}, {"revisionName": "shop-new", "tag": "next"}]);
    let tidegate = two_revisions(Setup::new().settings("tag-header-based-routing: disabled"), traffic).await;
    assert_eq!(revision_of(&tidegate.get("next-shop", "/").await.json()), "shop-new");
    assert!(tidegate.processes("shop-old").is_empty());

    let tagged = request("GET", "shop", "/").header("Knative-Serving-Tag", "next").body(body("")).unwrap();
    assert_eq!(
        revision_of(&tidegate.send(tagged).await.json()),
        "shop-old",
        "the tag header is switched off"
    );
}

#[tokio::test]
async fn the_tag_header_chooses_a_revision_and_the_app_is_told_how_it_was_chosen() {
    let traffic =
        json!([{"revisionName": "shop-old", "percent": 100}, {"revisionName": "shop-new", "tag": "next"}]);
    let tidegate = two_revisions(Setup::new(), traffic).await;
    for (service, sent, revision, tag, default_route) in [
        ("shop", "next", "shop-new", "next", None),
        ("shop", "unknown", "shop-old", "unknown", Some("true")),
        ("next-shop", "unknown", "shop-new", "next", None),
    ] {
        let tagged = request("GET", service, "/").header("Knative-Serving-Tag", sent).body(body("")).unwrap();
        let answer = tidegate.send(tagged).await.json();
        assert_eq!(revision_of(&answer), revision);
        assert_eq!(answer["headers"]["knative-serving-tag"], tag);
        assert_eq!(answer["headers"]["knative-serving-default-route"].as_str(), default_route);
    }
}
