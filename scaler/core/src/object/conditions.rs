//! Builds status conditions, and derives `Ready` from them as Knative does.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, ObjectMeta};
use tidegate_api::{
    Condition, ConditionStatus, Configuration, DomainMapping, Findings, Kind, Plugin, Revision, Route,
    STOPPED, Service, Status, stored_time,
};

use crate::model::Action;

pub(crate) const READY: &str = "Ready";
pub(crate) const ACTIVE: &str = "Active";
pub(crate) const INGRESS_READY: &str = "IngressReady";
pub(crate) const PAGES_READY: &str = "PagesReady";
pub(crate) const ACCESS_READY: &str = "AccessReady";
pub(crate) const CERTIFICATE_READY: &str = "CertificateReady";
pub(crate) const CERTIFICATE_PROVISIONED: &str = "CertificateProvisioned";

/// The reason of `Active` while a Revision is kept at zero until its dependencies are ready.
pub(crate) const WAITING_FOR_DEPENDENCY: &str = "WaitingForDependency";

/// A condition without its type and transition time. The default has the status Unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ConditionState {
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
}

impl ConditionState {
    pub fn ok() -> Self {
        Self::ok_because("", "")
    }

    pub fn ok_because(reason: &str, message: impl Into<String>) -> Self {
        Self { status: ConditionStatus::True, reason: reason.into(), message: message.into() }
    }

    pub fn pending(reason: &str, message: impl Into<String>) -> Self {
        Self { status: ConditionStatus::Unknown, ..Self::ok_because(reason, message) }
    }

    pub fn failed(reason: &str, message: impl Into<String>) -> Self {
        Self { status: ConditionStatus::False, ..Self::ok_because(reason, message) }
    }

    /// Turns the errors of validation into a failed condition.
    pub fn check(findings: Findings) -> Result<(), Self> {
        if findings.is_ok() { Ok(()) } else { Err(Self::failed("InvalidSpec", findings.to_string())) }
    }

    /// The stored condition called `name`; Unknown if there is none.
    pub fn stored(status: Option<&Status>, name: &str) -> Self {
        status.and_then(|status| status.condition(name)).map(Self::from).unwrap_or_default()
    }

    /// An object's `Ready`, unless its status is about an earlier spec.
    pub fn readiness(meta: &ObjectMeta, status: Option<&Status>) -> Option<Self> {
        is_current(meta, status).then(|| Self::stored(status, READY))
    }

    pub fn is_ok(&self) -> bool {
        self.status == ConditionStatus::True
    }

    pub fn is_pending(&self) -> bool {
        self.status == ConditionStatus::Unknown
    }

    pub fn is_failed(&self) -> bool {
        self.status == ConditionStatus::False
    }
}

impl From<&Condition> for ConditionState {
    fn from(condition: &Condition) -> Self {
        Self {
            status: condition.status,
            reason: condition.reason.clone(),
            message: condition.message.clone(),
        }
    }
}

/// Whether a status describes the object's present spec.
pub(crate) fn is_current(meta: &ObjectMeta, status: Option<&Status>) -> bool {
    status.is_some_and(|status| status.observed_generation == meta.generation)
}

/// When the condition called `name` last changed, if it has this reason.
pub(crate) fn since(status: Option<&Status>, name: &str, reason: &str) -> Option<Timestamp> {
    let condition = status?.condition(name).filter(|condition| condition.reason == reason)?;
    Some(condition.last_transition_time.as_ref()?.0)
}

/// Builds `metav1.Condition`s. These require a reason, so a condition without one gets its type as its reason. The
/// transition time is kept from `old` while the status is unchanged.
pub(crate) fn standard<'n>(
    states: impl IntoIterator<Item = (&'n str, ConditionState)>,
    old: &[meta::Condition],
    owner: &ObjectMeta,
    now: Timestamp,
) -> Vec<meta::Condition> {
    let condition = |(name, ConditionState { status, reason, message }): (&str, ConditionState)| {
        let status = format!("{status:?}");
        let unchanged = old.iter().find(|condition| condition.type_ == name && condition.status == status);
        meta::Condition {
            last_transition_time: unchanged
                .map_or_else(|| stored_time(now), |condition| condition.last_transition_time.clone()),
            observed_generation: owner.generation,
            reason: if reason.is_empty() { name.rsplit('/').next().unwrap_or(name).into() } else { reason },
            type_: name.into(),
            status,
            message,
        }
    };
    states.into_iter().map(condition).collect()
}

/// Builds the status that follows `old`. A condition that has not changed keeps its time.
pub(crate) struct Conditions<'a> {
    old: Option<&'a Status>,
    now: Timestamp,
    list: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    pub fn after(old: Option<&'a Status>, now: Timestamp) -> Self {
        Self { old, now, list: Vec::new() }
    }

    /// Adds a condition that `Ready` depends on.
    pub fn require(self, name: &str, state: ConditionState) -> Self {
        self.add(name, "", state)
    }

    /// Adds a condition that does not affect `Ready`.
    pub fn info(self, name: &str, state: ConditionState) -> Self {
        self.add(name, "Info", state)
    }

    /// Like [`Self::info`], for a condition that only some objects have.
    pub fn info_if(self, name: &str, state: Option<ConditionState>) -> Self {
        if let Some(state) = state { self.info(name, state) } else { self }
    }

    /// Adds a condition that does not affect `Ready`, but needs its owner's attention.
    pub fn warn(self, name: &str, state: ConditionState) -> Self {
        self.add(name, "Warning", state)
    }

    /// Like [`Self::warn`], for a condition that is present only while something is wrong.
    pub fn warn_if(self, name: &str, fault: Option<ConditionState>) -> Self {
        if let Some(fault) = fault { self.warn(name, fault) } else { self }
    }

    /// Adds `Stopped` if it is True. It is never False, because `kn` counts any condition that is not True as a
    /// problem.
    pub fn stopped(self, stopped: bool) -> Self {
        if stopped { self.info(STOPPED, ConditionState::ok()) } else { self }
    }

    /// Adds `Ready`, as a copy of the worst required condition. Among equally bad ones, the newest wins.
    pub fn aggregate(self, meta: &ObjectMeta) -> Status {
        let unhappy = self
            .list
            .iter()
            .filter(|condition| condition.severity.is_empty() && condition.status != ConditionStatus::True);
        let worst = unhappy.rev().max_by_key(|condition| {
            (
                condition.status == ConditionStatus::False,
                condition.last_transition_time.as_ref().map(|time| time.0),
            )
        });
        let ready = worst.map_or_else(ConditionState::ok, ConditionState::from);
        self.with_ready(ready, meta)
    }

    /// The conditions alone, with no `Ready`.
    pub fn finish(self) -> Vec<Condition> {
        self.list
    }

    pub fn with_ready(self, ready: ConditionState, meta: &ObjectMeta) -> Status {
        let mut conditions = self.require(READY, ready).list;
        conditions.sort_by(|a, b| a.type_.cmp(&b.type_));
        Status { observed_generation: meta.generation, annotations: BTreeMap::new(), conditions }
    }

    fn add(mut self, name: &str, severity: &str, state: ConditionState) -> Self {
        let unchanged =
            self.old.and_then(|old| old.condition(name)).filter(|old| ConditionState::from(*old) == state);
        let since = unchanged.and_then(|old| old.last_transition_time.clone());
        self.list.push(Condition {
            type_: name.into(),
            status: state.status,
            severity: severity.into(),
            reason: state.reason,
            message: state.message,
            last_transition_time: Some(since.unwrap_or_else(|| stored_time(self.now))),
        });
        self
    }
}

/// An object that has a status with conditions.
pub(crate) trait HasStatus {
    type Status;

    /// The part of the status that all of Knative's kinds share.
    fn common(&self) -> Option<&Status>;

    /// The object's `Ready`, unless its status is about an earlier spec.
    fn readiness(&self) -> Option<ConditionState>;

    /// The write that stores `status`, unless it is stored already.
    fn status_update(&self, status: Self::Status) -> Option<Action>;
}

macro_rules! has_status {
    ($($kind:ident: $status:ident),+) => {$(
        impl HasStatus for $kind {
            type Status = tidegate_api::$status;

            fn common(&self) -> Option<&Status> {
                self.status.as_ref().map(|status| &status.common)
            }

            fn readiness(&self) -> Option<ConditionState> {
                ConditionState::readiness(&self.metadata, self.common())
            }

            fn status_update(&self, status: Self::Status) -> Option<Action> {
                let changed = self.status.as_ref() != Some(&status);
                changed.then(|| Action::UpdateStatus(Self { status: Some(status), ..self.clone() }.into()))
            }
        }
    )+};
}

has_status! {
    Service: ServiceStatus,
    Configuration: ConfigurationStatus,
    Revision: RevisionStatus,
    Route: RouteStatus,
    DomainMapping: DomainMappingStatus,
    Plugin: PluginStatus
}

pub(crate) fn not_owned(kind: Kind, name: &str) -> ConditionState {
    let message =
        format!("There is an existing {kind} {name:?} that we do not own. Delete it, or use another name.");
    ConditionState::failed("NotOwned", message)
}
