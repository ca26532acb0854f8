//! The user's files and settings, read together as one edit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{self, PathBuf};
use std::sync::Arc;

use k8s_openapi::ByteString;
use tidegate_api::{Kind, Settings};
use tidegate_manifest::{Diagnostic, Manifests, load_partly, load_settings_over};

use crate::instance::Environment;
use crate::instance::env::{Sources, Values};

/// The paths of the manifests and of the settings file.
#[derive(Clone, Debug)]
pub(crate) struct Files {
    pub paths: Vec<PathBuf>,
    pub settings: Option<PathBuf>,
    /// The settings before the file is applied, which hold the program's plugin types.
    pub defaults: Settings,
}

/// One reading of the files. If there are errors, it still holds the documents that are valid.
pub(crate) struct Input {
    pub settings: Arc<Settings>,
    /// The settings file's bytes; none without one.
    pub settings_text: Vec<u8>,
    pub manifests: Manifests,
    pub errors: Vec<Diagnostic>,
}

impl Files {
    /// Every file that would be read.
    pub fn list(&self) -> Vec<PathBuf> {
        tidegate_manifest::files(&self.paths).into_iter().chain(self.settings.clone()).collect()
    }

    pub fn read(&self) -> Input {
        let settings = match &self.settings {
            Some(path) => load_settings_over(self.defaults.clone(), path),
            None => Ok(self.defaults.clone()),
        };
        let valid_path = settings.as_ref().ok().and(self.settings.as_ref());
        let settings_text = valid_path.and_then(|path| fs::read(path).ok()).unwrap_or_default();
        let (settings, settings_errors) = match settings {
            Ok(settings) => (settings, None),
            Err(diagnostics) => (self.defaults.clone(), Some(diagnostics.errors)),
        };
        let (manifests, errors) = load_partly(&self.paths, &settings);
        // The manifests are validated against the settings. If the settings are invalid, errors in the manifests may
        // be spurious, so only those of the settings are reported.
        Input {
            settings: Arc::new(settings),
            settings_text,
            manifests,
            errors: settings_errors.unwrap_or(errors),
        }
    }

    /// The paths in a form that does not depend on the working folder or on their order.
    pub fn identity(&self) -> Vec<PathBuf> {
        let absolute = self.paths.iter().filter_map(|path| path::absolute(path).ok());
        absolute.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl Input {
    /// The kind and key of everything that the files declare.
    pub fn names(&self) -> BTreeSet<String> {
        let Manifests { objects, config_maps, secrets, .. } = &self.manifests;
        let objects =
            objects.iter().map(|loaded| format!("{} {}", loaded.object.kind(), loaded.object.key()));
        let config_maps = config_maps.keys().map(|key| format!("ConfigMap {key}"));
        objects.chain(config_maps).chain(secrets.keys().map(|key| format!("Secret {key}"))).collect()
    }

    pub fn environment(&self) -> Environment {
        let Manifests { objects, config_maps, secrets, .. } = &self.manifests;
        let apps = objects.iter().filter(|loaded| {
            matches!(loaded.object.kind(), Kind::Service | Kind::Configuration | Kind::Revision)
        });
        let folders = apps.filter_map(|loaded| {
            let file = path::absolute(loaded.source.file()).ok()?;
            Some((loaded.object.key().to_string(), file.parent()?.to_owned()))
        });
        let config_maps =
            config_maps.iter().map(|(key, map)| (key.to_string(), map.data.clone().unwrap_or_default()));
        let secrets = secrets.iter().map(|(key, secret)| (key.to_string(), as_text(secret.data.as_ref())));
        Environment {
            sources: Sources { config_maps: config_maps.collect(), secrets: secrets.collect() },
            folders: folders.collect(),
        }
    }
}

fn as_text(data: Option<&BTreeMap<String, ByteString>>) -> Values {
    let entries = data.into_iter().flatten();
    entries.map(|(key, bytes)| (key.clone(), String::from_utf8_lossy(&bytes.0).into_owned())).collect()
}
