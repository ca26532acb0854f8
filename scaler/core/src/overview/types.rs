//! What operators are shown. This is the JSON of `tidegate status` and of the dashboard.
//!
//! The command may be of another release than the scaler, so every field has a default.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::revision::{ColdStart, Endings};

/// Which apps to describe.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Query {
    /// Those with these UIDs, or else all.
    pub uids: Option<BTreeSet<String>>,
}

/// Apps at one instant, over all gateways.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overview {
    /// When it was taken.
    pub at: Timestamp,
    /// `None` if the overview was made from stored objects alone, without the leader's live data.
    pub leader: Option<Leader>,
    /// By namespace and name.
    pub apps: Vec<App>,
    /// What is wrong with the installation itself, such as settings that are refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Where the live figures come from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Leader {
    /// When it became the leader. Its figures start then, except those of the last day.
    pub since: Timestamp,
    /// When the apps' [`LastDay`] begins. It is at most a day ago.
    pub history_since: Timestamp,
    /// The gateways that it knows of.
    pub gateways: u32,
    /// Those of them whose requests are missing from the figures.
    pub silent_gateways: u32,
}

/// A Knative Service or Route, or a Kubernetes Service whose workload Tidegate scales.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct App {
    /// The kind of its object.
    pub kind: AppKind,
    /// That object's namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Where it answers.
    pub url: Option<String>,
    /// Whether that is on the internal listener alone.
    pub cluster_local: bool,
    /// What it is doing, in one word.
    pub state: State,
    /// The reasons that apply to the app as a whole, and not to one Revision.
    pub reasons: Vec<Reason>,
    /// The Revisions that have traffic or pods, and the newest.
    pub revisions: Vec<AppRevision>,
    /// The pod time that all its Revisions have saved, including those that are not listed.
    pub saved_pod_seconds: f64,
    /// The requests of each of the last 60 seconds, oldest first; empty if there were none. It includes those of
    /// Revisions that are not listed, and those that got a stop page.
    pub requests: Vec<u32>,
    /// The 5xx answers in that time.
    pub errors: u32,
    /// Its figures for the last day, over all leaders.
    pub last_day: LastDay,
}

/// What an app has saved in the last day, and what that has cost.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct LastDay {
    /// For how long its Revisions had no pod.
    pub saved_pod_seconds: u64,
    /// Its starts from zero that succeeded.
    pub cold_starts: u32,
}

/// The objects that can be apps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AppKind {
    /// A Knative Service.
    #[default]
    Service,
    /// A Knative Route that belongs to no Service.
    Route,
    /// A Kubernetes Service with a scale target.
    KubernetesService,
}

/// One Revision of an app, or the workload that it scales.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppRevision {
    /// Its name.
    pub name: String,
    /// Its share of the app's traffic.
    pub percent: u32,
    /// Its tags.
    pub tags: Vec<String>,
    /// Whether it was made from its Service's present template.
    pub newest: bool,
    /// What it is doing, in one word.
    pub state: State,
    /// Full-size pods that take requests.
    pub ready_pods: u32,
    /// The number of full-size pods that it should have.
    pub desired_pods: u32,
    /// Reserved pods that take requests.
    pub reserved_pods: u32,
    /// Those of the ready pods that doze.
    pub dozing_pods: u32,
    /// The memory of those pods that has been paged out, in bytes.
    pub freed_memory_bytes: u64,
    /// How far their requests for memory have shrunk, in bytes.
    pub freed_memory_request_bytes: u64,
    /// How far their requests for CPU have shrunk, in thousandths of a core.
    pub freed_cpu_request_millicores: u64,
    /// Requests that a pod is answering.
    pub running: u32,
    /// Requests that wait for a pod.
    pub held: u32,
    /// How many of the running and held requests are TCP connections.
    pub connections: u32,
    /// The requests of each of the last 60 seconds, oldest first; empty if there were none.
    pub requests: Vec<u32>,
    /// The 5xx answers in that time.
    pub errors: u32,
    /// Why it is in this state.
    pub reasons: Vec<Reason>,
    /// The start from zero that is under way, or else the last.
    pub cold_start: Option<ColdStart>,
    /// How many cold starts have ended in each way.
    pub cold_starts: Endings,
    /// For how long it had no pod, where it would otherwise have kept one.
    pub saved_pod_seconds: f64,
}

/// What an app or a Revision is doing. An app takes the state of its Revisions that comes first in this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    /// It cannot start or keeps crashing, its route is blocked, or its last change was refused or undone.
    Failing,
    /// Traffic is on its way to a new Revision.
    RollingOut,
    /// It has a ready pod.
    Awake,
    /// It is waiting for its first ready pod.
    Starting,
    /// It waits for the units of its capacity group.
    Waiting,
    /// Its last pods are finishing their requests.
    Draining,
    /// Only reserved pods run.
    Reserved,
    /// Its last pod has shrunk, and takes the next request at once.
    Dozing,
    /// It has no pod, and a request wakes it.
    Asleep,
    /// It was switched off by hand.
    Stopped,
    /// It is outside its opening hours.
    Closed,
    /// Nothing is known of it.
    #[default]
    #[serde(other)]
    Unknown,
}

/// One part of the answer to "why?".
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reason {
    /// One word, for programs.
    pub kind: String,
    /// Sentences, for people. They may quote what callers sent and apps printed.
    pub text: String,
}

impl Leader {
    /// When its history begins. A leader of release 5bc0281 has none from before its term.
    pub fn remembers_since(&self) -> Timestamp {
        if self.history_since == Timestamp::default() { self.since } else { self.history_since }
    }
}

impl Reason {
    pub(crate) fn new(kind: &str, text: impl Into<String>) -> Self {
        Self { kind: kind.into(), text: text.into() }
    }
}

impl App {
    /// Adds up a figure of its Revisions.
    pub fn sum(&self, figure: impl Fn(&AppRevision) -> u32) -> u32 {
        self.revisions.iter().map(figure).fold(0, u32::saturating_add)
    }
}
