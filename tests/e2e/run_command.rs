//! `tidegate run` as a whole: the examples, its listeners and its shutdown.

use nix::sys::signal::Signal;

use crate::harness::{Reply, Service, Tidegate, body, documents, eventually, open, request};

async fn wait_held_or_running(tidegate: &Tidegate, state: &str) {
    let name = format!("tidegate_{state}_requests");
    eventually(&name, async || (tidegate.metric(&name, &[]).await == 1.0).then_some(())).await;
}

#[tokio::test]
async fn the_hello_example_sleeps_wakes_and_sleeps_again() {
    let tidegate = Tidegate::start(include_str!("../../conf/examples/hello.yaml")).await;
    tidegate
        .wait_log(&format!("is ready at http://hello.default.localhost:{}", tidegate.address.port()))
        .await;
    assert!(tidegate.processes("hello").is_empty());
    assert_eq!(tidegate.get("hello", "/").await.text(), "Hello World!\n");
    tidegate.wait_log("hello-00001 wakes").await;
    tidegate.wait_log("hello-00001 goes to sleep").await;
    tidegate.wait_processes("hello", 0).await;
    assert!(!tidegate.logs().contains("WARN"));
}

#[tokio::test]
async fn the_canary_example_sends_one_request_in_ten_to_the_canary() {
    let tidegate = Tidegate::start(include_str!("../../conf/examples/canary.yaml")).await;
    tidegate.wait_condition("Route", "shop", "Ready", "True").await;
    let mut canaries = 0;
    for _ in 0..100 {
        canaries += u32::from(tidegate.get("shop", "/").await.text() == "Hello canary!\n");
    }
    assert_eq!(canaries, 10);
    assert_eq!(tidegate.get("canary-shop", "/").await.text(), "Hello canary!\n");
}

#[tokio::test]
async fn the_stopped_example_answers_503_until_its_annotation_is_false() {
    let example = include_str!("../../conf/examples/stopped.yaml");
    let tidegate = Tidegate::start(example).await;
    tidegate.wait_log("is stopped at http://archive.default.localhost:").await;
    let answers = async |status: u16| (tidegate.get("archive", "/").await.status == status).then_some(());
    eventually("the stop page", async || answers(503).await).await;
    assert!(tidegate.processes("archive").is_empty());
    tidegate.edit(example.replace("\"true\"", "\"false\"")).await;
    eventually("the app", async || answers(200).await).await;
}

#[tokio::test]
async fn a_cluster_local_service_is_served_inside_only_unless_a_domain_is_mapped_to_it() {
    let service = Service::new("db").label("networking.knative.dev/visibility", "cluster-local");
    let mapping = "apiVersion: serving.knative.dev/v1beta1\nkind: DomainMapping\nmetadata: {name: db.test}\n\
                   spec: {ref: {apiVersion: serving.knative.dev/v1, kind: Service, name: db}}";
    let tidegate = Tidegate::start(documents(&[&service, &mapping])).await;
    let host = "db.default.svc.cluster.local";
    tidegate.wait_log(&format!("at http://{host}:{}", tidegate.internal_address.port())).await;
    tidegate.wait_log(&format!("at http://db.test:{}", tidegate.address.port())).await;
    let inside = open(tidegate.internal_address, request("GET", host, "/").body(body("")).unwrap()).await;
    assert_eq!(Reply::read(inside.unwrap()).await.status, 200);
    for (host, status) in [(host, 404), ("db", 404), ("db.test", 200)] {
        assert_eq!(tidegate.get(host, "/").await.status, status, "{host}");
    }
}

#[tokio::test]
async fn a_signal_lets_even_a_held_request_finish_and_leaves_no_process() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut tidegate =
            Tidegate::start(Service::new("shop").asleep().env("APP_START_DELAY_MS", 2000)).await;
        tidegate.wait_ready("shop").await;
        let held = tokio::spawn(tidegate.get("shop", "/?sleep=300"));
        wait_held_or_running(&tidegate, "held").await;
        assert!(tidegate.stop(signal).await.success());
        assert_eq!(held.await.unwrap().status, 200);
        assert!(tidegate.all_processes().is_empty());
    }
}

#[tokio::test]
async fn a_second_signal_exits_without_draining() {
    let mut tidegate = Tidegate::start(Service::new("shop")).await;
    tidegate.wait_ready("shop").await;
    let endless = request("GET", "shop", "/?sleep=200000").body(body("")).unwrap();
    let endless = tokio::spawn(open(tidegate.address, endless));
    wait_held_or_running(&tidegate, "running").await;
    tidegate.signal(Signal::SIGINT);
    tidegate.wait_log("shutting down").await;
    assert_eq!(tidegate.stop(Signal::SIGINT).await.code(), Some(130));
    assert!(!endless.await.unwrap().is_ok_and(|response| response.status() == 200));
    eventually("every process to end", async || tidegate.all_processes().is_empty().then_some(())).await;
}
