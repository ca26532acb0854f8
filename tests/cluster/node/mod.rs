//! Crashes, pauses, network partitions and swap. These need the built-in cluster, whose node is this machine.

mod agent;
pub mod faults;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use self::faults::{PacketDrop, Process};
use crate::harness::{
    App, GATEWAY_ADMIN_PORT, Load, Namespace, Pod, SCALER_ADMIN_PORT, condition, eventually, service,
    system_object, wait_gateways, wait_leader_and_follower,
};

const REVISION: &str = "revision/app-00001";
const DEPLOYMENT: &str = "deployment/app-00001-deployment";

async fn replicas(namespace: &Namespace) -> Value {
    namespace.object(DEPLOYMENT).await["spec"]["replicas"].clone()
}

/// An app with a `containerConcurrency` of 2 and a fixed number of pods.
fn limited(pods: &str) -> App {
    App::new().spec("containerConcurrency", 2).scaling("min-scale", pods).scaling("max-scale", pods)
}

/// Waits until the Lease names these pods as its quorum, and each gateway has its scaler.
async fn wait_for_quorum(pods: &[Pod]) {
    let names = Vec::from_iter(pods.iter().map(|pod| pod.name.as_str())).join(",");
    eventually("the quorum", async || {
        let lease = system_object("lease/tidegate").await;
        (lease["metadata"]["annotations"]["tidegate.dev/quorum"] == names).then_some(())
    })
    .await;
    for pod in pods {
        pod.wait_metric(GATEWAY_ADMIN_PORT, "tidegate_scaler_connected", 1.0).await;
    }
}

#[tokio::test]
async fn a_scale_down_waits_for_a_gateway_whose_scaler_lags() {
    let app = App::new().scaling("min-scale", "4");
    let namespace = app.deploy_in(Namespace::exclusive("lag").await).await;
    let (_, follower) = wait_leader_and_follower(&wait_gateways(2).await).await;
    let load = namespace.load("app", "/?sleep=20", 8);
    load.wait_served(50).await;

    let lagging = Process::scaler(&follower).pause();
    namespace.set_scaling(REVISION, "min-scale", 1).await;
    namespace.set_scaling(REVISION, "max-scale", 1).await;
    namespace.wait_for(REVISION, |revision| revision["status"]["desiredReplicas"] == 1).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(replicas(&namespace).await, 4);
    drop(lagging);

    eventually("three pods to be gone", async || {
        (namespace.object("pods").await["items"].as_array()?.len() == 1).then_some(())
    })
    .await;
    load.finish().await.assert_flawless();
}

#[tokio::test]
async fn no_request_fails_when_the_leading_scaler_is_killed_or_the_api_server_pauses() {
    let namespace = limited("2").deploy_in(Namespace::exclusive("outage").await).await;
    let mut unlimited = service("unlimited");
    unlimited["spec"]["template"]["metadata"] =
        json!({"annotations": {"autoscaling.knative.dev/min-scale": "1"}});
    namespace.apply(unlimited).await;
    namespace.wait_ready("ksvc/unlimited").await;
    let pods = wait_gateways(2).await;
    let loads = [namespace.load("app", "/?sleep=30", 6), namespace.load("unlimited", "/?sleep=30", 2)];

    let (leading, _) = wait_leader_and_follower(&pods).await;
    let readiness = async || condition(&system_object(&format!("pod/{}", leading.name)).await, "Ready");
    let before = readiness().await;
    Process::scaler(&leading).kill();
    loads[0].wait_served(100).await;
    wait_leader_and_follower(&pods).await;
    wait_for_quorum(&pods).await;
    assert_eq!(readiness().await, before, "its pod stays ready");

    let outage = Process::api_server().pause();
    // The Lease runs out after 8 s, and the last grants that were made under it after 28 s.
    sleep(Duration::from_secs(55)).await;
    for pod in &pods {
        assert_eq!(pod.metric(SCALER_ADMIN_PORT, "tidegate_scaler_leading").await, Some(0.0));
        let direct = Load::start(pod.address(), &namespace.host("app"), "/?sleep=30", 6);
        direct.wait_served(50).await;
        direct.finish().await.assert_flawless();
    }
    loads[1].wait_served(20).await;
    drop(outage);

    loads[0].wait_served(100).await;
    let [limited, unlimited] = loads;
    let limited = limited.finish().await;
    limited.assert_flawless();
    assert!(limited.peak <= 2, "{}", limited.peak);
    unlimited.finish().await.assert_flawless();
    assert_eq!(replicas(&namespace).await, 2);
    wait_leader_and_follower(&wait_gateways(2).await).await;
}

#[tokio::test]
async fn the_limit_holds_when_only_the_leader_loses_the_api_server() {
    let app = limited("1").spec("timeoutSeconds", 5).annotation("tidegate.dev/hold-timeout", "200s");
    let namespace = app.deploy_in(Namespace::exclusive("split").await).await;
    let pods = wait_gateways(2).await;
    let (old, new) = wait_leader_and_follower(&pods).await;
    wait_for_quorum(&pods).await;
    let loads = [&old, &new].map(|pod| Load::start(pod.address(), &namespace.host("app"), "/?sleep=50", 4));
    loads[0].wait_served(20).await;

    let partition = PacketDrop::to_api_server(&old);
    new.wait_metric(SCALER_ADMIN_PORT, "tidegate_scaler_leading", 1.0).await;
    // The new leader reclaims the old one's slots 25 s after it took over.
    sleep(Duration::from_secs(28)).await;
    loads[1].wait_served(50).await;
    assert_eq!(old.metric(GATEWAY_ADMIN_PORT, "tidegate_running_requests").await, Some(0.0));
    drop(partition);

    loads[0].wait_served(20).await;
    for load in loads {
        let results = load.finish().await;
        results.assert_flawless();
        assert_eq!(results.peak, 2);
    }
}

#[tokio::test]
async fn a_gateway_that_is_killed_loses_only_its_own_connections() {
    let namespace = limited("1").deploy_in(Namespace::exclusive("crash").await).await;
    let (victim, survivor) = wait_leader_and_follower(&wait_gateways(2).await).await;
    let [lost, kept] =
        [&victim, &survivor].map(|pod| Load::start(pod.address(), &namespace.host("app"), "/?sleep=30", 3));
    lost.wait_served(20).await;

    Process::gateway(&victim).kill();
    kept.wait_served(50).await;
    lost.wait_served(20).await;
    kept.finish().await.assert_flawless();
    assert!(!lost.finish().await.failed.is_empty());
    wait_gateways(2).await;
}

#[tokio::test]
async fn a_pod_that_drops_all_packets_fails_only_the_requests_already_sent_to_it() {
    const CLIENTS: usize = 4;
    let app = App::new().scaling("min-scale", "2").scaling("max-scale", "2").spec("timeoutSeconds", 3);
    let namespace = app.deploy("swallow").await;
    let pod = &namespace.object("pods").await["items"][0];
    let gateway = wait_gateways(2).await.remove(0);
    let load = || Load::start(gateway.address(), &namespace.host("app"), "/?sleep=30", CLIENTS);
    let during = load();
    during.wait_served(50).await;

    let black_hole = PacketDrop::between_pods(format!("-d {}", pod["status"]["podIP"].as_str().unwrap()));
    during.wait_served(200).await;
    let failed = during.finish().await.failed;
    assert!(failed.len() <= CLIENTS, "at most one for each connection that was open to it: {failed:?}");
    let after = load();
    after.wait_served(200).await;
    after.finish().await.assert_flawless();

    drop(black_hole);
    let serves_again =
        async || gateway.get(&namespace.host("app"), "/").await.json()["hostname"] == pod["metadata"]["name"];
    eventually("the pod to be tried again", async || serves_again().await.then_some(())).await;
}

#[tokio::test]
async fn neither_a_restart_nor_missing_reports_shrink_an_app_or_disturb_sleeping_apps() {
    let frontend = App::new().scaling("initial-scale", "7").scaling("window", "1h");
    let namespace = frontend.deploy_in(Namespace::exclusive("silence").await).await;
    let sleepers = (0..80).map(|index| {
        let mut sleeper = App::asleep().env("APP_START_DELAY_MS", "3000").0;
        sleeper["metadata"]["name"] = format!("sleeper-{index}").into();
        sleeper
    });
    namespace.apply(json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(sleepers)})).await;
    for index in 0..80 {
        namespace.wait_ready(&format!("ksvc/sleeper-{index}")).await;
    }
    let versions = async || {
        let services = namespace.object("ksvc,routes,revisions").await;
        let all = services["items"]
            .as_array()?
            .iter()
            .filter(|object| object["metadata"]["name"] != "sleeper-0-00001");
        let all = all.filter(|object| object["metadata"]["name"] != "sleeper-0");
        let ready = all.map(|object| {
            (condition(object, "Ready")["status"] == "True")
                .then(|| object["metadata"]["resourceVersion"].clone())
        });
        ready.collect::<Option<Vec<_>>>().filter(|all| all.len() == 240)
    };
    let settled = eventually("the sleepers to be ready", versions).await;

    let pods = wait_gateways(2).await;
    let (leading, _) = wait_leader_and_follower(&pods).await;
    let held = tokio::spawn(leading.get(&namespace.host("sleeper-0"), "/"));
    leading.wait_metric(GATEWAY_ADMIN_PORT, "tidegate_held_requests", 1.0).await;
    Process::scaler(&leading).kill();
    assert_eq!(held.await.unwrap().status, 200);
    let (_, follower) = wait_leader_and_follower(&pods).await;
    assert_eq!(versions().await, Some(settled));

    // A gateway that is cut off from the leader still wakes apps, and its missing reports do not count as zero load.
    let partition = PacketDrop::between_pods(format!("-s {} -p tcp --dport 9443", follower.ip));
    assert_eq!(follower.get(&namespace.host("sleeper-1"), "/").await.status, 200);
    namespace
        .kubectl(&format!("annotate --overwrite {REVISION} autoscaling.knative.dev/window=6s"))
        .await
        .assert_success();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(namespace.object(REVISION).await["status"]["desiredReplicas"], 7);
    drop(partition);
    namespace.wait_for(DEPLOYMENT, |deployment| deployment["spec"]["replicas"] == 0).await;
    assert_eq!(namespace.object("pods -l serving.knative.dev/service=sleeper-2").await["items"], json!([]));
}
