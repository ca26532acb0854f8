//! Rollouts under load.

use std::sync::Arc;

use tidegate_api::Object;
use tidegate_core::Action;
use tidegate_simulator::Saboteur;

use crate::test_cluster::*;

/// Sends ten short requests a second, and returns the most pods that there were at once.
fn load(cluster: &mut TestCluster, seconds: u32) -> usize {
    let mut most = 0;
    for turn in 0..seconds * 10 {
        cluster.send(turn % 2, call("a"));
        cluster.advance(millis(100));
        most = most.max(cluster.pod_count());
    }
    most
}

pub fn deploy_on_gpus(cluster: &mut TestCluster, gpus: u32) -> App {
    let app = App::new("a").limit(1).with(keys::MIN_SCALE, gpus).with(keys::MAX_SCALE, gpus);
    let app = app.annotation(keys::ROLLOUT_SURGE, "0");
    cluster.set_pod_capacity(Some(gpus as usize));
    cluster.deploy(&app);
    app
}

#[test]
fn a_rollout_with_no_surge_needs_no_spare_gpu_and_fails_no_request() {
    for gpus in [1, 2, 4] {
        let mut cluster = TestCluster::new();
        let app = deploy_on_gpus(&mut cluster, gpus);
        cluster.apply(&app.image("next").0).unwrap();
        assert_eq!(load(&mut cluster, 8 * gpus), gpus as usize);
        cluster.all_served();
        assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True");
        assert_eq!([cluster.count("a-00001"), cluster.count("a-00002")], [0, gpus]);
    }
}

/// Makes every write fail that calls the second Revision its Configuration's latest ready one.
struct LaggingConfiguration;

impl Saboteur for LaggingConfiguration {
    fn action(&mut self, action: &mut Action) {
        if let Action::UpdateStatus(Object::Configuration(configuration)) = action
            && configuration.status.as_ref().unwrap().latest_ready_revision_name.as_deref() == Some("a-00002")
        {
            Arc::make_mut(configuration).metadata.resource_version = Some("0".into());
        }
    }
}

#[test]
fn traffic_does_not_go_back_while_the_configuration_has_yet_to_call_the_new_revision_ready() {
    let mut cluster = TestCluster::new();
    let app = deploy_on_gpus(&mut cluster, 1);
    cluster.sabotage(Box::new(LaggingConfiguration));
    cluster.apply(&app.image("next").0).unwrap();
    cluster.advance(secs(10));
    assert_eq!(cluster.status(Kind::Configuration, "a")["latestReadyRevisionName"], "a-00001");
    let pods = cluster.pod_ids("a-00002");
    for _ in 0..20 {
        assert_eq!(cluster.fetch(call("a")), "a-00002");
        cluster.advance(millis(500));
    }
    assert_eq!((pods.len(), cluster.pod_ids("a-00002")), (1, pods));
}

#[test]
fn the_old_revision_is_brought_back_when_the_new_one_cannot_start_on_its_gpu() {
    let mut cluster = TestCluster::new();
    let app = deploy_on_gpus(&mut cluster, 1);
    cluster.set_image("broken", Image::Crashing);
    cluster.apply(&app.image("broken").0).unwrap();
    assert_eq!(load(&mut cluster, 16), 1);
    cluster.all_served();
    assert_eq!(cluster.condition(Kind::Route, "a", "Ready"), "False RolledBack");
}

#[test]
fn a_revision_that_answers_with_errors_is_rolled_back() {
    let mut cluster = TestCluster::new();
    let app =
        App::new("a").annotation(keys::ROLLOUT_DURATION, "20s").annotation(keys::ROLLBACK_ERROR_RATE, "5%");
    cluster.deploy(&app);
    cluster.set_image("bad", Image::Erring);
    cluster.apply(&app.image("bad").0).unwrap();
    load(&mut cluster, 12);
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "False RolledBack");
    assert_eq!(cluster.split(&call("a")), "a-00001=100");
}

#[test]
fn a_route_that_freezes_in_mid_rollout_keeps_an_instance_where_its_traffic_goes() {
    let mut cluster = TestCluster::new();
    let app = App::new("a").with(keys::MIN_SCALE, 1).annotation(keys::ROLLOUT_SURGE, "0");
    cluster.deploy(&app);
    let next = app.image("next");
    cluster.submit(&next.0);
    let typo = json!([{"latestRevision": true, "percent": 100}, {"revisionName": "a-typo", "percent": 0}]);
    cluster.submit(&next.clone().traffic(typo).0);
    assert_eq!(cluster.fetch(call("a")), "a-00001");
    cluster.submit(&next.0);
    cluster.advance(secs(15));
    assert_eq!(cluster.fetch(call("a")), "a-00002");
}

#[test]
fn a_rollout_under_a_budget_ends_although_the_old_revision_is_deleted() {
    let mut cluster = TestCluster::new();
    let app = App::new("a").with(keys::MIN_SCALE, 1).annotation(keys::ROLLOUT_SURGE, "0");
    cluster.deploy(&app);
    cluster.submit(&app.with(keys::INITIAL_SCALE, 2).0);
    cluster.delete(Kind::Revision, &key("a-00001"));
    cluster.advance(secs(20));
    assert_eq!(cluster.condition(Kind::Service, "a", "Ready"), "True");
    assert_eq!(cluster.fetch(call("a")), "a-00002");
}
