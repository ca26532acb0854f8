//! The clients of a random run.

use std::time::Duration;

use super::apps::{Apps, host};
use crate::{Call, World, millis, secs};

/// Bursts of short and long requests, some of whose clients leave.
pub(super) fn stormy(world: &mut World, apps: &Apps, lasts: Duration) {
    for _ in 0..world.dice.roll(1..=5) {
        let begins = world.dice.time(&(Duration::ZERO..=lasts));
        let spread = world.dice.one_of([millis(10), secs(1), secs(8)]);
        let longest = world.dice.one_of([millis(200), secs(3), secs(15), secs(45)]);
        let host = host(apps.pick(world));
        for _ in 0..world.dice.roll(1..=5) {
            let call = Call {
                patience: world.dice.percent(15).then(|| world.dice.time(&(millis(1)..=secs(2)))),
                ..Call::to(&host).taking(world.dice.time(&(millis(20)..=longest)))
            };
            let delay = begins + world.dice.time(&(Duration::ZERO..=spread));
            send_later(world, delay.min(lasts), call, None);
        }
    }
}

/// Enough short requests to judge a new Revision by.
pub(super) fn steady(world: &mut World, name: &str) {
    for turn in 0..25 {
        send_later(world, millis(400 * turn), Call::to(host(name)), None);
    }
}

/// One burst, spread over the gateways or mostly at one. Returns when its last request is sent.
pub(super) fn calm(world: &mut World, apps: &Apps) -> Duration {
    let lasts = world.dice.one_of([millis(10), secs(1), secs(2)]);
    let host = host(apps.pick(world));
    let favourite = world.dice.pick(&world.ready_gateways());
    let loyalty = world.dice.one_of([0, 90, 100]);
    for _ in 0..world.dice.one_of([2, 4, 6, 20]) {
        let call = Call::to(&host).taking(world.dice.time(&(millis(30)..=millis(400))));
        let delay = world.dice.time(&(Duration::ZERO..=lasts));
        let gateway = favourite.filter(|_| world.dice.percent(loyalty));
        send_later(world, delay, call, gateway);
    }
    lasts
}

fn send_later(world: &mut World, delay: Duration, call: Call, gateway: Option<crate::Replica>) {
    world.after(delay, move |world| {
        if let Some(gateway) = gateway.or_else(|| world.dice.pick(&world.ready_gateways())) {
            world.send(gateway, call);
        }
    });
}
