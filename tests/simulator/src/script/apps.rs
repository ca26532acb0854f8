//! The Services of a random run, and what their users do to them.

use serde_json::{Value, json};
use tidegate_api::{Key, Kind, Settings, keys};

use crate::{App, Image, World, secs};

#[derive(Clone, Copy)]
pub(super) struct Apps(&'static [&'static str]);

impl Apps {
    /// Starts Tidegate, and applies the first Services.
    pub fn install(world: &mut World) -> Self {
        let mut settings = Settings::default();
        settings.network.domain = "test".into();
        settings.autoscaler.stable_window = secs(6);
        if world.dice.percent(25) {
            (settings.gc.min_non_active, settings.gc.max_non_active) = (0, Some(0));
        }
        world.configure(settings);
        for _ in 0..world.dice.one_of([1, 2, 2, 2, 3]) {
            world.add_replica();
        }
        let apps = Self(if world.dice.percent(15) { &["a", "b"] } else { &["a"] });
        for name in apps.0 {
            let app = draw(world, name);
            world.apply(&app.0).expect("the script's Services are valid");
        }
        apps
    }

    pub fn pick(self, world: &mut World) -> &'static str {
        world.dice.pick(self.0).unwrap_or_default()
    }

    /// One thing that a user might do.
    pub fn edit(self, world: &mut World) {
        let name = self.pick(world);
        let key = Key::new("default", name);
        let revisions = world.list(Kind::Revision);
        let revisions = Vec::from_iter(revisions.into_iter().filter(|it| it.name.starts_with(name)));
        let Some(revision) = world.dice.pick(&revisions) else { return };
        let edited = match world.dice.roll(1..=10) {
            1..=4 => {
                let template = draw(world, name).0["spec"]["template"].take();
                world.edit(Kind::Service, &key, |it| it["spec"]["template"] = template)
            }
            5..=6 => {
                let share = world.dice.one_of([0, 50, 100]);
                let traffic = json!([
                    {"revisionName": revision.name, "percent": share, "tag": "pinned"},
                    {"latestRevision": true, "percent": 100 - share},
                ]);
                world.edit(Kind::Service, &key, |it| it["spec"]["traffic"] = traffic)
            }
            7..=8 => {
                let stopped = world.dice.percent(70).to_string();
                world.edit(Kind::Service, &key, |it| annotate(it, keys::STOPPED, stopped))
            }
            _ => {
                let min = world.dice.roll(0..=2).to_string();
                world.edit(Kind::Revision, &revision, |it| annotate(it, keys::MIN_SCALE, min))
            }
        };
        // The webhook may refuse an edit, such as a minimum above the maximum.
        drop(edited);
    }

    /// Undoes whatever would keep a Service from being Ready for good.
    pub fn mend(self, world: &mut World) {
        world.set_room(None);
        for name in self.0 {
            world.set_image(name, Image::Sound);
            let revisions = world.list(Kind::Revision);
            let collects = world.settings.gc.max_non_active == Some(0);
            let mended = world.edit(Kind::Service, &Key::new("default", *name), |service| {
                annotate(service, keys::STOPPED, "false".into());
                let pinned = service["spec"]["traffic"][0]["revisionName"].as_str();
                if pinned.is_some_and(|pinned| collects || revisions.iter().all(|it| it.name != pinned)) {
                    service["spec"]["traffic"] = json!([]);
                }
            });
            mended.expect("the script's Services are valid");
        }
    }
}

pub(super) fn host(name: &str) -> String {
    format!("{name}.default.test")
}

fn draw(world: &mut World, name: &str) -> App {
    let dice = &mut world.dice;
    let max = dice.one_of([1, 2, 2, 3, 4]);
    let app = App::new(name)
        .limit(dice.one_of([0, 1, 1, 1, 2, 3]))
        .spec("timeoutSeconds", dice.one_of([10, 60]))
        .with(keys::HOLD_TIMEOUT, "60s")
        .with(keys::TARGET, 2)
        .with(keys::MIN_SCALE, dice.one_of([0, 0, 0, 0, 1, 2]).min(max))
        .with(keys::MAX_SCALE, max)
        .with(keys::INITIAL_SCALE, dice.one_of([0, 1, 1, 1, 2]).min(max));
    if dice.percent(15) { app.with(keys::DRAIN_TIMEOUT, "3s") } else { app }
}

fn annotate(object: &mut Value, key: &str, value: String) {
    object["metadata"]["annotations"][key] = value.into();
}
