//! Taking over from Knative, whose controllers have been stopped.

pub mod snapshot;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{
    Namespace, Reply, SYSTEM_NAMESPACE, body, condition, deploy_tidegate, eventually, gateway_address, helm,
    kubectl, open, request, system_object,
};

const SLEEPING_REVISIONS: [&str; 4] = ["nap-00001", "nap-00002", "nap-00003", "plain-00001"];

/// This is one test with several steps, because it uninstalls Tidegate, which makes every other test wait.
#[tokio::test]
async fn what_knative_left_is_served_unchanged_and_then_cleaned_up() {
    let mut namespace = Namespace::exclusive("takeover").await;
    helm(&format!("uninstall tidegate -n {SYSTEM_NAMESPACE} --cascade foreground --wait"))
        .await
        .assert_success();
    let prepared = std::panic::AssertUnwindSafe(async {
        snapshot::restore(&namespace).await;
        let hpa = add_knatives_hpa(&namespace, "inner-00001").await;
        namespace
            .kubectl("wait --for condition=Available deployment --all --timeout 60s")
            .await
            .assert_success();
        (invariants(&namespace).await, hpa)
    });
    // The other tests need Tidegate back, even if the restore fails.
    let prepared = futures::FutureExt::catch_unwind(prepared).await;
    deploy_tidegate("").await;
    let (before, hpa) = prepared.unwrap();
    namespace.gateway = gateway_address().await;

    assert_sidecars_are_removed(&namespace).await;
    assert_internal_objects_are_deleted(&namespace).await;
    assert_eq!(invariants(&namespace).await, before);
    for revision in SLEEPING_REVISIONS {
        // The new pod template accounts for one generation. A scale-up would have added another.
        let deployment = namespace.object(&format!("deployment/{revision}-deployment")).await;
        assert_eq!(deployment["spec"]["replicas"], 0, "{revision}");
        assert!(deployment["metadata"]["generation"].as_u64() <= Some(2), "{revision} was started");
    }
    let adopted = namespace.object("hpa/inner-00001").await;
    assert_eq!(adopted["metadata"]["uid"], hpa);
    assert_eq!(adopted["metadata"]["ownerReferences"][0]["kind"], "Revision");

    assert_every_url_is_served(&namespace).await;
    assert_a_new_label_makes_no_revision(&namespace).await;
    assert_deletions_finish(&namespace).await;
}

/// The fields that a takeover must not change, for each of the objects that users see.
async fn invariants(namespace: &Namespace) -> BTreeMap<String, Value> {
    let list = namespace.object("ksvc,cfg,rev,rt,domainmappings").await;
    let invariants = list["items"].as_array().unwrap().iter().map(|object| {
        let (meta, status, ready) = (&object["metadata"], &object["status"], condition(object, "Ready"));
        let invariants = json!({
            "uid": meta["uid"], "generation": meta["generation"], "spec": object["spec"],
            "url": status["url"], "address": status["address"]["url"], "traffic": status["traffic"],
            "latest": status["latestReadyRevisionName"], "ready": [ready["status"], ready["reason"]],
        });
        (format!("{} {}", object["kind"], meta["name"]), invariants)
    });
    invariants.collect()
}

/// Puts a Revision in the HPA class and creates the HPA that Knative would, since the snapshot was taken without
/// Knative's HPA controller. Returns the HPA's UID.
async fn add_knatives_hpa(namespace: &Namespace, revision: &str) -> Value {
    let class = "autoscaling.knative.dev/class=hpa.autoscaling.knative.dev";
    namespace.kubectl(&format!("annotate revision/{revision} {class}")).await.assert_success();
    let owner = namespace.object(&format!("podautoscaler/{revision}")).await;
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": revision,
        "uid": owner["metadata"]["uid"], "controller": true,
    });
    let target =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": format!("{revision}-deployment")});
    let hpa = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": revision, "labels": owner["metadata"]["labels"], "ownerReferences": [reference]},
        "spec": {"scaleTargetRef": target, "maxReplicas": 3},
    });
    namespace.kubectl_with("create -f - -o json", hpa).await.json()["metadata"]["uid"].take()
}

async fn assert_sidecars_are_removed(namespace: &Namespace) {
    eventually("pods without sidecars", async || {
        let containers =
            namespace.kubectl("get pods -o jsonpath={.items[*].spec.containers[*].name}").await.text();
        (containers == ["user-container"; 3].join(" ")).then_some(())
    })
    .await;
    // The label must be gone. If it stayed, a rollback to Knative would not put the sidecar back.
    let marked =
        namespace.kubectl("get deployments -l serving.knative.dev/deployment-hash -o name").await.text();
    assert_eq!(marked, "");
}

async fn assert_internal_objects_are_deleted(namespace: &Namespace) {
    let names = async |kinds: &str| namespace.kubectl(&format!("get {kinds} -o name")).await.text();
    eventually("the internal objects to go", async || {
        names(&snapshot::internal_kinds()).await.is_empty().then_some(())
    })
    .await;
    eventually("the Revisions' Kubernetes Services to go", async || {
        (!names("services").await.contains("-0000")).then_some(())
    })
    .await;
    let aliases = namespace.kubectl("get services -o jsonpath={.items[*].spec.externalName}").await.text();
    assert_eq!(aliases, vec![format!("tidegate-internal.{SYSTEM_NAMESPACE}.svc.cluster.local"); 6].join(" "));
    let finalizers =
        namespace.kubectl("get rt,domainmappings -o jsonpath={.items[*].metadata.finalizers}").await;
    assert_eq!(finalizers.text(), "");
}

async fn assert_every_url_is_served(namespace: &Namespace) {
    let get = |host: &str| request("GET", host, "/").body(body("")).unwrap();
    let revision = |reply: Reply| {
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()["env"]["K_REVISION"].as_str().unwrap().to_owned()
    };
    for (name, expected) in [
        ("stable-shop", "shop-00001"),
        ("canary-shop", "shop-00002"),
        ("nap", "nap-00003"),
        ("plain", "plain-00001"),
    ] {
        assert_eq!(revision(namespace.get(name, "/").await), expected);
    }
    // A split is exact within each gateway but not across them, so all requests go to one.
    let gateway = &crate::harness::wait_gateways(2).await[0];
    for host in [namespace.host("shop"), snapshot::mapped_host(namespace)] {
        let mut canaries = 0;
        for _ in 0..100 {
            canaries += usize::from(revision(gateway.get(&host, "/").await) == "shop-00002");
        }
        assert_eq!(canaries, 20, "{host}");
    }
    let inner = format!("inner.{}.svc.cluster.local", namespace.name);
    let internal = system_object("service/tidegate-internal").await;
    let internal = (internal["spec"]["clusterIP"].as_str().unwrap().parse::<std::net::IpAddr>().unwrap(), 80);
    assert_eq!(revision(Reply::read(open(internal.into(), get(&inner)).await.unwrap()).await), "inner-00001");
    assert_eq!(namespace.send(get(&inner)).await.status, 404);
    assert_eq!(namespace.get("inner", "/").await.status, 404);
}

/// Knative stored this template with an empty `metadata`, which Tidegate omits. That must not count as a change.
async fn assert_a_new_label_makes_no_revision(namespace: &Namespace) {
    namespace.kubectl("label ksvc/plain team=a").await.assert_success();
    let configuration = namespace
        .wait_for("cfg/plain", |configuration| configuration["metadata"]["labels"]["team"] == "a")
        .await;
    assert_eq!(configuration["metadata"]["generation"], 1);
}

async fn assert_deletions_finish(namespace: &Namespace) {
    namespace.kubectl("delete domainmappings,ksvc --all --cascade=foreground").await.assert_success();
    let claim = format!("get clusterdomainclaim {} --ignore-not-found", snapshot::mapped_host(namespace));
    eventually("the claim to be released", async || kubectl(&claim).await.text().is_empty().then_some(()))
        .await;
}
