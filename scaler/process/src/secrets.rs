//! Reads the Secrets, ConfigMaps and certificate folders that the engine asks for.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use tidegate_api::{SecretData, Source};
use tidegate_core::Observation;

use crate::acme::FolderStore;
use crate::instance::env::Sources;

/// The sources that the engine has asked for.
#[derive(Default)]
pub(crate) struct WantedSources(pub BTreeSet<Source>);

impl WantedSources {
    /// Whether any source is on the disk. Those have to be polled, because nothing signals that a certificate was
    /// renewed.
    pub fn has_folders(&self) -> bool {
        self.0.iter().any(|source| matches!(source, Source::Folder(_) | Source::Acme(_)))
    }

    pub fn read(&self, files: &Sources, acme: &FolderStore) -> Vec<Observation> {
        let read = |source: &Source| match source {
            Source::Secret(key) => SecretData::new(files.secrets.get(&key.to_string()).cloned()),
            Source::ConfigMap(key) => SecretData::new(files.config_maps.get(&key.to_string()).cloned()),
            Source::Folder(path) => read_folder(path),
            Source::Acme(name) => SecretData::new(acme.read(name).ok()),
            // The scaler resolves names itself.
            Source::Dns(_) => SecretData::new(None),
        };
        self.0.iter().map(|source| Observation::Material(source.clone(), read(source))).collect()
    }
}

fn read_folder(path: &Path) -> SecretData {
    let names = SecretData::CERTIFICATE_KEYS.into_iter().flatten();
    let files = names.filter_map(|name| Some((name.to_owned(), fs::read_to_string(path.join(name)).ok()?)));
    SecretData::new(path.is_dir().then(|| files.collect()))
}
