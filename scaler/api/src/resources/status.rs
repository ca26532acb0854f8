//! The parts of `status` that all kinds share.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::zero;

/// The fields that every kind's status has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that the conditions describe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Additional information from the controller.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub annotations: BTreeMap<String, String>,
    /// `Ready`, and what it depends on.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub conditions: Vec<Condition>,
}

impl Status {
    /// The condition of the given type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as `Ready`.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Empty if `Ready` depends on it, else `Info` or `Warning`.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub severity: String,
    /// The cause, as one word for programs.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub reason: String,
    /// The cause, for people.
    #[serde(deserialize_with = "zero::null_as_default", skip_serializing_if = "zero::is_default")]
    pub message: String,
    /// When any other field last changed; see [`stored_time`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    /// It holds.
    True,
    /// It has failed.
    False,
    /// It is not settled yet.
    #[default]
    Unknown,
}

/// An address inside the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Addressable {
    /// The address as a URL.
    #[serde(deserialize_with = "zero::empty_as_none", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// Truncates `time` to whole seconds, as Kubernetes stores it, so that it compares equal after a round trip.
pub fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
