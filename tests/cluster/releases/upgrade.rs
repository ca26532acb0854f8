//! `helm upgrade` from an installed release to the present build.

use futures::future::join_all;

use super::apps::{self, CONCURRENCY_LIMIT};
use crate::harness::{
    Load, Namespace, Pod, SYSTEM_NAMESPACE, command, deploy_tidegate, eventually, kubectl, system_object,
    tidegate_image, wait_gateways, wait_leader_and_follower,
};
use crate::node::faults::Process;

/// A pod of the old release that was detached from its ReplicaSet, so that it outlives the rollout. It is deleted
/// on drop.
struct Orphan(Pod);

impl Orphan {
    async fn new(pod: Pod) -> Self {
        kubectl(&format!("-n {SYSTEM_NAMESPACE} label pod {} pod-template-hash-", pod.name))
            .await
            .assert_success();
        Self(pod)
    }
}

impl Drop for Orphan {
    fn drop(&mut self) {
        let _ = command("kubectl", &format!("-n {SYSTEM_NAMESPACE} delete pod {} --wait=false", self.0.name))
            .into_std()
            .output();
    }
}

/// The pods that run the present build.
async fn upgraded_pods() -> Vec<Pod> {
    let list = system_object("pods -l app.kubernetes.io/name=tidegate").await;
    let pods = list["items"].as_array().unwrap().iter();
    let upgraded =
        pods.filter(|pod| pod["spec"]["containers"][0]["image"] == tidegate_image()).map(|pod| Pod {
            name: pod["metadata"]["name"].as_str().unwrap().to_owned(),
            ip: pod["status"]["podIP"].as_str().unwrap().parse().unwrap(),
        });
    upgraded.collect()
}

/// Asserts that this gateway is granted slots for the app that has a `containerConcurrency`.
async fn assert_gets_slots(namespace: &Namespace, gateway: &Pod) {
    let load = Load::start(gateway.address(), &namespace.host("limited"), "/?sleep=30", 3);
    load.wait_served(20).await;
    load.finish().await.assert_flawless();
}

#[tokio::test]
#[ignore = "needs a release installed; run tests/cluster/upgrade"]
async fn no_request_fails_no_revision_is_made_and_no_app_pod_restarts() {
    let namespace = Namespace::exclusive("upgrade").await;
    let (old_leader, old_follower) = wait_leader_and_follower(&wait_gateways(2).await).await;
    assert_eq!(upgraded_pods().await, [], "the present build is installed already");
    let [at_leader, at_follower] = apps::deploy_all(&namespace, [&old_leader, &old_follower]).await;
    let old_follower = Orphan::new(old_follower).await;
    wait_gateways(3).await;
    let before = apps::invariants(&namespace).await;
    let loads = [
        namespace.load("limited", "/?sleep=30", 6),
        namespace.load("rolling", "/?sleep=30", 2),
        Load::start(namespace.gateway, &namespace.custom_host("wiki"), "/?sleep=30", 2),
    ];
    join_all(loads.iter().map(|load| load.wait_served(20))).await;

    // The old leader terminates, but keeps the Lease for as long as its request runs.
    deploy_tidegate("").await;
    let upgraded = upgraded_pods().await;
    assert_eq!(upgraded.len(), 2);
    assert_eq!(system_object("lease/tidegate").await["spec"]["holderIdentity"], old_leader.name);
    for new_follower in &upgraded {
        assert_gets_slots(&namespace, new_follower).await;
    }

    // The old follower is paused through the election, so that a new pod wins it.
    eventually("the other old pod to go", async || {
        let pods = system_object("pods -l app.kubernetes.io/name=tidegate").await;
        (pods["items"].as_array()?.len() == 4).then_some(())
    })
    .await;
    let paused = Process::scaler(&old_follower.0).pause();
    at_leader.finish().await;
    wait_leader_and_follower(&upgraded).await;
    drop(paused);
    assert_gets_slots(&namespace, &old_follower.0).await;

    let draining = apps::draining_pod(&namespace).await.expect("the draining pod still has a request");
    assert!(draining["metadata"]["deletionTimestamp"].is_null(), "the draining pod still has a request");
    at_follower.finish().await;
    namespace.wait_replicas(&format!("deployment/{}-deployment", apps::DRAINING_REVISION), 0).await;
    drop(old_follower);
    wait_gateways(2).await;

    apps::assert_unaffected(&namespace, &before).await;
    join_all(loads.iter().map(|load| load.wait_served(20))).await;
    let all_results = join_all(loads.map(Load::finish)).await;
    for results in &all_results {
        results.assert_flawless();
    }
    assert!(
        all_results[0].peak <= CONCURRENCY_LIMIT,
        "{} requests ran at once in a pod",
        all_results[0].peak
    );
    let served: usize = all_results.iter().map(|results| results.served.len()).sum();
    println!("{served} POSTs were served and none failed; no Revision was made, and no app pod restarted");
}
