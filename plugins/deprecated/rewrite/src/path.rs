//! Edits of a request's path, for rewrites and redirects alike.

use std::borrow::Cow;

use http::Uri;
use tidegate_plugin::path;
use tidegate_proto::{LazyPattern, PathEdit, Pattern};

#[derive(Debug)]
pub(crate) enum Edit {
    Whole(String),
    /// Neither ends with a slash.
    Prefix(String, String),
    Pattern(LazyPattern, String),
}

impl Edit {
    /// `None` if its expression is not valid.
    pub(crate) fn new(edit: &PathEdit) -> Option<Self> {
        Some(Self::lazy(edit))
            .filter(|edit| !matches!(edit, Self::Pattern(pattern, _) if pattern.get().is_none()))
    }

    pub(crate) fn lazy(edit: &PathEdit) -> Self {
        match edit {
            PathEdit::Whole(path) => Self::Whole(path.clone()),
            PathEdit::Prefix(from, to) => {
                Self::Prefix(from.trim_end_matches('/').into(), to.trim_end_matches('/').into())
            }
            PathEdit::Pattern(pattern, template) => {
                Self::Pattern(LazyPattern::new(pattern), template.clone())
            }
        }
    }

    /// The new path, with the query. `None` if the edit has made a dot segment, as from `/files..` and `/$1`.
    pub(crate) fn apply(&self, uri: &Uri) -> Option<String> {
        let raw = uri.path();
        let mut target = match self {
            Self::Whole(path) => path.clone(),
            Self::Prefix(from, to) => format!("{to}{}", after(raw, from)),
            Self::Pattern(pattern, template) => fill(template, pattern.get()?, &path::plain(raw)),
        };
        // A URL parser would take what follows two leading slashes for a host, and the rest for the path.
        target.replace_range(..target.len() - target.trim_start_matches(['/', '\\']).len(), "/");
        if path::resolve(target.split('?').next().unwrap_or_default()) != Ok(None) {
            return None;
        }
        if let Some(query) = uri.query() {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(query);
        }
        Some(target)
    }
}

/// What follows the prefix, as the client spelt it unless it spelt the prefix in another way.
fn after<'a>(raw: &'a str, prefix: &str) -> Cow<'a, str> {
    if let Some(rest) = raw.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        return rest.into();
    }
    let plain = path::plain(raw);
    path::escape(plain.strip_prefix(&*path::plain(prefix)).unwrap_or(&plain)).into_owned().into()
}

fn fill(template: &str, pattern: &Pattern, path: &str) -> String {
    let groups = pattern.groups(path.as_bytes());
    let mut pieces = template.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let Some(number) = piece.chars().next().and_then(|digit| digit.to_digit(10)) else {
            result.extend(["$", piece]);
            continue;
        };
        let is_in_query = result.contains('?');
        // A group can end in the middle of a character.
        for chunk in groups.get(number as usize).copied().unwrap_or_default().utf8_chunks() {
            let text = chunk.valid();
            result += &if is_in_query {
                tidegate_plugin::variables::escape(text).into()
            } else {
                path::escape(text)
            };
            result.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
        }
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
            (pattern("^/files(.*)", "/public/$1"), "/files../secret", None),
        ] {
            let edited = Edit::new(&edit).unwrap().apply(&uri.parse().unwrap());
            assert_eq!(edited.as_deref(), expected, "{uri}");
        }
    }
}
