//! A setting that one of Knative's ConfigMaps asks for, before it has been validated.

use serde_json::Value;

pub(crate) struct Proposal {
    /// The key in Tidegate's settings.
    pub setting: String,
    pub value: Value,
    /// The key of the ConfigMap that the value comes from.
    pub subject: String,
    /// The note for the report, if the setting is accepted.
    pub note: String,
}
