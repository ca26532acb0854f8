//! Each check fires when the safeguard that it watches is disabled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tidegate_api::{Kind, Object, keys};
use tidegate_core::{Action, BusyAnswer, GatewayId, Observation, Paging, PeerReport};
use tidegate_proto::{Endpoint, EndpointId, Report, Update};
use tidegate_simulator::{Check, Run, Saboteur};

use crate::capacity::{keep_busy, member, share};
use crate::test_cluster::{App, TestCluster, call, key, millis, secs};

const MAX_SEEDS: u64 = 300;

/// Some random run ends with this check firing, although the same run passes when left alone.
fn caught_by<S: Saboteur + 'static>(check: Check, saboteur: impl Fn() -> S) {
    let fires = |seed: &u64| {
        Run::new(*seed).sabotaged(saboteur()).play().is_err_and(|violation| violation.check == check)
    };
    let seed = (0..MAX_SEEDS).find(fires).unwrap_or_else(|| panic!("{check:?} never fires"));
    Run::new(seed).play().unwrap();
}

/// The same in a fixed scenario, for a safeguard that random runs seldom depend on.
fn caught_in(check: Check, saboteur: impl Saboteur + 'static, set_up: fn(&mut TestCluster)) {
    let play = |mut cluster: TestCluster| {
        set_up(&mut cluster);
        cluster.run_for(secs(100)).map_err(|violation| violation.check)
    };
    let mut sabotaged = TestCluster::new();
    sabotaged.sabotage(Box::new(saboteur));
    assert_eq!((play(TestCluster::new()), play(sabotaged)), (Ok(()), Err(check)));
}

macro_rules! tampering {
    ($($name:ident: $hook:ident($message:ty)),+) => {$(
        struct $name(fn(&mut $message));

        impl Saboteur for $name {
            fn $hook(&mut self, message: &mut $message) {
                self.0(message);
            }
        }
    )+};
}

tampering! {
    Observations: observation(Observation),
    Reports: report(Report),
    Updates: update(Update),
    Actions: action(Action)
}

fn endpoints(update: &mut Update) -> impl Iterator<Item = &mut Endpoint> {
    update.pools.values_mut().flatten().flat_map(|pool| &mut pool.endpoints)
}

/// Acknowledges for every gateway whatever any scaler has seen.
#[derive(Default)]
struct Forger {
    field: &'static str,
    marks: BTreeMap<EndpointId, Timestamp>,
    routes: BTreeMap<String, u64>,
}

impl Saboteur for Forger {
    fn observation(&mut self, observation: &mut Observation) {
        match observation {
            Observation::Workload(_, Some(workload)) => {
                self.marks.extend(
                    workload
                        .instances
                        .iter()
                        .filter_map(|instance| Some((instance.id.clone(), instance.draining?))),
                );
            }
            Observation::Object(route @ Object::Route(_)) => {
                let version: u64 = route.meta().resource_version.as_ref().unwrap().parse().unwrap();
                let newest = self.routes.entry(format!("route/{}", route.key())).or_default();
                *newest = version.max(*newest);
            }
            _ => {}
        }
    }

    fn peer_report(&mut self, peer_report: &mut PeerReport) {
        let mut json = serde_json::to_value(&*peer_report).unwrap();
        json["applied"][self.field] = match self.field {
            "draining" => json!(self.marks),
            _ => self.routes.iter().map(|(id, version)| (id, version.to_string())).collect::<Value>(),
        };
        *peer_report = serde_json::from_value(json).unwrap();
    }
}

#[test]
fn a_silent_gateway_that_is_hidden_from_the_leader() {
    fn hide_the_follower(observation: &mut Observation) {
        if let Observation::Gateways(gateways) = observation {
            gateways.remove(&GatewayId("2".into()));
        }
    }
    caught_in(Check::SilenceIsNeverZero, Observations(hide_the_follower), |cluster| {
        cluster.deploy(&App::new("a"));
        cluster.fetch(call("a"));
        cluster.partition(2, secs(200));
        cluster.add_replica();
    });
}

#[test]
fn load_that_is_left_out_of_reports() {
    caught_by(Check::SilenceIsNeverZero, || {
        Reports(|report| {
            for pool in report.pools.values_mut() {
                pool.load = Default::default();
            }
        })
    });
}

#[test]
fn a_forged_drain_acknowledgement() {
    caught_by(Check::DrainThenRemove, || Forger { field: "draining", ..Forger::default() });
}

#[test]
fn running_requests_that_are_left_out_of_reports() {
    caught_by(Check::DrainThenRemove, || {
        Reports(|report| {
            for pool in report.pools.values_mut() {
                pool.running.clear();
            }
        })
    });
}

#[test]
fn a_scale_write_without_its_precondition() {
    fn drop_the_version(action: &mut Action) {
        if let Action::Scale { version, .. } = action {
            version.clear();
        }
    }
    caught_in(Check::DrainThenRemove, Actions(drop_the_version), crate::draining::delay_the_step_to_zero);
}

#[test]
fn a_request_that_is_forwarded_after_its_client_left() {
    struct MissedDisconnects;
    impl Saboteur for MissedDisconnects {
        fn hides_departures(&self) -> bool {
            true
        }
    }
    caught_by(Check::RequestEndsOnce, || MissedDisconnects);
}

#[test]
fn a_request_that_is_sent_again() {
    struct Resends;
    impl Saboteur for Resends {
        fn resends(&self) -> bool {
            true
        }
    }
    caught_in(Check::RequestEndsOnce, Resends, |cluster| {
        cluster.deploy(&App::new("a"));
        cluster.send(0, call("a").taking(secs(5)));
        let pod = cluster.pod_ids("a-00001").remove(0);
        cluster.crash(&pod);
    });
}

#[test]
fn inflated_grants() {
    caught_by(Check::HardLimit, || {
        Updates(|update| {
            for endpoint in endpoints(update) {
                endpoint.slots = endpoint.slots.map(|slots| slots + 1);
            }
        })
    });
}

#[test]
fn grants_that_never_lapse() {
    caught_in(Check::HardLimit, Updates(|update| update.slots_until = None), |cluster| {
        let app = App::new("a").limit(1).with(keys::MIN_SCALE, 1).with(keys::MAX_SCALE, 1);
        cluster.deploy(&app.spec("timeoutSeconds", 10).with(keys::HOLD_TIMEOUT, "100s"));
        let cut_off = 1 - cluster.leader().unwrap();
        cluster.send(cut_off, call("a"));
        cluster.all_served();
        cluster.partition(cut_off, secs(60));
        for gateway in [0, 1] {
            cluster.after(secs(40), move |world| {
                world.send(gateway, call("a"));
            });
        }
    });
}

#[test]
fn a_quorum_that_is_hidden_from_a_new_leader() {
    /// Once a third gateway is listed, only its scaler can still write the Lease.
    #[derive(Default)]
    struct HiddenQuorum {
        has_third_gateway: bool,
    }
    impl Saboteur for HiddenQuorum {
        fn observation(&mut self, observation: &mut Observation) {
            match observation {
                Observation::Gateways(gateways) => self.has_third_gateway |= gateways.len() == 3,
                Observation::Quorum(quorum) if self.has_third_gateway => quorum.clear(),
                _ => {}
            }
        }
    }
    caught_in(Check::HardLimit, HiddenQuorum::default(), |cluster| {
        crate::outages::deploy_one_slot(cluster);
        let new = crate::outages::replace_cut_off_pods(cluster, secs(200));
        for (gateway, at) in [(new, 60), (0, 61)] {
            cluster.after(secs(at), move |world| {
                world.send(gateway, call("a").taking(secs(4)));
            });
        }
    });
}

#[test]
fn a_forged_route_acknowledgement() {
    caught_by(Check::ReadyMeansRoutable, || Forger { field: "routed", ..Forger::default() });
}

#[test]
fn an_update_without_its_precondition() {
    fn drop_the_version(action: &mut Action) {
        if let Action::Update(object) = action {
            object.meta_mut().resource_version = None;
        }
    }
    caught_in(Check::UsersOwnSpec, Actions(drop_the_version), |cluster| {
        cluster.deploy(&App::new("a"));
        cluster.apply(&App::new("a").image("next").0).unwrap();
        for edit in 0..400 {
            cluster.after(millis(5 * edit), move |world| {
                let note = |revision: &mut Value| {
                    revision["metadata"]["annotations"]["note"] = edit.to_string().into()
                };
                world.edit(Kind::Revision, &key("a-00001"), note).unwrap();
            });
        }
    });
}

#[test]
fn a_write_to_a_services_spec() {
    caught_by(Check::UsersOwnSpec, || {
        Actions(|action| {
            if let Action::UpdateStatus(service @ Object::Service(_)) = action {
                *action = Action::Update(service.clone());
            }
        })
    });
}

#[test]
fn a_status_that_does_not_read_back_as_it_was_written() {
    caught_by(Check::QuietOnceSettled, || {
        Observations(|observation| {
            if let Observation::Object(Object::Revision(revision)) = observation
                && let Some(status) = &mut Arc::make_mut(revision).status
                && status.desired_replicas == Some(0)
            {
                status.actual_replicas = None;
            }
        })
    });
}

#[test]
fn a_route_that_is_never_acknowledged() {
    struct NoAcknowledgements;
    impl Saboteur for NoAcknowledgements {
        fn peer_report(&mut self, peer_report: &mut PeerReport) {
            Forger { field: "routed", ..Forger::default() }.peer_report(peer_report);
        }
    }
    caught_by(Check::Recovers, || NoAcknowledgements);
}

#[test]
fn a_queue_that_is_too_short() {
    caught_by(Check::EveryRequestIsServed, || {
        Updates(|update| {
            for pool in update.pools.values_mut().flatten() {
                pool.hold.max_held = 1;
            }
        })
    });
}

#[test]
fn an_idle_slot_that_is_not_reported() {
    let hide_contention = Updates(|update| {
        for pool in update.pools.values_mut().flatten() {
            pool.contended = false;
        }
    });
    caught_in(Check::NoStrandedSlot, hide_contention, |cluster| {
        cluster.deploy(&App::new("a").limit(1).with(keys::MIN_SCALE, 2).with(keys::MAX_SCALE, 2));
        cluster.set_calm(true);
        cluster.send(0, call("a").taking(millis(1300)));
        cluster.send(1, call("a").taking(secs(10)));
        cluster.after(millis(500), |world| {
            world.send(1, call("a"));
        });
    });
}

#[test]
fn waiters_whose_age_is_misreported() {
    let exaggerate_waits = Reports(|report| {
        for pool in report.pools.values_mut() {
            pool.oldest_held = secs(10) * pool.held;
        }
    });
    caught_in(Check::NobodyStarves, exaggerate_waits, |cluster| {
        cluster.deploy(&App::new("a").limit(1).with(keys::MIN_SCALE, 1).with(keys::MAX_SCALE, 1));
        cluster.set_calm(true);
        for turn in 0..50 {
            let gateway = u32::from(turn == 10);
            cluster.after(millis(40 * turn), move |world| {
                world.send(gateway, call("a").taking(millis(100)));
            });
        }
    });
}

#[test]
fn load_that_never_ends() {
    caught_by(Check::ReachesZero, || {
        Reports(|report| {
            let pool = report.pools.entry(tidegate_proto::PoolId::new("revision/default/a-00001"));
            pool.or_default().load.arrivals += 1;
        })
    });
}

#[test]
fn events_that_never_let_time_pass() {
    fn spin(world: &mut tidegate_simulator::World) {
        world.after(Duration::ZERO, spin);
    }
    let mut cluster = TestCluster::new();
    spin(&mut cluster);
    assert_eq!(cluster.run_for(secs(1)).unwrap_err().check, Check::Livelock);
}

#[test]
fn terminating_pods_that_are_hidden_from_a_budget() {
    let hide = Observations(|observation| {
        if let Observation::Workload(_, Some(workload)) = observation {
            workload.instances.retain(|instance| instance.is_live());
        }
    });
    caught_in(Check::Budget, hide, |cluster| {
        let app = crate::rollouts::deploy_on_gpus(cluster, 1);
        cluster.apply(&app.image("next").0).unwrap();
    });
}

#[test]
fn a_capacity_group_whose_leaving_pods_are_hidden() {
    let hide = Observations(|observation| {
        if let Observation::Workload(_, Some(workload)) = observation {
            workload.instances.retain(|instance| instance.is_live());
        }
    });
    caught_in(Check::UnitsHold, hide, |cluster| {
        share(cluster, 1, &[member("a"), member("b")]);
        cluster.send(0, call("b"));
    });
}

#[test]
fn a_capacity_group_whose_max_wait_is_stretched() {
    let stretch = Observations(|observation| {
        if let Observation::Settings(settings) = observation {
            for group in Arc::make_mut(settings).capacity_groups.values_mut() {
                group.max_wait *= 3;
            }
        }
    });
    caught_in(Check::GetsItsTurn, stretch, |cluster| {
        share(cluster, 1, &[member("a"), member("b")]);
        cluster.set_calm(true);
        keep_busy(cluster, "a", 99);
        cluster.advance(secs(2));
        cluster.send(0, call("b"));
    });
}

#[test]
fn a_capacity_group_whose_holder_seems_idle() {
    let hide = Reports(|report| {
        for pool in report.pools.values_mut() {
            pool.running.clear();
        }
    });
    caught_in(Check::StaysItsTurn, hide, |cluster| {
        share(cluster, 1, &[member("a"), member("b")]);
        cluster.set_calm(true);
        cluster.send(0, call("a").taking(secs(20)));
        cluster.advance(secs(2));
        cluster.send(0, call("b"));
    });
}

#[test]
fn a_share_that_is_lost_from_a_split() {
    caught_by(Check::Weights, || {
        Actions(|action| {
            if let Action::UpdateStatus(Object::Route(route)) = action {
                let traffic = Arc::make_mut(route).status.iter_mut().flat_map(|status| &mut status.traffic);
                for target in traffic {
                    target.percent = target.percent.map(|percent| percent - 1);
                }
            }
        })
    });
}

#[test]
fn a_rollout_whose_new_pods_are_hidden() {
    caught_by(Check::RolloutEnds, || {
        Observations(|observation| {
            if let Observation::Workload(key, Some(workload)) = observation
                && key.name == "a-00002"
            {
                workload.instances.clear();
            }
        })
    });
}

fn dozing_app() -> App {
    App::new("a").with(keys::WINDOW, "6s").with(keys::SLEEP, "doze")
}

#[test]
fn a_busy_answer_that_is_taken_for_idle() {
    fn says_idle(observation: &mut Observation) {
        if let Observation::Busy(_, answer) = observation {
            *answer = BusyAnswer::Idle;
        }
    }
    fn start_job(cluster: &mut TestCluster, app: App) {
        cluster.deploy(&app.with(keys::BUSY_PATH, "/busy"));
        cluster.fetch(call("a").with_job(secs(500)));
    }
    caught_in(Check::BusyIsKept, Observations(says_idle), |cluster| start_job(cluster, dozing_app()));
    caught_in(Check::BusyIsKept, Observations(says_idle), |cluster| {
        start_job(cluster, App::new("a").with(keys::WINDOW, "6s"));
    });
}

#[test]
fn memory_that_is_reported_as_freed_although_it_is_not() {
    fn understates(observation: &mut Observation) {
        let Observation::Paging(pods) = observation else { return };
        for paging in pods.values_mut() {
            if let Paging::PagedOut { resident, .. } = paging {
                *resident = 1;
            }
        }
    }
    caught_in(Check::NoOvercommit, Observations(understates), |cluster| cluster.deploy(&dozing_app()));
}

#[test]
fn a_request_to_a_dozing_pod_that_goes_unreported() {
    caught_in(Check::RequestWakes, Reports(|report| report.pools.clear()), |cluster| {
        cluster.deploy(&dozing_app());
        cluster.advance(secs(20));
        cluster.set_calm(true);
        cluster.send(0, call("a"));
    });
}

#[test]
fn a_dependency_that_is_hidden_from_the_engine() {
    fn hides_it(observation: &mut Observation) {
        if let Observation::Object(object) = observation
            && let Some(annotations) = &mut object.meta_mut().annotations
        {
            annotations.remove(keys::WAKE_AFTER);
        }
    }
    caught_in(Check::StartsAfterDependencies, Observations(hides_it), |cluster| {
        cluster.deploy_asleep(&App::new("db"));
        cluster.apply(&App::new("a").annotation(keys::WAKE_AFTER, "db").0).unwrap();
    });
}
