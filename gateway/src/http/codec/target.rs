//! Request targets with bytes that nginx passes on but Pingora's header type refuses, such as `"` in a query.
//!
//! Rules and plugins see such a target escaped. The app gets the client's own bytes.

use std::collections::HashMap;

use bytes::Bytes;
use http::Uri;
use http::uri::PathAndQuery;
use percent_encoding::{AsciiSet, percent_encode};
use pingora_http::RequestHeader;

use super::framing::Malformed;

/// Bytes beyond ASCII are always escaped too.
const REFUSED_BY_PINGORA: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

/// Kept in the extensions of a head whose target had to be escaped.
#[derive(Clone)]
struct OriginalTarget {
    escaped: Uri,
    path: Bytes,
    query: Bytes,
}

/// Gives a head the target that the client sent.
pub(super) fn set_target(head: &mut RequestHeader, target: Bytes) -> Result<(), Malformed> {
    if target.starts_with(b"/") {
        if let Ok(path) = PathAndQuery::from_maybe_shared(target.clone()) {
            head.set_uri(path.into());
            return Ok(());
        }
    } else if head.set_raw_path(&target).is_ok() && head.raw_path_is_utf8() {
        return Ok(());
    }
    let escaped = percent_encode(&target, REFUSED_BY_PINGORA).to_string();
    head.set_raw_path(escaped.as_bytes()).map_err(|_| Malformed::new("the target is not valid"))?;
    if target.starts_with(b"/") {
        let without_fragment = target.split(|&byte| byte == b'#').next().unwrap_or(&target);
        let mut parts = without_fragment.splitn(2, |&byte| byte == b'?').map(Bytes::copy_from_slice);
        let (path, query) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let original = OriginalTarget { escaped: head.uri.clone(), path, query };
        head.extensions_mut().insert(original);
    }
    Ok(())
}

/// Writes the target in the client's own bytes, except for the parts that have been rewritten.
pub(super) fn write_target(head: &RequestHeader, output: &mut Vec<u8>) {
    let Some(original) = head.extensions.get::<OriginalTarget>() else {
        return output.extend_from_slice(head.raw_path());
    };
    original.write_path(head.uri.path(), output);
    if let Some(query) = head.uri.query() {
        output.push(b'?');
        let is_unchanged = original.escaped.query() == Some(query);
        output.extend_from_slice(if is_unchanged { &original.query } else { query.as_bytes() });
    }
}

impl OriginalTarget {
    fn write_path(&self, path: &str, output: &mut Vec<u8>) {
        if path == self.escaped.path() {
            return output.extend_from_slice(&self.path);
        }
        // Resolving dot segments or replacing a prefix leaves the other segments as they were.
        let originals: HashMap<_, _> =
            self.escaped.path().split('/').zip(self.path.split(|&byte| byte == b'/')).collect();
        for segment in path.split('/').skip(1) {
            output.push(b'/');
            output.extend_from_slice(originals.get(segment).unwrap_or(&segment.as_bytes()));
        }
    }
}
