//! The report, and its form as text.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value};
use tidegate_api::{Finding, Key};
use tidegate_manifest::Printable;

/// The result of reviewing a set of objects.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The ConfigMaps, and then the other objects in the order of the input.
    pub objects: Vec<Entry>,
    /// A settings document that Tidegate accepts.
    pub settings: Map<String, Value>,
    /// Why some files or kinds are missing from the report.
    pub unread: Vec<String>,
    /// The objects to apply: Plugins, and new or changed routes and Gateways.
    pub manifests: Vec<Value>,
    /// Why some kinds were not looked at. Unlike `unread`, this leaves the report clear.
    pub skipped: Vec<String>,
}

/// The result for one object.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    /// Its `kind`.
    pub kind: String,
    /// Empty if it names none.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its file and line, unless it is from a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The worst compatibility among its remarks.
    pub standing: Compatibility,
    /// The details.
    pub remarks: Vec<Remark>,
}

/// The result for one part of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Remark {
    /// A field, an annotation or a ConfigMap's key.
    pub subject: String,
    /// How compatible that part is.
    pub standing: Compatibility,
    /// How and why, and what to do. It may be empty for what is supported.
    pub note: String,
}

/// How compatible something is with Tidegate, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Compatibility {
    /// It works as it did.
    Supported,
    /// It is accepted, but works in another way or has no effect.
    Different,
    /// It must be changed first.
    Refused,
}

impl Remark {
    pub(crate) fn new(standing: Compatibility, subject: impl Into<String>, note: impl Into<String>) -> Self {
        Self { subject: subject.into(), standing, note: note.into() }
    }

    pub(crate) fn from_finding(standing: Compatibility, Finding { path, message, fix }: &Finding) -> Self {
        Self::new(standing, path, format!("{message}; {fix}"))
    }
}

impl Report {
    /// Whether everything was read, and nothing is refused.
    pub fn is_clear(&self) -> bool {
        self.unread.is_empty() && self.count(Compatibility::Refused) == 0
    }

    /// One line that counts the objects.
    pub fn summary(&self) -> String {
        let counts = [Compatibility::Supported, Compatibility::Different, Compatibility::Refused];
        counts.map(|standing| format!("{} {standing}", self.count(standing))).join(", ")
    }

    /// A YAML comment for each key of a ConfigMap that the settings do not carry over as it was.
    pub fn settings_comments(&self) -> String {
        let config_maps = self.objects.iter().filter(|entry| entry.kind == "ConfigMap");
        let comments = config_maps.flat_map(|entry| {
            let lost = entry.remarks.iter().filter(|remark| remark.standing != Compatibility::Supported);
            lost.map(|remark| format!("# {}: {remark}\n", Printable(&entry.name)))
        });
        comments.collect()
    }

    fn count(&self, standing: Compatibility) -> usize {
        self.objects.iter().filter(|entry| entry.standing == standing).count()
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = Key::new(&self.namespace, &self.name).to_string();
        write!(f, "{:9}  {} {}", self.standing, Printable(&self.kind), Printable(&key))?;
        if let Some(source) = &self.source {
            write!(f, " ({source})")?;
        }
        for remark in &self.remarks {
            write!(f, "\n  {:9}  {remark}", remark.standing)?;
        }
        Ok(())
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let between = if self.subject.is_empty() || self.note.is_empty() { "" } else { ": " };
        write!(f, "{}{between}{}", Printable(&self.subject), Printable(&self.note))
    }
}

impl fmt::Display for Compatibility {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Supported => "supported",
            Self::Different => "different",
            Self::Refused => "refused",
        })
    }
}
