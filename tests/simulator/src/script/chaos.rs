//! The chaos phase of a random run: its faults and its delays.

use std::time::Duration;

use super::apps::Apps;
use super::traffic;
use crate::{Image, Replica, Timing, World, millis, secs};

const MAX_REPLICAS: usize = 3;

/// Schedules a chaos phase, and returns how long it lasts. Its faults have healed by then.
pub(super) fn schedule(world: &mut World, apps: &Apps) -> Duration {
    // An app needs time to doze, and then to be woken again. A turn in a capacity group takes time too.
    let lasts = secs(
        world.rng.one_of([10, 20, 20, 30, 60]) + if apps.varies_sleep || apps.shares_units { 30 } else { 0 },
    );
    if apps.varies_sleep && world.rng.chance(30) {
        world.set_room_to_grow(false);
    }
    world.timing = random_timing(world);
    traffic::during_chaos(world, apps, lasts);
    let apps = *apps;
    for _ in 0..world.rng.range(0..=4) {
        let at = world.rng.duration(&(secs(1)..=lasts));
        world.through_api(at, move |world| apps.edit(world));
    }
    let mut at = Duration::ZERO;
    for _ in 0..world.rng.range(0..=5) {
        // Faults come in clusters, because most bugs need two at once.
        at = match world.rng.chance(40) {
            true => (at + world.rng.duration(&(Duration::ZERO..=secs(2)))).min(lasts),
            false => world.rng.duration(&(Duration::ZERO..=lasts)),
        };
        let longest = world.rng.one_of([secs(2), secs(10), lasts, lasts]);
        let heals_in = world.rng.duration(&(longest / 10..=longest)).min(lasts - at);
        world.after(at, move |world| inject_fault(world, apps, heals_in));
    }
    lasts + millis(1)
}

pub(super) fn random_timing(world: &mut World) -> Timing {
    let rng = &mut world.rng;
    let mut up_to = |choices: [u64; 3]| millis(1)..=millis(rng.one_of(choices));
    Timing {
        link: up_to([3, 30, 300]),
        api: up_to([5, 50, 300]),
        watch: up_to([10, 200, 2000]),
        controllers: up_to([30, 300, 2000]),
        app_start: up_to([300, 1000, 4000]),
        kubelet: up_to([300, 1000, 3000]),
        conflicts: rng.one_of([0, 0, 10]),
        lost_replies: rng.one_of([0, 0, 10]),
    }
}

fn inject_fault(world: &mut World, apps: Apps, lasts: Duration) {
    let staying = (0..world.cluster.replicas_created).filter(|replica| {
        !world.network.retired.contains(replica) && !world.network.dead_nodes.contains(replica)
    });
    let staying: Vec<Replica> = staying.collect();
    let leader = world.leader().filter(|replica| staying.contains(replica) && world.rng.chance(30));
    let Some(replica) = leader.or_else(|| world.rng.pick(&staying)) else { return };
    let pod = world.rng.pick(&Vec::from_iter(world.cluster.pods.keys().cloned()));
    let soon = world.rng.duration(&(Duration::ZERO..=lasts.min(secs(3))));
    match (world.rng.range(1..=17), pod) {
        (1, _) => world.api_outage(lasts),
        (2, _) => world.cut_from_api(replica, lasts),
        (3 | 4, _) => world.partition(replica, lasts),
        (5, _) => world.isolate(replica, soon, lasts),
        (6, _) => world.pause_scaler(replica, lasts),
        (7, _) => world.restart_scaler(replica, soon),
        (8, _) => world.restart_gateway(replica, soon),
        (9, _) => {
            world.restart_gateway(replica, soon);
            world.restart_scaler(replica, soon);
        }
        (10, _) => {
            world.kill_node(replica, soon, lasts);
            world.add_replica();
        }
        (11, _) => {
            world.add_replica();
            world.after(soon, move |world| world.retire(replica));
        }
        (12, _) if staying.len() == MAX_REPLICAS => world.retire(replica),
        (12, _) => {
            world.add_replica();
        }
        (13, _) => {
            let (name, image) = (apps.pick(world), world.rng.one_of([Image::Crashing, Image::Missing]));
            world.set_image(name, image);
            world.after(lasts, move |world| world.set_image(name, Image::Sound));
        }
        (14, _) => {
            let room = world.rng.range(0..=2);
            world.set_pod_capacity(Some(room as usize));
            world.after(lasts, |world| world.set_pod_capacity(None));
        }
        (15, Some(pod)) => world.crash(&pod),
        (_, Some(pod)) => world.through_api(Duration::ZERO, move |world| world.evict(&pod)),
        (_, None) => {}
    }
}
