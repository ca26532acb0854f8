//! Several gateways act as one. The app exits at once on SIGTERM, and the load is POSTs.

use futures::future::join_all;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{App, Load, Namespace, SYSTEM, deploy, gateways, kubectl, leader, pod_of, soon};

const REVISION: &str = "revision/app-00001";

fn has_pods(count: u32) -> impl Fn(&Value) -> bool {
    move |revision| revision["status"]["actualReplicas"] == count
}

#[tokio::test]
async fn no_request_fails_through_scaling_pod_deletion_and_a_rollout() {
    let app = App::awake().spec("containerConcurrency", 2).scaling("max-scale", "1");
    let space = app.clone().deploy("churn").await;
    let load = space.load("app", "/?sleep=30", 6);
    load.wait_served(20).await;

    space.rescale(REVISION, "max-scale", 3).await;
    space.wait_for(REVISION, has_pods(3)).await;
    load.wait_served(50).await;
    space.rescale(REVISION, "max-scale", 1).await;
    space.wait_for(REVISION, has_pods(1)).await;

    space.kubectl("delete pods -l serving.knative.dev/revision=app-00001").await.text();
    load.wait_served(20).await;

    space.apply(app.env("VERSION", "2")).await;
    load.wait_served_by("app-00002").await;
    space.wait_for(REVISION, has_pods(0)).await;
    load.wait_served(20).await;
    let record = load.finish().await;
    record.assert_flawless();
    assert!(record.peak <= 2, "{}", record.peak);
}

#[tokio::test]
async fn ready_means_that_every_gateway_routes_it() {
    let space = Namespace::new("ready").await;
    let pods = gateways(2).await;
    for version in 1..=3 {
        space.apply(App::asleep().env("VERSION", &version.to_string())).await;
        space.wait_ready("ksvc/app").await;
        for reply in join_all(pods.iter().map(|pod| pod.get(&space.host("app"), "/"))).await {
            assert_eq!(reply.json()["env"]["VERSION"], version.to_string());
        }
    }
}

#[tokio::test]
async fn slots_go_where_the_requests_are_and_the_limit_holds_through_a_rolling_restart() {
    let app = App::new().spec("containerConcurrency", 1).scaling("min-scale", "2").scaling("max-scale", "2");
    let space = app.deploy_in(Namespace::alone("slots").await).await;
    let host = space.host("app");
    deploy("--set replicas=3,podAnnotations.round=first").await;
    let pods = gateways(3).await;

    // Whichever gateway they come through, two long requests run side by side.
    for pod in &pods {
        let both = [(); 2].map(|()| tokio::spawn(pod.get(&host, "/?sleep=2000")));
        pod.wait_metric(9090, "tidegate_running_requests", 2.0).await;
        let [first, second] = both;
        assert_ne!(pod_of(&first.await.unwrap()), pod_of(&second.await.unwrap()));
    }

    // With one slot for three gateways, none starves.
    space.rescale(REVISION, "min-scale", 1).await;
    space.rescale(REVISION, "max-scale", 1).await;
    space.wait_for(REVISION, has_pods(1)).await;
    let loads: Vec<_> = pods.iter().map(|pod| Load::start(pod.address(), &host, "/?sleep=20", 3)).collect();
    join_all(loads.iter().map(|load| load.wait_served(30))).await;
    for record in join_all(loads.into_iter().map(Load::finish)).await {
        record.assert_flawless();
        assert_eq!(record.peak, 1);
    }

    // Every gateway pod is replaced, with requests running and held in it.
    let load = space.load("app", "/?sleep=50", 6);
    load.wait_served(20).await;
    deploy("").await;
    let replacements = gateways(2).await;
    assert!(replacements.iter().all(|pod| !pods.contains(pod)));
    load.wait_served(20).await;
    let record = load.finish().await;
    record.assert_flawless();
    assert_eq!(record.peak, 1);
}

#[tokio::test]
async fn a_gateway_that_is_deleted_finishes_the_request_that_it_holds_for_a_slow_start() {
    let app = App::asleep().spec("containerConcurrency", 1).env("APP_START_DELAY_MS", "9000");
    let space = app.deploy_in(Namespace::alone("parting").await).await;
    let (leader, _) = leader(&gateways(2).await).await;
    let held = tokio::spawn(leader.get(&space.host("app"), "/"));
    leader.wait_metric(9090, "tidegate_held_requests", 1.0).await;

    kubectl(&format!("-n {SYSTEM} delete pod {}", leader.name)).await.text();
    assert_eq!(held.await.unwrap().status, 200);
    crate::harness::leader(&gateways(2).await).await;
}

#[tokio::test]
async fn a_scaler_hangs_up_on_a_peer_that_does_not_speak_tls() {
    let _space = Namespace::new("stranger").await;
    let (leader, _) = leader(&gateways(2).await).await;
    let mut stream = TcpStream::connect((leader.ip, 9443)).await.unwrap();
    stream.write_all(b"{\"protocol\":1,\"gateway\":\"stranger\"}\n").await.unwrap();
    let mut answer = Vec::new();
    soon("the scaler to hang up", stream.read_to_end(&mut answer)).await.ok();
    assert_eq!(answer.first(), Some(&0x15), "a TLS alert");
}
