//! A random run in three phases: *chaos*, with traffic, edits and faults; *calm* traffic once every fault has healed;
//! and rest.

mod apps;
mod chaos;
mod groups;
mod outage;
mod traffic;

use std::time::Duration;

use tidegate_api::{ConditionStatus, Key, Kind, Object, Scaling, Settings, SleepPolicy, dependencies, keys};

use self::apps::Apps;
use crate::cluster::revision_of;
use crate::world::trace;
use crate::{Check, Pod, Saboteur, Stats, Timing, Violation, World, secs};

/// Long enough for a Lease to expire, and for its next holder to get a report from every gateway.
const RECOVERY_TIME: Duration = secs(16);
/// How long to wait for an expected state. It covers the longest back-off that failed starts can reach in a run.
const EXPECT_TIMEOUT: Duration = secs(200);
/// How long a settled cluster must go without writes. It is longer than any retry or window in a run.
const QUIET_FOR: Duration = secs(7);

/// Covers the longest job, and then an idle timeout and a doze for an app and for its dependency in turn.
const SLEEP_SETTLES_IN: Duration = secs(120);

/// A random run.
pub struct Run {
    world: World,
    varies_sleep: bool,
    shares_units: bool,
}

impl Run {
    /// The run that this seed stands for.
    pub fn new(seed: u64) -> Self {
        Self { world: World::new(seed, Settings::default()), varies_sleep: false, shares_units: false }
    }

    /// The command that prints a seed's whole history.
    pub fn replay_command(seed: u64) -> String {
        format!("cargo run -p tidegate-simulator --example simulate -- {seed}")
    }

    /// The same for [`Self::play_outage`].
    pub fn outage_replay_command(seed: u64) -> String {
        format!("cargo run -p tidegate-simulator --example simulate -- --outage {seed}")
    }

    /// The same for [`Self::with_sleep_policies`].
    pub fn sleep_replay_command(seed: u64) -> String {
        format!("cargo run -p tidegate-simulator --example simulate -- --sleep {seed}")
    }

    /// A run whose apps also doze, have idle timeouts and background jobs, and wait for one another.
    pub fn with_sleep_policies(self) -> Self {
        Self { varies_sleep: true, ..self }
    }

    /// The same for [`Self::in_capacity_group`].
    pub fn group_replay_command(seed: u64) -> String {
        format!("cargo run -p tidegate-simulator --example simulate -- --group {seed}")
    }

    /// A run whose apps take turns at the units of a capacity group.
    pub fn in_capacity_group(self) -> Self {
        Self { shares_units: true, ..self }
    }

    /// The same run, printing all that happens.
    pub fn traced(mut self) -> Self {
        self.world.tracing = true;
        self
    }

    /// The same run, with a safeguard disabled.
    pub fn sabotaged(mut self, saboteur: impl Saboteur + 'static) -> Self {
        self.world.sabotage(Box::new(saboteur));
        self
    }

    /// Plays a long outage of the API server with other faults in it, in place of the chaos phase.
    pub fn play_outage(mut self) -> Result<Stats, Violation> {
        outage::play(&mut self.world).map(|()| self.world.stats())
    }

    /// Plays the run to its end, or to the first violation.
    pub fn play(mut self) -> Result<Stats, Violation> {
        let world = &mut self.world;
        let apps = Apps::install(world, self.varies_sleep, self.shares_units);
        let chaos_lasts = chaos::schedule(world, &apps);
        world.run_for(chaos_lasts)?;

        trace!(world, "script: the chaos phase is over");
        world.timing = Timing::calm();
        apps.repair(world);
        world.run_for(RECOVERY_TIME)?;
        expect(world, Check::EveryRequestIsServed, "a request of the chaos phase never ends", all_ended)?;
        expect(world, Check::RolloutEnds, "a rollout of the chaos phase never ends", Apps::have_rolled_out)?;
        apps.retry(world);
        expect(world, Check::Recovers, "a Service or one of its Revisions is not Ready", all_ready)?;
        expect(world, Check::RolloutEnds, "a rollout never ends", Apps::have_rolled_out)?;

        expect(world, Check::Recovers, "no scaler that is here to stay leads", has_leader)?;

        if self.shares_units {
            // Until the jobs of the chaos phase have ended, a busy check may keep others waiting.
            world.run_for(SLEEP_SETTLES_IN)?;
        }
        world.run_for(secs(1))?;
        trace!(world, "script: all is calm");
        world.set_calm(true);
        let traffic_lasts =
            if self.shares_units { groups::contend(world) } else { traffic::calm(world, &apps) };
        world.run_for(traffic_lasts)?;
        expect(world, Check::EveryRequestIsServed, "a request never ends", all_ended)?;
        world.run_for(if self.varies_sleep || self.shares_units { SLEEP_SETTLES_IN } else { QUIET_FOR })?;
        expect(world, Check::ReachesZero, "a Revision stays above or below its minimum", all_at_rest)?;

        world.run_for(secs(2))?;
        let writes = world.stats().writes;
        if world.run_until(QUIET_FOR, |world| world.stats().writes > writes)? {
            world.violate(Check::QuietOnceSettled, "a scaler writes although nothing has changed".into());
        }
        world.result()?;
        Ok(world.stats())
    }
}

fn expect(
    world: &mut World,
    check: Check,
    otherwise: &str,
    done: fn(&World) -> bool,
) -> Result<(), Violation> {
    let deadline = world.now + EXPECT_TIMEOUT;
    while !done(world) && world.now < deadline {
        world.run_for(secs(1))?;
    }
    if !done(world) {
        world.violate(check, otherwise.into());
    }
    world.result()
}

fn all_ended(world: &World) -> bool {
    world.requests.iter().all(|request| request.outcome.is_some())
}

fn has_leader(world: &World) -> bool {
    world.leader().is_some() && world.scalers.keys().all(|replica| !world.network.retired.contains(replica))
}

fn all_ready(world: &World) -> bool {
    world.cluster.objects.values().all(|object| {
        let status = match object {
            Object::Service(service) => service.status.as_ref().map(|status| &status.common),
            Object::Revision(revision) if is_routed(object) => {
                revision.status.as_ref().map(|status| &status.common)
            }
            _ => return true,
        };
        let current = status.filter(|status| status.observed_generation == object.meta().generation);
        current
            .and_then(|status| status.condition("Ready"))
            .is_some_and(|ready| ready.status == ConditionStatus::True)
    })
}

fn all_at_rest(world: &World) -> bool {
    let minimum = |key: &Key| {
        let revision = world.stored(Kind::Revision, key).filter(|revision| is_routed(revision))?;
        Some(Scaling::resolve(revision.meta().annotations.as_ref()?, 0, &world.settings).min)
    };
    let has_share = |key: &Key| {
        world.cluster.objects.values().any(|object| {
            let Object::Route(route) = object else { return false };
            let mut served = route.status.iter().flat_map(|status| &status.traffic);
            served.any(|target| target.revision_name.as_ref() == Some(&key.name) && target.percent > Some(0))
        })
    };
    // What an app that runs asks of its dependency is left to the scenarios.
    let has_running_dependent = |revision: &Key| {
        let mut running = world.cluster.deployments.iter().filter(|(_, deployment)| deployment.replicas > 0);
        running.any(|(key, _)| {
            let dependent = service_name(world, key)
                .and_then(|name| world.stored(Kind::Service, &Key::new("default", name)));
            (dependent.zip(service_name(world, revision)))
                .is_some_and(|(dependent, name)| dependencies::all(dependent.meta()).contains(name))
        })
    };
    let dozes_for_ever = |key: &Key| {
        let policy =
            world.stored(Kind::Revision, key).map(|revision| SleepPolicy::from_meta(revision.meta()));
        policy.is_some_and(|policy| policy.dozes && policy.doze_for.is_none())
    };
    world.cluster.deployments.iter().all(|(key, deployment)| {
        let (pods, revision) = (world.pods(key), revision_of(key));
        let min = minimum(&revision).unwrap_or(0);
        let expected = if *key == revision { min } else { (min == 0 && has_share(&revision)).into() };
        let is_dozing = |pod: &&Pod| pod.record.doze.is_some();
        let has_count = match pods[..] {
            [last] if expected == 0 && is_dozing(&last) => dozes_for_ever(key) && is_paged_out(last),
            _ => deployment.replicas == expected && !pods.iter().any(is_dozing),
        };
        (has_count
            || has_running_dependent(&revision)
                && pods.iter().all(|pod| !is_dozing(pod) || is_paged_out(pod)))
            && pods.len() == deployment.replicas as usize
            && pods.iter().all(|pod| pod.record.ready && pod.record.mark.is_none())
    })
}

fn is_paged_out(pod: &Pod) -> bool {
    pod.record.size.freed_bytes > 0
}

fn service_name<'w>(world: &'w World, revision: &Key) -> Option<&'w str> {
    keys::label(world.stored(Kind::Revision, revision)?.meta(), keys::SERVICE)
}

fn is_routed(revision: &Object) -> bool {
    keys::label(revision.meta(), keys::ROUTING_STATE) == Some("active")
}
