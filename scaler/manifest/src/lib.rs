//! Reads the YAML and JSON that users write, and reports each mistake with its position and a fix.
//!
//! `files` decodes bytes into text, `parse` builds a tree with positions, `schema` checks that tree against its
//! kind's schema, `document` decodes it into an object, and `manifests` applies defaults and validation.

mod deprecated;
mod diagnostic;
mod document;
mod files;
mod manifests;
mod node;
mod parse;
mod plugin_references;
mod scalar;
mod schema;
mod settings;
mod survey;

#[allow(deprecated)]
pub use deprecated::Source;
pub use diagnostic::{Diagnostic, Diagnostics, DocumentSource, Printable, Severity};
pub use files::files;
pub use manifests::{Loaded, Manifests, load, load_partly, parse};
pub use node::Position;
pub use settings::{load_settings, load_settings_over, parse_settings, parse_settings_over};
pub use survey::{Document, survey};
