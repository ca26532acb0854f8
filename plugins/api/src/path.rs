//! Paths as rules see them.
//!
//! Apps differ in what they decode and resolve. So rules see a path fully decoded, and its dot
//! segments are resolved before it is forwarded, so that no app can resolve them differently.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const NOT_IN_PATHS: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'`')
    .add(b'{')
    .add(b'}');

/// The path holds a NUL, or a dot segment that only some apps would take for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ambiguous;

/// The path without its `.` and `..` segments, if it has any. Nothing else in it changes.
pub fn resolve(raw: &str) -> Result<Option<String>, Ambiguous> {
    if !has_escape_or_slash_before(raw, b'.') {
        return Ok(None);
    }
    let (mut kept, mut changed) = (Vec::new(), false);
    let mut segments = raw.split('/').skip(1).peekable();
    while let Some(segment) = segments.next() {
        let decoded = percent_decode_str(segment).decode_utf8_lossy();
        if is_dots(&decoded) {
            changed = true;
            if decoded == ".." {
                while kept.pop() == Some("") {}
            }
            // A dot segment at the end leaves a trailing slash.
            if segments.peek().is_none() {
                kept.push("");
            }
        } else if decoded.contains('\0') || hides_dots(&decoded) {
            return Err(Ambiguous);
        } else {
            kept.push(segment);
        }
    }
    Ok(changed.then(|| format!("/{}", kept.join("/"))))
}

/// The path with its escapes decoded and its runs of slashes merged.
pub fn plain(raw: &str) -> Cow<'_, str> {
    if !has_escape_or_slash_before(raw, b'/') {
        return raw.into();
    }
    let mut merged = String::with_capacity(raw.len());
    for character in percent_decode_str(raw).decode_utf8_lossy().chars() {
        let is_slash = matches!(character, '/' | '\\');
        if !(is_slash && merged.ends_with('/')) {
            merged.push(if is_slash { '/' } else { character });
        }
    }
    merged.into()
}

/// Escapes what [`plain`] has decoded.
pub fn escape(plain: &str) -> Cow<'_, str> {
    utf8_percent_encode(plain, NOT_IN_PATHS).into()
}

/// Whether the path has a `%`, a backslash, or a slash followed by `next`. Every request asks, so it is one pass.
fn has_escape_or_slash_before(raw: &str, next: u8) -> bool {
    let mut previous = 0;
    raw.bytes().any(|byte| {
        matches!(byte, b'%' | b'\\') || (std::mem::replace(&mut previous, byte), byte) == (b'/', next)
    })
}

fn is_dots(segment: &str) -> bool {
    matches!(segment, "." | "..")
}

/// Some servers split at encoded slashes or backslashes, and some drop what follows a semicolon.
fn hides_dots(segment: &str) -> bool {
    segment.split(['/', '\\']).any(|part| is_dots(part.split(';').next().unwrap_or(part)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn dot_segments_are_resolved_and_nothing_else_changes() {
        for (raw, expected) in [
            ("/a//b%2Fc/.well-known/x..", None),
            ("/public/../admin", Some("/admin")),
            ("/public/%2e%2E/admin%20x", Some("/admin%20x")),
            ("/public//../admin", Some("/admin")),
            ("/../../a/.", Some("/a/")),
            ("/a/..", Some("/")),
        ] {
            assert_eq!(resolve(raw), Ok(expected.map(String::from)), "{raw}");
        }
        for raw in ["/public/..%2fadmin", "/public/..;x/admin", "/public/..\\admin", "/a%5c.", "/a%00"] {
            assert_eq!(resolve(raw), Err(Ambiguous), "{raw}");
        }
    }

    #[test]
    fn every_spelling_of_a_path_has_one_plain_form() {
        for raw in ["/admin/x", "//admin///x", "/%61dmin%2Fx", "/admin\\x"] {
            assert_eq!(plain(raw), "/admin/x");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn no_app_finds_a_dot_segment_in_what_is_forwarded(
            parts in prop::collection::vec(select(&["/", ".", "..", "%2e", "%2F", "%5c", ";", "a", "%", "é"][..]), 0..9),
        ) {
            let raw = format!("/{}", parts.concat());
            if let Ok(resolved) = resolve(&raw) {
                let forwarded = resolved.unwrap_or(raw);
                prop_assert_eq!(resolve(&forwarded), Ok(None));
                let seen = plain(&forwarded);
                prop_assert!(!seen.split('/').any(is_dots), "{}", seen);
                let again = escape(&seen);
                prop_assert_eq!(&plain(&again), &seen);
            }
        }
    }
}
