//! Request targets with bytes that nginx passes on but Pingora's header type refuses, such as `"` in a query.
//!
//! Rules and plugins see such a target escaped. The app gets the client's own bytes.

use std::collections::HashMap;

use bytes::{BufMut, Bytes, BytesMut};
use http::{Method, Uri};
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

/// A head with this method and target, and with room for `fields` headers.
pub(super) fn new_head(method: Method, target: &[u8], fields: usize) -> Result<RequestHeader, Malformed> {
    if let Ok(head) = RequestHeader::build(&method, target, Some(fields))
        && head.raw_path_is_utf8()
    {
        return Ok(head);
    }
    let escaped = percent_encode(target, REFUSED_BY_PINGORA).to_string();
    let mut head = RequestHeader::build(method, escaped.as_bytes(), Some(fields))
        .map_err(|_| Malformed::new("the target is not valid"))?;
    if target.starts_with(b"/") {
        let without_fragment = target.split(|&byte| byte == b'#').next().unwrap_or(target);
        let mut parts = without_fragment.splitn(2, |&byte| byte == b'?').map(Bytes::copy_from_slice);
        let (path, query) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let original = OriginalTarget { escaped: head.uri.clone(), path, query };
        head.extensions_mut().insert(original);
    }
    Ok(head)
}

/// Writes the target in the client's own bytes, except for the parts that have been rewritten.
pub(super) fn write_target(head: &RequestHeader, output: &mut BytesMut) {
    let Some(original) = head.extensions.get::<OriginalTarget>() else {
        return output.put_slice(head.raw_path());
    };
    original.write_path(head.uri.path(), output);
    if let Some(query) = head.uri.query() {
        output.put_u8(b'?');
        let is_unchanged = original.escaped.query() == Some(query);
        output.put_slice(if is_unchanged { &original.query } else { query.as_bytes() });
    }
}

impl OriginalTarget {
    fn write_path(&self, path: &str, output: &mut BytesMut) {
        if path == self.escaped.path() {
            return output.put_slice(&self.path);
        }
        // Resolving dot segments or replacing a prefix leaves the other segments as they were.
        let originals: HashMap<_, _> =
            self.escaped.path().split('/').zip(self.path.split(|&byte| byte == b'/')).collect();
        for segment in path.split('/').skip(1) {
            output.put_u8(b'/');
            output.put_slice(originals.get(segment).unwrap_or(&segment.as_bytes()));
        }
    }
}
