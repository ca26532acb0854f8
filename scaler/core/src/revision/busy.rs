//! The busy check, which asks an instance before it is removed or made to doze.
//!
//! Only an instance that says it is idle may go. Its last request may have begun new work after that answer, so it is
//! asked once more when its drain is complete.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{BusyCheck, Class, Key, KubeService, Source, duration, keys, scaled};
use tidegate_proto::{EndpointId, Private, Protocol};

use super::context::RevisionContext;
use crate::apps::revisions::is_stopped_by_hand;
use crate::model::{BusyAnswer, BusyRequest, Event, Instance, Phase, Workload};
use crate::object::kube_service;

const INTERVAL: Duration = Duration::from_secs(5);

/// The leader's memory of a Revision's busy checks.
#[derive(Debug, Default)]
pub(crate) struct BusyChecks {
    /// The instances that would go or doze without the check.
    records: BTreeMap<EndpointId, Record>,
    /// The calls that are due, for the driver to make.
    pub requests: Vec<BusyRequest>,
}

#[derive(Debug)]
pub(crate) struct Record {
    /// The latest answer.
    pub answer: Option<BusyAnswer>,
    /// Since when the instance has been kept without saying that it is idle.
    pub kept_since: Option<Timestamp>,
    /// When the call with the latest answer was asked for. The answer to any earlier call is out of date.
    answered_call: Timestamp,
    last_call: Option<Timestamp>,
    /// When every gateway was first known to have no request left on the instance.
    drained: Option<Timestamp>,
    is_over_limit: bool,
}

impl BusyChecks {
    /// Starts or goes on checking these instances, and forgets all others.
    pub(super) fn review(
        &mut self,
        context: &RevisionContext,
        instances: &[&Instance],
        events: &mut Vec<Event>,
    ) {
        let RevisionContext { view, revision, .. } = context;
        let mut old = std::mem::take(&mut self.records);
        let Some(check) = applicable_check(context) else { return };
        for instance in instances.iter().filter(|instance| may_have_work(instance)) {
            let mut record = old.remove(&instance.id).unwrap_or_else(|| Record::new(view.now));
            let is_idle = record.answer == Some(BusyAnswer::Idle);
            record.kept_since = (!is_idle).then(|| record.kept_since.unwrap_or(view.now));
            let is_over_limit = record.kept_since.is_some_and(|since| view.has_elapsed(since, check.limit));
            if is_over_limit && !record.is_over_limit {
                let message = format!(
                    "{} has not said that it is idle in {}, so it is treated as idle. Raise {} if its work takes longer.",
                    instance.name,
                    duration::format(check.limit),
                    keys::BUSY_LIMIT
                );
                events.push(Event::warning((*revision).clone(), "BusyLimitReached", message));
            }
            record.is_over_limit = is_over_limit;
            self.records.insert(instance.id.clone(), record);
        }
    }

    /// Queues the calls that are due.
    pub(super) fn ask(&mut self, context: &RevisionContext) {
        let Some(check) = context.sleep.busy.as_ref().filter(|_| !self.records.is_empty()) else { return };
        // The Secret is still being fetched.
        let Some(credential) = credential(context, check) else { return };
        let view = context.view;
        for instance in context.workload.all_instances() {
            let Some(record) = self.records.get_mut(&instance.id) else { continue };
            if record
                .last_call
                .is_some_and(|at| Some(at) >= record.drained && !view.has_elapsed(at, INTERVAL))
            {
                continue;
            }
            record.last_call = Some(view.now);
            view.requeue_after(INTERVAL);
            match credential.clone().and_then(|credential| Ok((credential, destination(context, instance)?)))
            {
                Ok((credential, (address, protocol))) => self.requests.push(BusyRequest {
                    revision: context.key.clone(),
                    instance: instance.id.clone(),
                    address,
                    protocol,
                    check: check.clone(),
                    credential,
                    asked: view.now,
                }),
                Err(why) => record.set_answer(view.now, BusyAnswer::Unknown(why)),
            }
        }
    }

    pub fn on_answer(&mut self, request: &BusyRequest, answer: BusyAnswer) {
        if let Some(record) = self.records.get_mut(&request.instance) {
            record.set_answer(request.asked, answer);
        }
    }

    /// The instance's record, if the check keeps it from going or from beginning to doze.
    pub fn keeping(&self, instance: &Instance) -> Option<&Record> {
        self.records.get(&instance.id).filter(|record| record.kept_since.is_some() && !record.is_over_limit)
    }

    pub(super) fn keeps(&self, instance: &Instance) -> bool {
        self.keeping(instance).is_some()
    }

    /// How many of a tier's replicas must stay.
    pub(super) fn kept(&self, workload: &Workload) -> u32 {
        (workload.live().filter(|instance| self.keeps(instance)).count() as u32).min(workload.replicas())
    }

    /// How many full-size instances have not said that they are idle, those that have yet to be asked included.
    pub(super) fn may_keep(&self, context: &RevisionContext) -> u32 {
        let may_be_busy = |instance: &&Instance| {
            let is_cleared =
                |record: &Record| record.answer == Some(BusyAnswer::Idle) || record.is_over_limit;
            may_have_work(instance) && !self.records.get(&instance.id).is_some_and(is_cleared)
        };
        let kept = applicable_check(context).map_or(0, |_| context.live().filter(may_be_busy).count());
        (kept as u32).min(context.replicas())
    }

    /// Whether a drain is over, which takes the answer to a call that was made after `is_drained` became true.
    pub(super) fn confirms_drain(&mut self, instance: &Instance, is_drained: bool, now: Timestamp) -> bool {
        let Some(record) = self.records.get_mut(&instance.id).filter(|record| !record.is_over_limit) else {
            return is_drained;
        };
        record.drained = is_drained.then(|| record.drained.unwrap_or(now));
        record.drained.is_some_and(|drained| record.answered_call >= drained)
            && record.answer == Some(BusyAnswer::Idle)
    }
}

impl Record {
    fn new(now: Timestamp) -> Self {
        Self {
            answer: None,
            kept_since: None,
            answered_call: now,
            last_call: None,
            drained: None,
            is_over_limit: false,
        }
    }

    fn set_answer(&mut self, asked: Timestamp, answer: BusyAnswer) {
        if asked >= self.answered_call {
            self.answered_call = asked;
            // Whatever else it says, the instance is put back to work, and its next drain must be confirmed afresh.
            if answer != BusyAnswer::Idle {
                self.drained = None;
            }
            self.answer = Some(answer);
        }
    }
}

fn applicable_check<'c>(context: &'c RevisionContext) -> Option<&'c BusyCheck> {
    // A stop by hand is an operator's last resort, so no app may overrule it.
    let applies = context.scaling.class == Class::Kpa && !is_stopped_by_hand(context.view, context.revision);
    context.sleep.busy.as_ref().filter(|_| applies)
}

/// An instance that has never served, or whose program has ended, has no work to lose.
fn may_have_work(instance: &Instance) -> bool {
    instance.is_usable() || instance.phase == Phase::Unready && instance.running
}

/// The value of the check's credential, or why it cannot be had. It is `None` until the Secret has been fetched.
fn credential(context: &RevisionContext, check: &BusyCheck) -> Option<Result<Option<Private>, String>> {
    let Some(credential) = &check.credential else { return Some(Ok(None)) };
    let source = Source::Secret(Key::new(&context.key.namespace, &credential.secret));
    let value = context.view.secret_data(&source)?.entry(&credential.key);
    // A Secret that was made from a file usually ends in a line break.
    Some(value.map(|value| Some(Private(value.trim().into()))).map_err(|why| format!("{source} {why}")))
}

fn destination(context: &RevisionContext, instance: &Instance) -> Result<(SocketAddr, Protocol), String> {
    let address = instance.address.ok_or("it has no address")?;
    let Some(service) = scaled::owning_service(context.key) else {
        return Ok((address, if context.revision.spec.is_h2c() { Protocol::H2c } else { Protocol::Http1 }));
    };
    let port = context.view.get::<KubeService>(&service).and_then(|service| kube_service::main_port(service));
    let number = port.and_then(|port| kube_service::target_port(port, context.workload));
    let number = number.ok_or("the Service's targetPort is not one of the pod's ports")?;
    Ok((SocketAddr::new(address.ip(), number), port.and_then(kube_service::protocol).unwrap_or_default()))
}
