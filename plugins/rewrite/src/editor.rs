//! Edits of a request's path, for rewrites and redirects alike.

use std::borrow::Cow;

use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use tidegate_plugin::path;
use tidegate_proto::{LazyPattern, PathEdit, Pattern};

/// What nginx escapes in a path that it has rewritten.
const ESCAPED_IN_PATHS: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// A [`PathEdit`] that is ready to be applied.
#[derive(Debug)]
#[non_exhaustive]
pub struct PathEditor {
    edit: Edit,
    skips_unmatched: bool,
}

#[derive(Debug)]
enum Edit {
    Whole(String),
    /// Neither text ends with a slash.
    Prefix {
        prefix: String,
        replacement: String,
    },
    Pattern {
        pattern: LazyPattern,
        template: String,
    },
}

impl PathEditor {
    /// `None` if the edit's expression is not valid.
    pub fn new(edit: &PathEdit) -> Option<Self> {
        let editor = Self::lazy(edit);
        if let Edit::Pattern { pattern, .. } = &editor.edit {
            pattern.get()?;
        }
        Some(editor)
    }

    /// Compiles the edit's expression when it is first needed. If that is not valid, [`Self::apply`] always fails.
    pub fn lazy(edit: &PathEdit) -> Self {
        let edit = match edit {
            PathEdit::Whole(path) => Edit::Whole(path.clone()),
            PathEdit::Prefix(prefix, replacement) => Edit::Prefix {
                prefix: prefix.trim_end_matches('/').into(),
                replacement: replacement.trim_end_matches('/').into(),
            },
            PathEdit::Pattern(pattern, template) => {
                Edit::Pattern { pattern: LazyPattern::new(pattern), template: template.clone() }
            }
        };
        Self { edit, skips_unmatched: false }
    }

    pub(crate) fn skipping_unmatched(self) -> Self {
        Self { skips_unmatched: true, ..self }
    }

    /// Whether a request for `uri` is to be edited.
    pub fn applies_to(&self, uri: &Uri) -> bool {
        if !self.skips_unmatched {
            return true;
        }
        let decoded = path::plain(uri.path());
        match &self.edit {
            Edit::Whole(_) => true,
            Edit::Prefix { prefix, .. } => strip_segments(&decoded, &path::plain(prefix)).is_some(),
            Edit::Pattern { pattern, .. } => {
                pattern.get().is_none_or(|pattern| pattern.is_match(decoded.as_bytes()))
            }
        }
    }

    /// The new path, with the query. `None` if the edit has made a dot segment, as from `/files..` and `/$1`.
    pub fn apply(&self, uri: &Uri) -> Option<String> {
        let raw = uri.path();
        let mut target = match &self.edit {
            Edit::Whole(path) => path.clone(),
            Edit::Prefix { prefix, replacement } => format!("{replacement}{}", after_prefix(raw, prefix)),
            Edit::Pattern { pattern, template } => substitute_groups(template, pattern.get()?, raw),
        };
        // A URL parser would take what follows two leading slashes for a host, and the rest for the path.
        target.replace_range(..target.len() - target.trim_start_matches(['/', '\\']).len(), "/");
        if path::resolve(target.split('?').next().unwrap_or_default()) != Ok(None) {
            return None;
        }
        // As in nginx, a template that ends with `?` drops the client's query.
        if matches!(&self.edit, Edit::Pattern { template, .. } if template.ends_with('?')) {
            target.pop();
        } else if let Some(query) = uri.query() {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(query);
        }
        Some(target)
    }

    /// `template` with the groups of the edit's expression, if that has one.
    pub(crate) fn with_groups(&self, template: &str, uri: &Uri) -> Option<String> {
        match &self.edit {
            Edit::Pattern { pattern, .. } => Some(substitute_groups(template, pattern.get()?, uri.path())),
            _ => Some(template.into()),
        }
    }
}

fn strip_segments<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// What follows the prefix. It keeps the client's encoding, unless the client encoded the prefix itself differently.
fn after_prefix<'a>(raw: &'a str, prefix: &str) -> Cow<'a, str> {
    if let Some(rest) = strip_segments(raw, prefix) {
        return rest.into();
    }
    let plain = path::plain(raw);
    path::escape(plain.strip_prefix(&*path::plain(prefix)).unwrap_or(&plain)).into_owned().into()
}

fn substitute_groups(template: &str, pattern: &Pattern, raw_path: &str) -> String {
    // The plain path has lost its backslashes and whatever is not UTF-8. It is used only if the rule matched no other.
    let mut decoded: Vec<u8> = percent_decode_str(raw_path).collect();
    decoded.dedup_by(|next, previous| *next == b'/' && *previous == b'/');
    let plain = path::plain(raw_path);
    let mut groups = pattern.groups(&decoded);
    if groups.is_empty() {
        groups = pattern.groups(plain.as_bytes());
    }
    let mut pieces = template.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let Some(number) = piece.chars().next().and_then(|digit| digit.to_digit(10)) else {
            result.extend(["$", piece]);
            continue;
        };
        let escaped = if result.contains('?') { NON_ALPHANUMERIC } else { ESCAPED_IN_PATHS };
        result.extend(percent_encode(groups.get(number as usize).copied().unwrap_or_default(), escaped));
        result += &piece[1..];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_keep_the_query_and_cannot_climb() {
        let prefix = |from: &str, to: &str| PathEdit::Prefix(from.into(), to.into());
        let pattern = |from: &str, to: &str| PathEdit::Pattern(from.into(), to.into());
        for (edit, uri, expected) in [
            (prefix("/api/", "/"), "/api", Some("/")),
            (prefix("/api", "/v2/"), "/api/a%2Fb?x=1", Some("/v2/a%2Fb?x=1")),
            (prefix("/api", "/v2"), "//%61pi/a%20b", Some("/v2/a%20b")),
            (pattern("^/shop(/|$)(.*)", "/$2"), "/shop/a%3Fb?x=1", Some("/a%3Fb?x=1")),
            (pattern("^/find/(.*)", "/?q=$1"), "/find/a&admin=1?x=1", Some("/?q=a%26admin%3D1&x=1")),
            (prefix("/api", "/"), "/api//x/admin", Some("/x/admin")),
            (prefix("/api", "/"), "/api/\\x/admin", Some("/x/admin")),
            (pattern("^/u/(.)(.*)", "/$1$2"), "/u/%C3%A9a", Some("/%C3%A9a")),
            (pattern("^/u/(.*)", "/$1"), "/u/CORP%5Cann/caf%E9/a%7Cb", Some("/CORP%5Cann/caf%E9/a%7Cb")),
            (pattern("^/u/(.*)", "/$1"), "/u%5Cann", Some("/ann")),
            (pattern("^/u/(.*)", "/$1?"), "/u/ann?x=1", Some("/ann")),
            (pattern("^/files(.*)", "/public/$1"), "/files../secret", None),
        ] {
            let edited = PathEditor::new(&edit).unwrap().apply(&uri.parse().unwrap());
            assert_eq!(edited.as_deref(), expected, "{uri}");
        }
    }
}
