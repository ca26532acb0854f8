//! Watches the ConfigMap with the cluster-wide settings, and keeps a copy of the last valid ones.
//!
//! Invalid settings never fall back to the defaults, because that would move every app to another domain.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference};
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Client, Resource};
use serde_json::json;
use tidegate_api::{Key, Settings};
use tidegate_core::Observation;
use tidegate_manifest::Printable;
use tidegate_plugin::Registry;
use tidegate_scaler::Observer;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::warnings::{Reason, Warning, Warnings};
use crate::{cluster_domain, informer};

pub(crate) const CONFIG_MAP: &str = "tidegate-settings";
/// The ConfigMap with the copy. The chart creates it empty, so that uninstalling removes it.
const LAST_GOOD: &str = "tidegate-last-good-settings";
const KEY: &str = "settings.yaml";
const SAVE_TIMEOUT: Duration = Duration::from_secs(10);
const SAVE_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// The minimum time between two writes of the copy, so that another writer cannot make us spin.
const MIN_SAVE_INTERVAL: Duration = Duration::from_millis(200);

/// Settings that were accepted, with the text that they were read from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Accepted {
    text: String,
    settings: Arc<Settings>,
}

/// Why the ConfigMap gives no settings.
#[derive(Debug)]
pub(crate) struct Refusal {
    /// Names the keys at fault, but no value.
    pub summary: String,
    detail: String,
}

/// Chooses the settings in force.
#[derive(Default)]
struct Selection {
    defaults: Settings,
    /// The last good state of the ConfigMap that this scaler saw. The copy may lag behind it.
    seen: Option<Accepted>,
    /// The last good state of the copy.
    saved: Option<Accepted>,
}

/// Starts watching the settings, and returns once there are some to use: those in the ConfigMap or, while that is
/// invalid, the last valid ones.
pub(crate) async fn start_watch(
    client: &Client,
    namespace: &str,
    registry: Registry,
    observer: &Observer,
    warnings: &Warnings,
    leading: watch::Receiver<bool>,
) -> watch::Receiver<Arc<Settings>> {
    let mut defaults = Settings::default().with_plugin_types(registry);
    if let Some(domain) = cluster_domain::detect() {
        defaults.network.cluster_domain = domain;
    }
    let mut selection = Selection { defaults, ..Selection::default() };
    let (mut wanted, mut copy) =
        (watch_config_map(client, namespace, CONFIG_MAP), watch_config_map(client, namespace, LAST_GOOD));
    let (current, mut settings) = watch::channel(Arc::default());
    let (text_in_force, to_save) = watch::channel(None);
    tokio::spawn(keep_copy(Api::namespaced(client.clone(), namespace), to_save, copy.clone(), leading));

    let (namespace, observer, warnings) = (namespace.to_owned(), observer.clone(), warnings.clone());
    tokio::spawn(async move {
        // Wait for the first state of both ConfigMaps. Otherwise a new pod would report that there are no valid
        // settings before it has read them.
        let _ = tokio::join!(wanted.changed(), copy.changed());
        loop {
            let (config_map, saved) = (wanted.borrow_and_update().clone(), copy.borrow_and_update().clone());
            let outcome = selection.update(&namespace, config_map.as_ref(), saved.as_ref());
            if let Some(accepted) = selection.in_force()
                && text_in_force.borrow().as_ref() != Some(&accepted.text)
            {
                observer.observe(Observation::Settings(accepted.settings.clone()));
                current.send_replace(accepted.settings.clone());
                text_in_force.send_replace(Some(accepted.text.clone()));
            }
            match outcome {
                Ok(()) => warnings.clear(Reason::SettingsRefused),
                Err(refusal) => {
                    let about = reference(&namespace, config_map.as_ref());
                    warnings.raise(Reason::SettingsRefused, selection.warning(about, &refusal));
                }
            }
            tokio::select! {
                Ok(()) = wanted.changed() => {}
                Ok(()) = copy.changed() => {}
                else => return,
            }
        }
    });
    let _ = settings.changed().await;
    settings
}

/// Reads the settings from their ConfigMap, which is `None` if it does not exist.
pub(crate) fn read(
    defaults: &Settings,
    namespace: &str,
    config_map: Option<&ConfigMap>,
) -> Result<Accepted, Refusal> {
    let origin = format!("ConfigMap {namespace}/{CONFIG_MAP}");
    let refusal = |why: String| Refusal { summary: why.clone(), detail: why };
    let config_map =
        config_map.ok_or_else(|| refusal(format!("{origin} is missing; install the chart again")))?;
    let text = settings_text(config_map)
        .ok_or_else(|| refusal(format!("{origin} has no key {KEY}; put the settings there")))?;
    match tidegate_manifest::parse_settings_over(defaults.clone(), text, &origin) {
        Ok(settings) => Ok(Accepted { text: text.clone(), settings: Arc::new(settings) }),
        Err(diagnostics) => {
            let keys = diagnostics.errors.iter().map(|error| error.finding.path.as_str());
            let keys = Vec::from_iter(keys.filter(|key| !key.is_empty())).join(", ");
            let cause = Printable(if keys.is_empty() { "its syntax" } else { &keys });
            let summary = format!("{origin} is refused because of {cause}; its Events say how to mend it");
            Err(Refusal { summary, detail: diagnostics.to_string() })
        }
    }
}

impl Selection {
    /// Updates the selection from the current state of both ConfigMaps.
    fn update(
        &mut self,
        namespace: &str,
        wanted: Option<&ConfigMap>,
        copy: Option<&ConfigMap>,
    ) -> Result<(), Refusal> {
        if let Ok(saved) = read(&self.defaults, namespace, copy) {
            self.saved = Some(saved);
        }
        self.seen = Some(read(&self.defaults, namespace, wanted)?);
        Ok(())
    }

    fn in_force(&self) -> Option<&Accepted> {
        self.seen.as_ref().or(self.saved.as_ref())
    }

    fn warning(&self, about: ObjectReference, Refusal { summary, detail }: &Refusal) -> Warning {
        let effect = match self.in_force() {
            Some(_) => "The last good settings stay in force.",
            None => "There are no earlier good settings, so this pod serves nothing.",
        };
        Warning { about, summary: format!("{summary}. {effect}"), detail: format!("{effect} {detail}") }
    }
}

/// Watches one ConfigMap. The receiver's value is meaningful only after its first change.
fn watch_config_map(client: &Client, namespace: &str, name: &str) -> watch::Receiver<Option<ConfigMap>> {
    let (sender, receiver) = watch::channel(None);
    let (client, key) = (client.clone(), Key::new(namespace, name));
    tokio::spawn(async move {
        informer::watch_one(client, &key, |state| {
            sender.send_replace(state);
        })
        .await
    });
    receiver
}

/// Writes the settings in force to the copy whenever the two differ. Only the leader does, so that a scaler
/// whose watch lags cannot put older settings back.
async fn keep_copy(
    api: Api<ConfigMap>,
    mut in_force: watch::Receiver<Option<String>>,
    mut copy: watch::Receiver<Option<ConfigMap>>,
    mut leading: watch::Receiver<bool>,
) {
    loop {
        let text = in_force.borrow_and_update().clone();
        let is_saved = copy.borrow_and_update().as_ref().and_then(settings_text) == text.as_ref();
        if *leading.borrow_and_update() && !is_saved {
            if let Err(error) = save(&api, text).await {
                tracing::warn!(error, "cannot copy the settings to the ConfigMap {LAST_GOOD}");
                sleep(SAVE_RETRY_INTERVAL).await;
                continue;
            }
            sleep(MIN_SAVE_INTERVAL).await;
        }
        tokio::select! {
            Ok(()) = in_force.changed() => {}
            Ok(()) = copy.changed() => {}
            Ok(()) = leading.changed() => {}
            else => return,
        }
    }
}

async fn save(api: &Api<ConfigMap>, text: Option<String>) -> Result<(), String> {
    let params = PatchParams { field_manager: Some("tidegate".into()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({"data": {KEY: text}}));
    let answer = timeout(SAVE_TIMEOUT, api.patch(LAST_GOOD, &params, &patch)).await;
    match answer {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("the API server does not answer".into()),
    }
}

fn settings_text(config_map: &ConfigMap) -> Option<&String> {
    config_map.data.as_ref()?.get(KEY)
}

/// The ConfigMap of the settings, as the object of an Event. It need not exist.
fn reference(namespace: &str, config_map: Option<&ConfigMap>) -> ObjectReference {
    let uid = config_map.and_then(|config_map| config_map.metadata.uid.clone());
    let metadata = ObjectMeta {
        name: Some(CONFIG_MAP.into()),
        namespace: Some(namespace.into()),
        uid,
        ..Default::default()
    };
    ConfigMap { metadata, ..ConfigMap::default() }.object_ref(&())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BAD: Option<&str> = Some("tracing-endpoint: secret");

    fn update(selection: &mut Selection, wanted: Option<&str>, copy: Option<&str>) -> Result<(), Refusal> {
        let config_map =
            |text: &str| ConfigMap { data: Some([(KEY.into(), text.into())].into()), ..Default::default() };
        selection.update("system", wanted.map(config_map).as_ref(), copy.map(config_map).as_ref())
    }

    fn domain(selection: &Selection) -> Option<&str> {
        selection.in_force().map(|accepted| accepted.settings.network.domain.as_str())
    }

    #[test]
    fn a_new_scaler_follows_the_copy_until_it_sees_good_settings_itself() {
        let mut selection = Selection::default();
        for (wanted, copy, expected) in [
            (BAD, None, None),
            (None, BAD, None),
            (BAD, Some("domain: a.test"), Some("a.test")),
            (None, Some("domain: b.test"), Some("b.test")),
            (BAD, None, Some("b.test")),
            (Some("domain: c.test"), Some("domain: b.test"), Some("c.test")),
            (BAD, Some("domain: b.test"), Some("c.test")),
        ] {
            let outcome = update(&mut selection, wanted, copy);
            assert_eq!(outcome.is_err(), wanted.is_none() || wanted == BAD, "{wanted:?}");
            assert_eq!(domain(&selection), expected, "{wanted:?} {copy:?}");
        }
    }

    #[test]
    fn only_the_event_quotes_the_refused_value() {
        let mut selection = Selection::default();
        let refusal = update(&mut selection, BAD, None).unwrap_err();
        let Warning { summary, detail, .. } = selection.warning(ObjectReference::default(), &refusal);
        assert!(summary.contains("tracing-endpoint") && !summary.contains("secret"), "{summary}");
        assert!(detail.contains("serves nothing") && detail.contains("secret"), "{detail}");
    }

    #[test]
    fn the_detected_cluster_domain_holds_unless_one_is_set() {
        let mut selection = Selection::default();
        selection.defaults.network.cluster_domain = "corp.test".into();
        for (text, expected) in [
            ("", "corp.test"),
            ("min-scale: 1", "corp.test"),
            ("cluster-domain: cluster.local", "cluster.local"),
        ] {
            update(&mut selection, Some(text), None).unwrap();
            assert_eq!(selection.in_force().unwrap().settings.network.cluster_domain, expected);
        }
    }
}
