//! A random run in which the API server is away, for all of Tidegate's pods or for some, for minutes.

use std::time::Duration;

use tidegate_api::keys;

use super::chaos::random_timing;
use super::{RECOVERY_TIME, all_ended, expect, has_leader};
use crate::world::trace;
use crate::{App, Call, Check, Replica, Timing, Violation, World, millis, secs};

const HOST: &str = "a.default.localhost";
/// Long enough for grants to lapse, and for slots to be reclaimed, several times over.
const FAULTS_LAST: Duration = secs(150);
/// The longest request. It is shorter than `timeoutSeconds`, and than the time from a grant's expiry until its
/// gateway is presumed dead. The limit must therefore hold even at such a gateway.
const MAX_REQUEST_TIME: Duration = secs(4);

pub(super) fn play(world: &mut World) -> Result<(), Violation> {
    for _ in 0..world.rng.range(1..=3) {
        world.add_replica();
    }
    let pods = world.rng.range(1..=2);
    let app = App::new("a").limit(world.rng.range(1..=2)).spec("timeoutSeconds", 5);
    let app = app.with(keys::MIN_SCALE, pods).with(keys::MAX_SCALE, pods);
    if let Err(refusal) = world.apply(&app.0) {
        world.violate(Check::Recovers, format!("the app is refused: {refusal:?}"));
    }
    world.run_for(secs(15))?;

    world.timing = random_timing(world);
    begin_outage(world);
    for _ in 0..world.rng.range(0..=4) {
        let at = world.rng.duration(&(Duration::ZERO..=FAULTS_LAST));
        let lasts = world.rng.duration(&(secs(1)..=secs(60))).min(FAULTS_LAST - at);
        world.after(at, move |world| inject_fault(world, lasts));
    }
    let end = world.now + FAULTS_LAST;
    while world.now < end {
        // Unready gateways get requests too, because a load balancer may not have noticed yet.
        let serving = world.gateways.iter().filter(|(_, gateway)| gateway.has_table);
        let serving = Vec::from_iter(serving.map(|(replica, _)| *replica));
        if let Some(gateway) = world.rng.pick(&serving) {
            let takes = world.rng.duration(&(millis(20)..=MAX_REQUEST_TIME));
            world.send(gateway, Call::to(HOST).taking(takes));
        }
        let excused = world.stats().unseen_gateways;
        world.run_for(millis(700))?;
        let are_all_listed = world.gateways.keys().all(|replica| world.cluster.members.contains_key(replica));
        if world.stats().unseen_gateways > excused && are_all_listed {
            world.violate(Check::HardLimit, "a gateway that was presumed dead still used a slot".into());
        }
    }

    trace!(world, "script: the outage is over");
    world.timing = Timing::calm();
    world.run_for(RECOVERY_TIME)?;
    expect(world, Check::EveryRequestIsServed, "a request of the outage never ends", all_ended)?;
    expect(world, Check::Recovers, "no scaler that is here to stay leads", has_leader)?;
    world.run_for(secs(1))?;
    world.set_calm(true);
    for gateway in world.ready_gateways() {
        world.send(gateway, Call::to(HOST));
    }
    expect(world, Check::EveryRequestIsServed, "a request never ends", all_ended)
}

fn begin_outage(world: &mut World) {
    let lasts = world.rng.duration(&(secs(30)..=FAULTS_LAST));
    if world.rng.chance(30) {
        return world.api_outage(lasts);
    }
    for replica in 0..world.cluster.replicas_created {
        let lasts = if world.rng.chance(70) { lasts } else { world.rng.duration(&(Duration::ZERO..=lasts)) };
        let noticed = world.rng.duration(&(secs(1)..=secs(60)));
        world.cut_node_from_api(replica, noticed, lasts);
    }
    if world.rng.chance(60) {
        let at = world.rng.duration(&(Duration::ZERO..=secs(40)));
        let apart_for = world.rng.one_of([Duration::ZERO, secs(20)]);
        world.after(at, move |world| {
            let new = world.add_replica();
            world.partition(new, apart_for);
        });
    }
}

fn inject_fault(world: &mut World, lasts: Duration) {
    let present = (0..world.cluster.replicas_created).filter(|replica| !world.is_gone(*replica));
    let present: Vec<Replica> = present.collect();
    let Some(replica) = world.rng.pick(&present) else { return };
    let soon = world.rng.duration(&(Duration::ZERO..=lasts.min(secs(3))));
    match world.rng.range(1..=10) {
        1 => world.api_outage(lasts),
        2 => world.cut_from_api(replica, lasts),
        3 | 4 => world.partition(replica, lasts),
        5 => world.pause_scaler(replica, lasts),
        6 => world.restart_scaler(replica, soon),
        7 => world.restart_gateway(replica, soon),
        8 => {
            world.kill_node(replica, soon, lasts);
            world.add_replica();
        }
        9 => {
            world.add_replica();
            world.after(soon, move |world| world.retire(replica));
        }
        _ => {
            world.add_replica();
        }
    }
}
