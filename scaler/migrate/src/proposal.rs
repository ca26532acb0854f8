//! A setting that another project's configuration asks for, before it has been validated.

use serde_json::Value;

pub(crate) struct Proposal {
    /// The key in Tidegate's settings.
    pub setting: String,
    pub value: Value,
    /// The key of the ConfigMap, or the flag, that the value comes from.
    pub subject: String,
    /// The note for the report, if the setting is accepted.
    pub note: String,
}

impl Proposal {
    pub fn renamed(subject: &str, setting: &str, value: impl Into<Value>) -> Self {
        Self {
            setting: setting.into(),
            value: value.into(),
            subject: subject.into(),
            note: format!("becomes {setting}"),
        }
    }
}
