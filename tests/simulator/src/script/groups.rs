//! What a random run has in addition when its apps share a capacity group.

use std::time::Duration;

use serde_json::json;
use tidegate_api::{Settings, keys};

use super::traffic::send_later;
use crate::{App, Call, World, millis, secs};

pub(super) const NAMES: &[&str] = &["a", "b", "c"];
const CONTENTION_LASTS: Duration = secs(90);

pub(super) fn configure(world: &mut World, settings: Settings) -> Settings {
    let rng = &mut world.rng;
    let group = json!({
        "units": rng.one_of([1, 1, 2, 3]),
        "min-stay": rng.one_of(["0s", "3s", "6s"]),
        "max-wait": rng.one_of(["0s", "4s", "8s"]),
        "namespaces": ["default"],
    });
    let document = [("capacity-groups".into(), json!({"gpu": group}))].into_iter().collect();
    settings.with_document(&document).expect("the script's settings are valid")
}

pub(super) fn join(world: &mut World, name: &str, app: App) -> App {
    let has_room = name == "c" && world.settings.capacity_groups["gpu"].units > 1;
    let units = if has_room && world.rng.chance(40) { "2" } else { "1" };
    app.annotation(keys::CAPACITY_GROUP, "gpu").annotation(keys::CAPACITY_UNITS, units)
}

/// Changes a random template so that no pin can keep another member out for good, which would be no fault.
pub(super) fn adapt(world: &mut World, name: &str, app: App) -> App {
    let is_pinned = name == "a" && world.settings.capacity_groups["gpu"].units == 3 && world.rng.chance(30);
    let rng = &mut world.rng;
    let app = app
        .with(keys::MIN_SCALE, u32::from(is_pinned))
        .with(keys::INITIAL_SCALE, rng.one_of([0, 1]))
        .with(keys::RESERVE, "disable")
        .with(keys::HOLD_TIMEOUT, "120s");
    let app = if rng.chance(25) { app.with(keys::BUSY_PATH, "/busy") } else { app };
    if rng.chance(15) { app.with(keys::SLEEP, "doze").with(keys::DOZE_FOR, "4s") } else { app }
}

/// Requests to every member, some steady and some rare. Returns when the last is sent.
pub(super) fn contend(world: &mut World) -> Duration {
    for name in NAMES {
        let interval = world.rng.one_of([millis(2500), millis(2500), secs(7), secs(40)]);
        let longest = world.rng.one_of([millis(50), millis(300)]);
        let mut at = world.rng.duration(&(Duration::ZERO..=interval));
        while at < CONTENTION_LASTS {
            let call =
                Call::to(format!("{name}.default.test")).taking(world.rng.duration(&(millis(20)..=longest)));
            send_later(world, at, call, None);
            at += world.rng.duration(&(Duration::ZERO..=interval));
        }
    }
    CONTENTION_LASTS
}
