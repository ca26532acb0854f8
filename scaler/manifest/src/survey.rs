//! Documents one by one, for a reader who wants a verdict on each and not one on all.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tidegate_api::{Findings, Object};

use crate::document::{self, Class, refusal};
use crate::{Diagnostic, Source, files, parse};

/// One document, or one item of a list.
#[derive(Clone, Debug)]
pub struct Document {
    /// All that was written, with whatever a cluster had added.
    pub json: Value,
    /// Where.
    pub source: Source,
    /// It as an object without defaults, or why it is none. `None` if it is not meant to be one of ours.
    pub object: Option<Result<Object, Findings>>,
}

/// The documents in files and folders, and the errors of the files that cannot be read.
pub fn survey(paths: &[impl AsRef<Path>]) -> (Vec<Document>, Vec<Diagnostic>) {
    let (mut documents, mut errors) = (Vec::new(), Vec::new());
    for path in files(paths) {
        let mut roots = Vec::new();
        match files::read(&path).and_then(|text| parse::documents(&text, &path)) {
            Ok(found) => found.into_iter().for_each(|root| document::unpack(root, &mut roots)),
            Err(error) => errors.push(*error),
        }
        let file: Arc<Path> = path.into();
        for mut root in roots {
            let (json, class) = (root.to_json(), document::classify(&root));
            document::strip(&mut root);
            let object = match class {
                Ok(Class::Ours(kind)) => Some(document::object(&root, kind)),
                Ok(_) => None,
                Err(error) => Some(Err(refusal(error))),
            };
            documents.push(Document {
                json,
                source: Source { file: file.clone(), root: Arc::new(root) },
                object,
            });
        }
    }
    (documents, errors)
}
