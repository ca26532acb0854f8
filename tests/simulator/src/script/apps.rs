//! The Services of a random run, and what their users do to them.

use serde_json::{Value, json};
use tidegate_api::{Key, Kind, Settings, keys};

use super::{groups, traffic};
use crate::checks::rollouts;
use crate::{App, Image, World, secs};

const BAD: &str = "bad";
const BROKEN: &str = "broken";
const POLICIES: [(&str, [&str; 2]); 4] = [
    (keys::ROLLOUT_SURGE, ["0", "1"]),
    (keys::ROLLOUT_DURATION, ["3s", "8s"]),
    (keys::SKIP_MIN_SCALE, ["Enabled"; 2]),
    (keys::ROLLBACK_ERROR_RATE, ["5%"; 2]),
];

#[derive(Clone, Copy)]
pub(super) struct Apps {
    names: &'static [&'static str],
    /// Whether they doze, have busy checks and wait for one another. Other runs draw no random number for these, so
    /// that their seeds keep their histories.
    pub varies_sleep: bool,
    /// Whether they are the members of a capacity group.
    pub shares_units: bool,
}

impl Apps {
    /// Starts Tidegate, and applies the first Services.
    pub fn install(world: &mut World, varies_sleep: bool, shares_units: bool) -> Self {
        let mut settings = Settings::default();
        settings.network.domain = "test".into();
        settings.autoscaler.stable_window = secs(6);
        if world.rng.chance(25) {
            settings.gc.min_non_active = 0;
            settings.gc.max_non_active = Some(0);
        }
        if shares_units {
            settings = groups::configure(world, settings);
        }
        world.configure(settings);
        for _ in 0..world.rng.one_of([1, 2, 2, 2, 3]) {
            world.add_replica();
        }
        let has_two = world.rng.chance(if varies_sleep { 40 } else { 15 });
        let names: &[&str] = if has_two { &["a", "b"] } else { &["a"] };
        let apps =
            Self { names: if shares_units { groups::NAMES } else { names }, varies_sleep, shares_units };
        world.set_image(BAD, Image::Erring);
        world.set_image(BROKEN, Image::Crashing);
        for name in apps.names {
            let mut app = apps.random(world, name);
            if varies_sleep && has_two && *name == "a" {
                app = app.annotation(keys::WAKE_AFTER, "b");
            }
            if shares_units {
                app = groups::join(world, name, app);
            }
            for (key, values) in POLICIES {
                if world.rng.chance(35) {
                    app = app.annotation(key, world.rng.one_of(values));
                }
            }
            world.apply(&app.0).expect("the script's Services are valid");
        }
        apps
    }

    fn random(self, world: &mut World, name: &str) -> App {
        let mut app = random_app(world, name);
        if self.shares_units {
            return groups::adapt(world, name, app);
        }
        if !self.varies_sleep {
            return app;
        }
        let rng = &mut world.rng;
        if app.0["spec"]["template"]["metadata"]["annotations"][keys::RESERVE].is_null() && rng.chance(75) {
            app = app.with(keys::SLEEP, "doze");
        }
        for (key, values, percent) in [
            (keys::DOZE_FOR, ["4s", "15s"], 30),
            (keys::IDLE_TIMEOUT, ["4s", "12s"], 30),
            (keys::BUSY_PATH, ["/busy"; 2], 70),
        ] {
            if rng.chance(percent) {
                app = app.with(key, rng.one_of(values));
            }
        }
        app
    }

    pub fn pick(self, world: &mut World) -> &'static str {
        world.rng.pick(self.names).unwrap_or_default()
    }

    /// Makes one random edit, such as a deploy, a change of traffic or a stop.
    pub fn edit(self, world: &mut World) {
        let name = self.pick(world);
        let key = Key::new("default", name);
        let revisions = world.list(Kind::Revision);
        let revisions =
            Vec::from_iter(revisions.into_iter().filter(|revision| revision.name.starts_with(name)));
        let Some(revision) = world.rng.pick(&revisions) else { return };
        let edited = match world.rng.range(1..=10) {
            1..=4 => {
                let image = world.rng.one_of([name, name, name, BAD, BROKEN]);
                if image == BAD {
                    traffic::steady(world, name);
                }
                let template = self.random(world, name).image(image).0["spec"]["template"].take();
                world.edit(Kind::Service, &key, |service| service["spec"]["template"] = template)
            }
            5..=6 => {
                let share = world.rng.one_of([0, 50, 100]);
                let traffic = json!([
                    {"revisionName": revision.name, "percent": share, "tag": "pinned"},
                    {"latestRevision": true, "percent": 100 - share},
                ]);
                world.edit(Kind::Service, &key, |service| service["spec"]["traffic"] = traffic)
            }
            7..=8 => {
                let stopped = world.rng.chance(70).to_string();
                world.edit(Kind::Service, &key, |service| annotate(service, keys::STOPPED, stopped))
            }
            // A pin could keep the other members out for good.
            _ if self.shares_units => return,
            _ => {
                let min = world.rng.range(0..=2).to_string();
                world.edit(Kind::Revision, &revision, |revision| annotate(revision, keys::MIN_SCALE, min))
            }
        };
        // The webhook may refuse an edit, such as a minimum above the maximum.
        drop(edited);
    }

    /// Whether no rollout is under way.
    pub fn have_rolled_out(world: &World) -> bool {
        world.list(Kind::Service).iter().all(|key| rollouts(&world.cluster.objects, key)["rollout"].is_null())
    }

    /// Deploys again wherever the latest Revision was rolled back.
    pub fn retry(self, world: &mut World) {
        for key in world.list(Kind::Service) {
            if rollouts(&world.cluster.objects, &key)["rejected"].is_array() {
                let mut app = random_app(world, &key.name);
                if self.shares_units {
                    app = groups::adapt(world, &key.name, app);
                }
                let template = app.0["spec"]["template"].take();
                let retried = world.edit(Kind::Service, &key, |service| {
                    service["spec"]["template"] = template;
                    annotate(&mut service["spec"]["template"], "retry", "true".into());
                });
                retried.expect("the script's Services are valid");
            }
        }
    }

    /// Undoes whatever would keep a Service from being Ready for good.
    pub fn repair(self, world: &mut World) {
        world.set_pod_capacity(None);
        world.set_room_to_grow(true);
        world.set_image(BROKEN, Image::Sound);
        for name in self.names {
            world.set_image(name, Image::Sound);
            let revisions = world.list(Kind::Revision);
            let collects = world.settings.gc.max_non_active == Some(0);
            let repaired = world.edit(Kind::Service, &Key::new("default", *name), |service| {
                annotate(service, keys::STOPPED, "false".into());
                let pinned = service["spec"]["traffic"][0]["revisionName"].as_str();
                if pinned.is_some_and(|pinned| {
                    collects || revisions.iter().all(|revision| revision.name != pinned)
                }) {
                    service["spec"]["traffic"] = json!([]);
                }
            });
            repaired.expect("the script's Services are valid");
        }
    }
}

pub(super) fn host(name: &str) -> String {
    format!("{name}.default.test")
}

fn random_app(world: &mut World, name: &str) -> App {
    let rng = &mut world.rng;
    let max = rng.one_of([1, 2, 2, 3, 4]);
    let app = App::new(name)
        .limit(rng.one_of([0, 1, 1, 1, 2, 3]))
        .spec("timeoutSeconds", rng.one_of([10, 60]))
        .with(keys::HOLD_TIMEOUT, "60s")
        .with(keys::TARGET, 2)
        .with(keys::MIN_SCALE, rng.one_of([0, 0, 0, 0, 1, 2]).min(max))
        .with(keys::MAX_SCALE, max)
        .with(keys::INITIAL_SCALE, rng.one_of([0, 1, 1, 1, 2]).min(max));
    let app = if rng.chance(25) { app.with(keys::RESERVE, "enable") } else { app };
    if rng.chance(15) { app.with(keys::DRAIN_TIMEOUT, "3s") } else { app }
}

fn annotate(object: &mut Value, key: &str, value: String) {
    object["metadata"]["annotations"][key] = value.into();
}
