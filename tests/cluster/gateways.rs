//! Several gateways act as one. The app exits at once on SIGTERM and the load is POSTs, so neither a graceful
//! shutdown nor a retry can hide a request that was routed to the wrong pod.

use futures::future::join_all;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{
    App, GATEWAY_ADMIN_PORT, Load, Namespace, SYSTEM_NAMESPACE, deploy_tidegate, kubectl, pod_of, soon,
    wait_gateways, wait_leader_and_follower,
};

const REVISION: &str = "revision/app-00001";

fn has_pods(count: u32) -> impl Fn(&Value) -> bool {
    move |revision| revision["status"]["actualReplicas"] == count
}

#[tokio::test]
async fn no_request_fails_through_scaling_pod_deletion_and_a_rollout() {
    let app = App::awake().spec("containerConcurrency", 2).scaling("max-scale", "1");
    let namespace = app.clone().deploy("churn").await;
    let load = namespace.load("app", "/?sleep=30", 6);
    load.wait_served(20).await;

    namespace.set_scaling(REVISION, "max-scale", 3).await;
    namespace.wait_for(REVISION, has_pods(3)).await;
    load.wait_served(50).await;
    namespace.set_scaling(REVISION, "max-scale", 1).await;
    namespace.wait_for(REVISION, has_pods(1)).await;

    namespace.kubectl("delete pods -l serving.knative.dev/revision=app-00001").await.assert_success();
    load.wait_served(20).await;

    namespace.apply(app.env("VERSION", "2")).await;
    load.wait_served_by("app-00002").await;
    namespace.wait_for(REVISION, has_pods(0)).await;
    load.wait_served(20).await;
    let results = load.finish().await;
    results.assert_flawless();
    assert!(results.peak <= 2, "{}", results.peak);
}

#[tokio::test]
async fn ready_means_that_every_gateway_routes_it() {
    let namespace = Namespace::new("ready").await;
    let pods = wait_gateways(2).await;
    for version in 1..=3 {
        namespace.apply(App::asleep().env("VERSION", &version.to_string())).await;
        namespace.wait_ready("ksvc/app").await;
        for reply in join_all(pods.iter().map(|pod| pod.get(&namespace.host("app"), "/"))).await {
            assert_eq!(reply.json()["env"]["VERSION"], version.to_string());
        }
    }
}

#[tokio::test]
async fn slots_go_where_the_requests_are_and_the_limit_holds_through_a_rolling_restart() {
    let app = App::new().spec("containerConcurrency", 1).scaling("min-scale", "2").scaling("max-scale", "2");
    let namespace = app.deploy_in(Namespace::exclusive("slots").await).await;
    let host = namespace.host("app");
    deploy_tidegate("--set replicas=3,podAnnotations.round=first").await;
    let pods = wait_gateways(3).await;

    // Whichever gateway they come through, two long requests run side by side.
    for pod in &pods {
        let both = [(); 2].map(|()| tokio::spawn(pod.get(&host, "/?sleep=2000")));
        pod.wait_metric(GATEWAY_ADMIN_PORT, "tidegate_running_requests", 2.0).await;
        let [first, second] = both;
        assert_ne!(pod_of(&first.await.unwrap()), pod_of(&second.await.unwrap()));
    }

    // With one slot for three gateways, none starves.
    namespace.set_scaling(REVISION, "min-scale", 1).await;
    namespace.set_scaling(REVISION, "max-scale", 1).await;
    namespace.wait_for(REVISION, has_pods(1)).await;
    let loads: Vec<_> = pods.iter().map(|pod| Load::start(pod.address(), &host, "/?sleep=20", 3)).collect();
    join_all(loads.iter().map(|load| load.wait_served(30))).await;
    for results in join_all(loads.into_iter().map(Load::finish)).await {
        results.assert_flawless();
        assert_eq!(results.peak, 1);
    }

    // Every gateway pod is replaced, with requests running and held in it.
    let load = namespace.load("app", "/?sleep=50", 6);
    load.wait_served(20).await;
    deploy_tidegate("").await;
    let replacements = wait_gateways(2).await;
    assert!(replacements.iter().all(|pod| !pods.contains(pod)));
    load.wait_served(20).await;
    let results = load.finish().await;
    results.assert_flawless();
    assert_eq!(results.peak, 1);
}

#[tokio::test]
async fn a_gateway_that_is_deleted_finishes_the_request_that_it_holds_for_a_slow_start() {
    let app = App::asleep().spec("containerConcurrency", 1).env("APP_START_DELAY_MS", "9000");
    let namespace = app.deploy_in(Namespace::exclusive("deleted").await).await;
    let (leader, _) = wait_leader_and_follower(&wait_gateways(2).await).await;
    let held = tokio::spawn(leader.get(&namespace.host("app"), "/"));
    leader.wait_metric(GATEWAY_ADMIN_PORT, "tidegate_held_requests", 1.0).await;

    kubectl(&format!("-n {SYSTEM_NAMESPACE} delete pod {}", leader.name)).await.assert_success();
    assert_eq!(held.await.unwrap().status, 200);
    wait_leader_and_follower(&wait_gateways(2).await).await;
}

#[tokio::test]
async fn a_scaler_hangs_up_on_a_peer_that_does_not_speak_tls() {
    let _namespace = Namespace::new("stranger").await;
    let (leader, _) = wait_leader_and_follower(&wait_gateways(2).await).await;
    let mut stream = TcpStream::connect((leader.ip, 9443)).await.unwrap();
    stream.write_all(b"{\"protocol\":1,\"gateway\":\"stranger\"}\n").await.unwrap();
    let mut response = Vec::new();
    // The connection may end with a reset, but the alert has been read by then.
    let _ = soon("the scaler to hang up", stream.read_to_end(&mut response)).await;
    assert_eq!(response.first(), Some(&0x15), "a TLS alert");
}
