//! Loads the objects of many files, applies their defaults, and validates them one by one and together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Admit, Finding, Findings, Key, Kind, Object, Settings, dependencies, names};

use crate::document::{self, DocumentKind, refusal};
use crate::plugin_references::Declared;
use crate::{Diagnostic, Diagnostics, DocumentSource, Severity, files};

/// Everything that a set of files declares.
#[derive(Clone, Debug, Default)]
pub struct Manifests {
    /// Our objects, with defaults applied and validated, in file order.
    pub objects: Vec<Loaded>,
    /// The ConfigMaps.
    pub config_maps: BTreeMap<Key, ConfigMap>,
    /// The Secrets, with `stringData` moved into `data`.
    pub secrets: BTreeMap<Key, Secret>,
    /// Warnings, and notes on the documents that were skipped.
    pub warnings: Vec<Diagnostic>,
}

/// An object and the document that it came from.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// The object.
    pub object: Object,
    /// The object without its defaults.
    pub written: Object,
    /// The object's document, with which later findings can be given a position.
    pub source: DocumentSource,
}

/// Reads files and folders. Any error refuses the whole input.
pub fn load(paths: &[impl AsRef<Path>], settings: &Settings) -> Result<Manifests, Diagnostics> {
    all_or_nothing(load_partly(paths, settings))
}

/// Like [`load`], but returns the valid documents together with the errors in the others.
pub fn load_partly(paths: &[impl AsRef<Path>], settings: &Settings) -> (Manifests, Vec<Diagnostic>) {
    let mut loader = Loader::new(settings);
    for input in files::inputs(paths) {
        match files::read(&input.path) {
            Ok(text) => loader.file(&text, &input.path, input.is_from_folder),
            Err(error) => loader.diagnostics.push(*error),
        }
    }
    loader.finish()
}

/// Like [`load`], for text in memory. Diagnostics name `origin` as the file.
pub fn parse(text: &str, origin: impl AsRef<Path>, settings: &Settings) -> Result<Manifests, Diagnostics> {
    let mut loader = Loader::new(settings);
    loader.file(text, origin.as_ref(), false);
    all_or_nothing(loader.finish())
}

fn all_or_nothing((manifests, errors): (Manifests, Vec<Diagnostic>)) -> Result<Manifests, Diagnostics> {
    if errors.is_empty() { Ok(manifests) } else { Err(Diagnostics { errors, warnings: manifests.warnings }) }
}

struct Loader<'a> {
    settings: &'a Settings,
    manifests: Manifests,
    diagnostics: Diagnostics,
    declared: BTreeMap<(String, Key), DocumentSource>,
    /// How many objects have had each `generateName`.
    generated: BTreeMap<String, i64>,
    /// Every object that could be decoded, even an invalid one, so that a reference to it adds no second diagnostic.
    decoded: BTreeSet<(Kind, Key)>,
}

impl<'a> Loader<'a> {
    fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            manifests: Manifests::default(),
            diagnostics: Diagnostics::default(),
            declared: BTreeMap::new(),
            generated: BTreeMap::new(),
            decoded: BTreeSet::new(),
        }
    }

    fn finish(mut self) -> (Manifests, Vec<Diagnostic>) {
        self.refuse_cycles();
        self.warn_of_plugin_references();
        (Manifests { warnings: self.diagnostics.warnings, ..self.manifests }, self.diagnostics.errors)
    }

    fn warn_of_plugin_references(&mut self) {
        let declared = Declared { objects: &self.decoded, secrets: &self.manifests.secrets };
        for loaded in &self.manifests.objects {
            let warnings = declared.warnings(&loaded.object, self.settings);
            self.diagnostics.add(&loaded.source, &Findings { errors: Vec::new(), warnings });
        }
    }

    fn refuse_cycles(&mut self) {
        let services = self.manifests.objects.iter().filter(|loaded| loaded.object.kind() == Kind::Service);
        let services: BTreeMap<_, _> = services.map(|loaded| (loaded.object.key(), loaded)).collect();
        for (key, loaded) in &services {
            let needs = |name: &str| {
                let service = services.get(&Key::new(&key.namespace, name));
                service.map(|service| dependencies::all(service.object.meta())).unwrap_or_default()
            };
            if let Some(cycle) = dependencies::cycle(&key.name, needs) {
                let annotation = dependencies::key_of_cycle(loaded.object.meta(), &cycle);
                let path = format!("metadata.annotations[{annotation}]");
                let message = format!("these would keep each other up for ever: {cycle}");
                self.diagnostics
                    .add(&loaded.source, &refusal(Finding::new(path, message, "remove one of those links")));
            }
        }
    }

    fn file(&mut self, text: &str, path: &Path, is_from_folder: bool) {
        // An editor may truncate a file before it writes it. Reading that as "no objects" would delete everything
        // that the file declares.
        if text.is_empty() {
            return self.diagnostics.push(Diagnostic::error(
                path,
                None,
                "the file is empty",
                "fill it, or remove it",
            ));
        }
        let mut roots = Vec::new();
        match crate::parse::documents(text, path) {
            Ok(documents) => document::unpack_all(documents, &mut roots),
            Err(error) => self.diagnostics.push(*error),
        }
        let file: Arc<Path> = path.into();
        let classes: Vec<_> = roots.iter().map(document::classify).collect();
        // A folder may hold other tools' files, which are skipped. In a file that has resources, a document that is
        // not one is a mistake.
        let is_foreign =
            is_from_folder && classes.iter().all(|class| matches!(class, Ok(DocumentKind::NoResource)));
        for (mut root, class) in roots.into_iter().zip(classes) {
            document::strip(&mut root);
            let source = DocumentSource { file: file.clone(), root: Arc::new(root) };
            let outcome = match class {
                Ok(DocumentKind::Ours(kind)) => self.object(&source, kind),
                Ok(DocumentKind::ConfigMap) => self.config_map(&source),
                Ok(DocumentKind::Secret) => self.secret(&source),
                Ok(DocumentKind::Unrelated(why)) => self.note(&source, why),
                Ok(DocumentKind::NoResource) if is_foreign => {
                    self.note(&source, "skipped: it has no apiVersion or kind".into())
                }
                Ok(DocumentKind::NoResource) => Err(refusal(Finding::new(
                    "",
                    "not a Kubernetes object",
                    "give it an apiVersion and a kind",
                ))),
                Err(error) => Err(refusal(error)),
            };
            if let Err(findings) = outcome {
                self.diagnostics.add(&source, &findings);
            }
        }
    }

    fn object(&mut self, source: &DocumentSource, kind: Kind) -> Result<(), Findings> {
        let mut object = document::object(&source.root, kind)?;
        self.decoded.insert((kind, object.key()));
        let mut written = object.clone();
        object.apply_defaults(None, self.settings);
        let findings = object.validate(None, self.settings);
        if !findings.is_ok() {
            return Err(findings);
        }
        self.diagnostics.add(source, &findings);
        self.declare(&kind.to_string(), object.meta_mut(), source)?;
        written.meta_mut().name.clone_from(&object.meta().name);
        self.manifests.objects.push(Loaded { object, written, source: source.clone() });
        Ok(())
    }

    fn config_map(&mut self, source: &DocumentSource) -> Result<(), Findings> {
        let mut config_map = document::config_map(&source.root)?;
        let key = self.declare("ConfigMap", &mut config_map.metadata, source)?;
        self.manifests.config_maps.insert(key, config_map);
        Ok(())
    }

    fn secret(&mut self, source: &DocumentSource) -> Result<(), Findings> {
        let mut secret = document::secret(&source.root)?;
        let key = self.declare("Secret", &mut secret.metadata, source)?;
        self.manifests.secrets.insert(key, secret);
        Ok(())
    }

    fn note(&mut self, source: &DocumentSource, message: String) -> Result<(), Findings> {
        self.diagnostics.push(source.locate(Severity::Note, &Finding::new("", message, "")));
        Ok(())
    }

    /// Registers the object's name, and refuses a duplicate. A `generateName` is completed with a counter, so that
    /// reading the files again gives the same name.
    fn declare(
        &mut self,
        kind: &str,
        meta: &mut ObjectMeta,
        source: &DocumentSource,
    ) -> Result<Key, Findings> {
        if meta.name.as_deref().is_none_or(str::is_empty) {
            let missing =
                || refusal(Finding::new("metadata.name", "missing field", format!("name the {kind}")));
            let prefix =
                meta.generate_name.as_ref().filter(|prefix| !prefix.is_empty()).ok_or_else(missing)?;
            let count = self.generated.entry(format!("{kind}/{prefix}")).or_default();
            *count += 1;
            meta.name = Some(names::child(prefix, &count.to_string()));
        }
        let key = Key::from_meta(meta);
        match self.declared.insert((kind.into(), key.clone()), source.clone()) {
            None => Ok(key),
            Some(other) => {
                let message = format!("{kind} {key} is already declared at {other}");
                Err(refusal(Finding::new("metadata.name", message, "rename or remove one of the two")))
            }
        }
    }
}
