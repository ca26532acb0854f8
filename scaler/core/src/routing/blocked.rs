//! Blocked routes. A route whose protection cannot be enforced refuses its requests instead of serving them
//! unprotected.

use tidegate_api::nginx::{AnnotationReport, SupportLevel};
use tidegate_proto::PathMatch;

/// The reason of the Event for a blocked route.
pub(crate) const ROUTE_BLOCKED: &str = "RouteBlocked";

/// A match for every path that an unusable regular expression could have matched, made from its literal prefix.
///
/// With `keeps_rank`, the match has the expression's precedence. Its requests could otherwise go to a shorter path
/// with weaker access rules. The price is that it also blocks other objects' paths under that prefix.
pub(crate) fn covering(pattern: &str, keeps_rank: bool) -> PathMatch {
    let body = pattern.strip_prefix('^').unwrap_or(pattern);
    let end = body.find(|character| "\\.+*?()|[]{}^$".contains(character)).unwrap_or(body.len());
    let (mut literal, rest) = (body[..end].to_owned(), &body[end..]);
    if has_alternatives(rest) {
        literal.clear();
    } else if rest.starts_with(['?', '*', '{']) {
        literal.pop();
    }
    let rank = if keeps_rank { pattern.len() } else { literal.trim_end_matches('/').len() };
    PathMatch::StartAnyCase(literal, rank)
}

/// Whether a `|` stands outside all groups and classes.
fn has_alternatives(pattern: &str) -> bool {
    let (mut depth, mut is_in_class, mut characters) = (0, false, pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => {
                characters.next();
            }
            '[' | ']' => is_in_class = character == '[',
            _ if is_in_class => {}
            '(' => depth += 1,
            ')' => depth -= 1,
            '|' if depth <= 0 => return true,
            _ => {}
        }
    }
    false
}

/// The reason and the message of the Event that an annotation calls for, if any.
pub(crate) fn warning_for(remark: &AnnotationReport) -> Option<(&'static str, String)> {
    let reason = if remark.standing == SupportLevel::Blocks { ROUTE_BLOCKED } else { "AnnotationIgnored" };
    Some((reason, format!("{} {}.", remark.annotation, remark.problem()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_covering_match_includes_all_that_its_expression_could_match() {
        for (pattern, expected) in [
            ("/admin/(?!x)(a|b)", "/admin/"),
            ("^/admins?/(?!x)", "/admin"),
            ("/a[|(](?!x)", "/a"),
            ("/a(?!x)|/b", ""),
            (r"/a\((?!x)|/b", ""),
        ] {
            assert_eq!(
                covering(pattern, true),
                PathMatch::StartAnyCase(expected.into(), pattern.len()),
                "{pattern}"
            );
        }
    }
}
