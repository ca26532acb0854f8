//! Reads the settings document.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tidegate_api::Settings;

use crate::{Diagnostic, Diagnostics, DocumentSource, files, parse};

/// Reads the settings from a file.
pub fn load_settings(path: impl AsRef<Path>) -> Result<Settings, Diagnostics> {
    load_settings_over(Settings::default(), path)
}

/// Like [`load_settings`], where keys that the file lacks keep their values from `defaults`.
pub fn load_settings_over(defaults: Settings, path: impl AsRef<Path>) -> Result<Settings, Diagnostics> {
    let path = path.as_ref();
    parse_settings_over(defaults, &files::read(path).map_err(|error| *error)?, path)
}

/// Reads the settings from text; none at all gives the defaults. Diagnostics name `origin` as the file.
pub fn parse_settings(text: &str, origin: impl AsRef<Path>) -> Result<Settings, Diagnostics> {
    parse_settings_over(Settings::default(), text, origin)
}

/// Like [`parse_settings`], where keys that the text lacks keep their values from `defaults`.
pub fn parse_settings_over(
    defaults: Settings,
    text: &str,
    origin: impl AsRef<Path>,
) -> Result<Settings, Diagnostics> {
    let file = origin.as_ref();
    let mut documents = parse::documents(text, file).map_err(|error| *error)?.into_iter();
    let Some(root) = documents.next() else { return Ok(defaults) };
    let refuse = |position, message, fix| Err(Diagnostic::error(file, Some(position), message, fix).into());
    if let Some(second) = documents.next() {
        return refuse(second.position, "the settings are one document", "remove the --- line");
    }
    let Value::Object(document) = root.to_json() else {
        return refuse(root.position, "the settings must be a map", "write one \"key: value\" a line");
    };
    defaults.with_document(&document).map_err(|findings| {
        let mut diagnostics = Diagnostics::default();
        diagnostics.add(&DocumentSource { file: file.into(), root: Arc::new(root) }, &findings);
        diagnostics
    })
}
