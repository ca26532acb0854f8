//! Reading a run's log, metrics, stored objects and processes.

use std::fs;

use serde_json::Value;

use super::run::MARKER_VARIABLE;
use super::{Tidegate, eventually};

impl Tidegate {
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into_owned()
    }

    /// Returns the first line that holds `text`.
    pub async fn wait_log(&self, text: &str) -> String {
        let line = async || self.logs().lines().find(|line| line.contains(text)).map(str::to_owned);
        eventually(&format!("{text:?} in the log"), line).await
    }

    /// The sum of the series of this name that have all these labels.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.admin("/metrics").await.text();
        let samples = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        samples
            .filter(|(label_set, _)| label_set.is_empty() || label_set.starts_with('{'))
            .filter(|(label_set, _)| {
                labels.iter().all(|(label, value)| label_set.contains(&format!("{label}=\"{value}\"")))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .sum()
    }

    /// The objects of a kind in the state folder, which is written shortly after each change.
    pub fn objects(&self, kind: &str) -> Vec<Value> {
        let Ok(bytes) = fs::read(self.path(".tidegate/state.json")) else { return Vec::new() };
        let state: Value = serde_json::from_slice(&bytes).unwrap();
        state["objects"].as_array().unwrap().iter().filter(|object| object["kind"] == kind).cloned().collect()
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.objects(kind).iter().map(|object| object["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    pub fn object(&self, kind: &str, name: &str) -> Option<Value> {
        self.objects(kind).into_iter().find(|object| object["metadata"]["name"] == name)
    }

    /// Waits for an object whose status is current and that passes `test`.
    pub async fn wait_object(&self, kind: &str, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        let current =
            |object: &Value| object["status"]["observedGeneration"] == object["metadata"]["generation"];
        self.wait_stored(kind, name, |object| current(object) && test(object)).await
    }

    /// Like [`Self::wait_object`], for the kinds that have no `status.observedGeneration`.
    pub async fn wait_stored(&self, kind: &str, name: &str, test: impl Fn(&Value) -> bool) -> Value {
        let wanted = async || self.object(kind, name).filter(&test);
        eventually(&format!("the {kind} {name}"), wanted).await
    }

    /// Returns the condition once it has this status.
    pub async fn wait_condition(&self, kind: &str, name: &str, type_: &str, status: &str) -> Value {
        let object =
            self.wait_object(kind, name, |object| condition(object, type_)["status"] == status).await;
        condition(&object, type_)
    }

    /// Returns the Service once it is Ready.
    pub async fn wait_ready(&self, service: &str) -> Value {
        self.wait_object("Service", service, |object| condition(object, "Ready")["status"] == "True").await
    }

    /// The live processes of the Revisions whose names start with `revision`, grandchildren included.
    pub fn processes(&self, revision: &str) -> Vec<i32> {
        let revision = format!("K_REVISION={revision}");
        self.processes_with_variable(|variable| variable.starts_with(&revision))
    }

    /// Every live process of this run, including Tidegate itself.
    pub fn all_processes(&self) -> Vec<i32> {
        self.processes_with_variable(|_| true)
    }

    pub async fn wait_processes(&self, revision: &str, count: usize) -> Vec<i32> {
        let counted = async || Some(self.processes(revision)).filter(|pids| pids.len() == count);
        eventually(&format!("{count} processes of {revision}"), counted).await
    }

    /// The processes of this run that have an environment variable which passes `is_match`.
    fn processes_with_variable(&self, is_match: impl Fn(&str) -> bool) -> Vec<i32> {
        let marker = format!("{MARKER_VARIABLE}={}", self.dir().display());
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|pid| {
            let env = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            let env = String::from_utf8_lossy(&env);
            env.split('\0').any(|variable| variable == marker) && env.split('\0').any(&is_match)
        })
        .collect()
    }
}

/// An object's condition of this type, or null.
pub fn condition(object: &Value, type_: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).cloned().unwrap_or_default()
}

/// A zombie has an empty command line, so it does not count as alive.
pub fn is_alive(pid: i32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}
