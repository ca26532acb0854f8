//! Users' own workloads, scaled by an annotation on their Service.

use std::net::SocketAddr;

use futures::future::join_all;
use serde_json::json;

use crate::harness::{Ingress, Load, Namespace, Plain, body, condition, pod_of, request, system_object};

/// Deploys the app behind an Ingress, and waits until it sleeps.
async fn asleep(prefix: &str, app: &Plain) -> (Namespace, String) {
    let space = Namespace::new(prefix).await;
    let host = space.own_host("wiki");
    space.apply(format!("{app}{}", Ingress::to(&host, "wiki"))).await;
    space.wait_answer(space.gateway, &host, "/", "wiki").await;
    space.wait_replicas(&app.target(), 0).await;
    (space, host)
}

#[tokio::test]
async fn a_deployment_and_a_stateful_set_sleep_wake_scale_stop_and_are_left_running() {
    join_all(["Deployment", "StatefulSet"].map(async |kind| {
        let app = Plain::new(kind, "wiki").scaled().annotation("autoscaling.knative.dev/target", "2");
        let app = app.annotation("autoscaling.knative.dev/max-scale", "2");
        let (space, host) = asleep("existing", &app).await;
        let (target, get) = (app.target(), || space.send(request("GET", &host, "/").body(body("")).unwrap()));
        let template = space.object(&target).await["spec"]["template"].take();

        let load = Load::start(space.gateway, &host, "/?sleep=200", 8);
        space.wait_for(&target, |it| it["status"]["readyReplicas"] == 2).await;
        load.wait_served(50).await;
        let trickle = Load::start(space.gateway, &host, "/", 1);
        load.finish().await.assert_flawless();
        space.wait_for(&target, |it| it["status"]["replicas"] == 1).await;
        trickle.finish().await.assert_flawless();

        space.kubectl("annotate service wiki serving.knative.dev/stopped=true").await.text();
        space.wait_replicas(&target, 0).await;
        assert_eq!(get().await.header("tidegate-reason"), Some("Stopped"));

        space
            .kubectl("annotate service wiki serving.knative.dev/stopped- tidegate.dev/scale-target-")
            .await
            .text();
        space.wait_replicas(&target, 1).await;
        space.wait_answer(space.gateway, &host, "/", "wiki").await;
        assert_eq!(space.object(&target).await["spec"]["template"], template);
    }))
    .await;
}

#[tokio::test]
async fn a_caller_in_the_cluster_wakes_it_by_its_second_name() {
    let (space, _) = asleep("inside", &Plain::deployment("wiki").scaled()).await;
    let alias = space.object("service/wiki-tidegate").await;
    assert!(alias["spec"]["externalName"].as_str().unwrap().starts_with("tidegate-internal."));
    let internal = system_object("service/tidegate-internal").await;
    let internal = SocketAddr::new(internal["spec"]["clusterIP"].as_str().unwrap().parse().unwrap(), 80);
    let name = format!("wiki-tidegate.{}", space.name);
    space.wait_answer(space.gateway, &name, "/", "NoRoute").await;
    space.wait_answer(internal, &name, "/", "wiki").await;
}

#[tokio::test]
async fn under_an_hpa_it_moves_only_between_zero_and_one() {
    let app = Plain::deployment("wiki").scaled().annotation("autoscaling.knative.dev/target", "1");
    let (space, host) = asleep("owned", &app).await;
    space.kubectl("autoscale deployment wiki --min 1 --max 3").await.text();
    pod_of(&space.send(request("GET", &host, "/").body(body("")).unwrap()).await);

    let load = Load::start(space.gateway, &host, "/?sleep=200", 8);
    load.wait_served(250).await;
    assert_eq!(space.object("deployment/wiki").await["spec"]["replicas"], 1, "the load asks for eight");
    load.finish().await.assert_flawless();
    space.wait_replicas("deployment/wiki", 0).await;
}

#[tokio::test]
async fn a_reconciler_that_owns_the_count_is_named_and_one_that_does_not_is_at_peace() {
    let mut app = Plain::deployment("wiki").scaled();
    let (space, _) = asleep("gitops", &app).await;
    let reconcile = async |app: &Plain| {
        space
            .kubectl_with("apply --server-side --force-conflicts --field-manager git-sync -f -", app)
            .await
            .text()
    };
    reconcile(&app).await;
    assert_eq!(space.object("deployment/wiki").await["spec"]["replicas"], 0);
    assert_eq!(condition(&space.object("service/wiki").await, "tidegate.dev/Ready")["status"], "True");

    app.workload["spec"]["replicas"] = json!(1);
    reconcile(&app).await;
    space.wait_replicas("deployment/wiki", 0).await;
    reconcile(&app).await;
    let contest = |it: &serde_json::Value| condition(it, "tidegate.dev/ScaleContested");
    let service = space.wait_for("service/wiki", |it| contest(it)["status"] == "True").await;
    assert!(contest(&service)["message"].as_str().unwrap().contains("git-sync"));

    // Another app of the same window is the clock: by the time it sleeps, so would this one.
    space.apply(Plain::deployment("clock").scaled()).await;
    space.wait_replicas("deployment/clock", 0).await;
    let deployment = space.object("deployment/wiki --show-managed-fields").await;
    assert_eq!(deployment["spec"]["replicas"], 1);
    for object in [deployment, space.object("service/wiki --show-managed-fields").await] {
        let writes = object["metadata"]["managedFields"].as_array().unwrap().iter();
        let mut ours = writes.filter(|it| it["manager"].as_str().unwrap().contains("tidegate"));
        assert!(ours.all(|it| it["subresource"].is_string()), "{object:#}");
    }
}
