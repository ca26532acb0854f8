//! Reads documents one by one, for `tidegate migrate`, which reports on each instead of accepting or refusing them
//! all.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tidegate_api::{Findings, Object};

use crate::document::{self, DocumentKind, refusal};
use crate::{Diagnostic, DocumentSource, files, parse};

/// One document, or one item of a list.
#[derive(Clone, Debug)]
pub struct Document {
    /// The whole document, including the fields that a cluster added.
    pub json: Value,
    /// The document's file and position.
    pub source: DocumentSource,
    /// The decoded object without defaults, or the errors in it. `None` if the document is not of a kind that
    /// Tidegate serves.
    pub object: Option<Result<Object, Findings>>,
}

/// The documents in files and folders, and the errors of the files that cannot be read.
pub fn survey(paths: &[impl AsRef<Path>]) -> (Vec<Document>, Vec<Diagnostic>) {
    let (mut documents, mut errors) = (Vec::new(), Vec::new());
    for path in files(paths) {
        let mut roots = Vec::new();
        match files::read(&path).and_then(|text| parse::documents(&text, &path)) {
            Ok(found) => document::unpack_all(found, &mut roots),
            Err(error) => errors.push(*error),
        }
        let file: Arc<Path> = path.into();
        for mut root in roots {
            let (json, class) = (root.to_json(), document::classify(&root));
            document::strip(&mut root);
            let object = match class {
                Ok(DocumentKind::Ours(kind)) => Some(document::object(&root, kind)),
                Ok(_) => None,
                Err(error) => Some(Err(refusal(error))),
            };
            documents.push(Document {
                json,
                source: DocumentSource { file: file.clone(), root: Arc::new(root) },
                object,
            });
        }
    }
    (documents, errors)
}
