//! A scaler's write, from its decision to its answer.

use std::time::Duration;

use tidegate_api::Key;
use tidegate_core::{Action, Observation, Write, WriteError};

use super::deployment_of;
use crate::checks::ScalerView;
use crate::tidegate::Input;
use crate::world::trace;
use crate::{Replica, World, secs};

/// How long a writer waits for a reply.
const TIMEOUT: Duration = secs(3);

impl World {
    pub(crate) fn send_write(&mut self, from: Replica, Write { id, mut action }: Write) {
        self.saboteur.action(&mut action);
        trace!(self, "scaler {from}: asks to {}", describe(&action));
        let view = self.check_decision(from, &action);
        let incarnation = self.scalers[&from].incarnation;
        let answer = move |world: &mut Self, delay, outcome| {
            if world.scalers.get(&from).is_some_and(|scaler| scaler.incarnation == incarnation) {
                world.deliver_at(
                    from,
                    world.now + delay,
                    Input::Observation(Observation::Outcome(id, outcome)),
                );
            }
        };
        let travel = self.rng.duration(&self.timing.api);
        self.after(travel, move |world| {
            // A scaler that is paused just after deciding sends its write when it wakes.
            let wakes = world.scalers.get(&from).map_or(world.now, |scaler| scaler.paused_until);
            world.at(wakes, move |world| {
                let read = world.pod_version(&action);
                let cut_for = world.network.api_returns(from).saturating_sub(world.now);
                if cut_for.is_zero() && !world.rng.chance(world.timing.lost_replies) {
                    let outcome = world.execute(action, read, view);
                    let travel = world.rng.duration(&world.timing.api);
                    return answer(world, travel, outcome);
                }
                answer(world, TIMEOUT, Err(WriteError::Unavailable("timed out".into())));
                if world.rng.chance(70) {
                    let late = cut_for + world.rng.duration(&(Duration::ZERO..=TIMEOUT * 2));
                    world.through_api(late, move |world| {
                        // The writer has given up, so nobody learns the outcome.
                        let _ = world.execute(action, read, view);
                    });
                }
            });
        });
    }

    /// The writer of a mark reads the pod first, and makes its version a precondition.
    fn pod_version(&self, action: &Action) -> Option<u64> {
        let (Action::Mark { instance, .. } | Action::Doze { instance, .. }) = action else { return None };
        Some(self.cluster.pods.get(instance)?.version)
    }

    fn execute(&mut self, action: Action, read: Option<u64>, view: ScalerView) -> Result<(), WriteError> {
        let line = if self.tracing { describe(&action) } else { String::new() };
        let outcome = match self.rng.chance(self.timing.conflicts) || self.pod_version(&action) != read {
            true => Err(WriteError::Conflict),
            false => self.change(action, view),
        };
        trace!(self, "api: {outcome:?} to {line}");
        outcome
    }

    fn change(&mut self, action: Action, view: ScalerView) -> Result<(), WriteError> {
        match action {
            Action::Create(object) => self.create(object),
            Action::Update(object) => {
                self.check_update(&self.matching(&object)?, &object);
                self.update(object)
            }
            Action::UpdateStatus(object) => {
                self.check_status(&self.matching(&object)?, &object, &view);
                self.update_status(&object)
            }
            Action::Delete(object) => {
                self.check_deletion(&self.matching(&object)?, &view);
                self.remove(object.kind(), &object.key());
                Ok(())
            }
            Action::Scale { revision, tier, replicas, version } => {
                let revision = deployment_of(&revision, tier);
                self.check_version(&revision, &version)?;
                self.check_budget(&revision, replicas, &view);
                self.check_units(&revision, replicas, &view);
                self.set_replicas(&revision, replicas, Some(view));
                Ok(())
            }
            Action::Fence { revision, version } => {
                self.check_version(&revision, &version)?;
                self.set_replicas(&revision, self.replicas(&revision), None);
                Ok(())
            }
            Action::Doze { instance, doze, .. } => {
                self.set_doze(&instance, doze);
                Ok(())
            }
            Action::Mark { revision, tier, instance, draining, replaces, version, .. } => {
                let revision = deployment_of(&revision, tier);
                let before = self.cluster.pods.get(&instance).ok_or(WriteError::Conflict)?.record.mark;
                if before != replaces {
                    return Err(WriteError::Conflict);
                }
                if draining.is_some() {
                    self.edit_pod(&instance, |pod| pod.mark = draining);
                    return Ok(());
                }
                // Clearing a mark takes two writes: one bumps the Deployment's version, and a later one edits the
                // pod. Other events can come between them.
                self.check_version(&revision, &version)?;
                self.set_replicas(&revision, self.replicas(&revision), None);
                let late = self.rng.chance(self.timing.lost_replies);
                let delay = if late { TIMEOUT } else { self.rng.duration(&self.timing.api) };
                self.through_api(delay, move |world| {
                    world.edit_pod(&instance, |pod| {
                        if pod.mark == before {
                            pod.mark = None;
                        }
                    });
                });
                Ok(())
            }
        }
    }

    fn check_version(&self, revision: &Key, version: &str) -> Result<(), WriteError> {
        let deployment = self.cluster.deployments.get(revision);
        let matches = deployment
            .is_some_and(|deployment| version.is_empty() || deployment.version.to_string() == version);
        if matches { Ok(()) } else { Err(WriteError::Conflict) }
    }
}

fn describe(action: &Action) -> String {
    match action {
        Action::Create(object) => format!("create {} {}", object.kind(), object.key()),
        Action::Update(object) => format!("update {} {}", object.kind(), object.key()),
        Action::Delete(object) => format!("delete {} {}", object.kind(), object.key()),
        Action::UpdateStatus(object) => {
            let json = serde_json::to_value(object).unwrap_or_default();
            let conditions = json["status"]["conditions"].as_array().into_iter().flatten();
            let unmet = conditions.filter(|condition| condition["status"] != "True");
            let unmet: String = unmet
                .map(|condition| {
                    format!(" {}={}/{}", condition["type"], condition["status"], condition["reason"])
                })
                .collect();
            format!("report on {} {}{}", object.kind(), object.key(), unmet.replace('"', ""))
        }
        Action::Scale { revision, tier, replicas, version } => {
            format!("scale {} to {replicas} at {version}", deployment_of(revision, *tier))
        }
        Action::Fence { revision, version } => format!("fence {revision} at {version}"),
        Action::Doze { instance, doze, .. } => format!("set the doze of {instance} to {doze:?}"),
        Action::Mark { instance, draining: Some(_), .. } => format!("mark {instance}"),
        Action::Mark { instance, version, .. } => format!("unmark {instance} at {version}"),
    }
}
