//! Normalises the request target, so that the path that rules match is the one that the app will serve.

use std::collections::BTreeSet;

use http::Method;
use http::uri::{PathAndQuery, Uri};
use memchr::memchr3;
use percent_encoding::percent_decode_str;
use pingora_http::RequestHeader;
use pingora_http::authority::{RawTargetAuthority, raw_target_authority};
use tidegate_plugin::{Refusal, path};

/// Each reading is matched against the table. No ordinary path has this many.
const MAX_READINGS: usize = 16;

/// What some servers do to a path before they route it, and others do not, in the order in which they do it.
const OPTIONAL_STEPS: [fn(&str) -> String; 6] = [
    without_authority,
    without_parameters,
    |path| path.replace("%2F", "/").replace("%2f", "/"),
    |path| path.replace('\\', "/").replace("%5C", "/").replace("%5c", "/"),
    |path| without_parameters(&path.replace("%3B", ";").replace("%3b", ";")),
    with_merged_slashes,
];

/// Brings the target into origin form, without dot segments, or refuses it. If the path changes, it returns the old URI.
pub(super) fn normalize(request: &mut RequestHeader) -> Result<Option<Uri>, Refusal> {
    // Pingora's header gives any target that it cannot parse the path `/`, but keeps its bytes for the wire.
    match request.raw_path() {
        [b'/', ..] => {}
        b"*" if request.method == Method::OPTIONS => return Ok(None),
        other if is_http_url(other) => request.set_uri(request.uri.clone()),
        _ => return Err(Refusal::BAD_REQUEST),
    }
    let Some(mut target) = path::resolve(request.uri.path()).map_err(|_| Refusal::BAD_REQUEST)? else {
        return Ok(None);
    };
    if let Some(query) = request.uri.query() {
        target.extend(["?", query]);
    }
    let original = request.uri.clone();
    let mut parts = original.clone().into_parts();
    parts.path_and_query = Some(PathAndQuery::try_from(target).map_err(|_| Refusal::BAD_REQUEST)?);
    request.set_uri(Uri::from_parts(parts).map_err(|_| Refusal::BAD_REQUEST)?);
    Ok(Some(original))
}

/// Whether servers might disagree on what this path names.
pub(super) fn may_be_ambiguous(path: &str) -> bool {
    memchr3(b'%', b';', b'\\', path.as_bytes()).is_some() || path.contains("//")
}

/// Every decoded path that a server could take this one for.
pub(super) fn readings(path: &str) -> Result<Vec<String>, Refusal> {
    let mut readings = BTreeSet::from([path.to_owned()]);
    for step in OPTIONAL_STEPS {
        let changed: Vec<_> = readings.iter().map(|reading| step(reading)).collect();
        readings.extend(changed);
        if readings.len() > MAX_READINGS {
            return Err(Refusal::BAD_REQUEST);
        }
    }
    Ok(readings.iter().map(|reading| decode_segments(reading)).collect())
}

fn is_http_url(target: &[u8]) -> bool {
    matches!(raw_target_authority(target), RawTargetAuthority::Absolute { scheme, .. }
        if scheme.eq_ignore_ascii_case(b"http") || scheme.eq_ignore_ascii_case(b"https"))
}

/// A URL parser, such as Node's `new URL(target, base)`, takes `//x/admin` for the path `/admin` of the host `x`.
fn without_authority(path: &str) -> String {
    const SLASHES: [char; 2] = ['/', '\\'];
    let after_slashes = path.trim_start_matches(SLASHES);
    if path.len() - after_slashes.len() < 2 {
        return path.into();
    }
    after_slashes.find(SLASHES).map_or("/", |end| &after_slashes[end..]).into()
}

/// Servlet containers take `/admin;x/s` for `/admin/s`.
fn without_parameters(path: &str) -> String {
    let names = path.split('/').map(|segment| segment.split_once(';').map_or(segment, |(name, _)| name));
    names.collect::<Vec<_>>().join("/")
}

fn with_merged_slashes(path: &str) -> String {
    let mut characters: Vec<_> = path.chars().collect();
    characters.dedup_by(|next, previous| *next == '/' && *previous == '/');
    characters.into_iter().collect()
}

/// A slash that is still escaped stays within its segment.
fn decode_segments(path: &str) -> String {
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().replace('/', "%2F");
    path.split('/').map(decode).collect::<Vec<_>>().join("/")
}
