//! Finds the text that a regular expression cannot match without, so that most paths need not be tried against it.
//!
//! `regex-syntax` extracts only prefixes and suffixes, and spells out each case of a literal that ignores case.

use regex_syntax::hir::{Class, Hir, HirKind};

/// The runs of literal characters that are neither optional nor alternatives, in lower case.
pub(crate) fn required_literals(syntax: &Hir) -> Vec<Box<[u8]>> {
    let mut bytes = Vec::new();
    flatten(syntax, &mut bytes);
    let runs = bytes.split(Option::is_none).filter(|run| !run.is_empty());
    runs.map(|run| run.iter().flatten().map(u8::to_ascii_lowercase).collect()).collect()
}

/// `None` stands for any part that is not a literal.
fn flatten(syntax: &Hir, bytes: &mut Vec<Option<u8>>) {
    match syntax.kind() {
        HirKind::Empty | HirKind::Look(_) => {}
        HirKind::Literal(literal) => bytes.extend(literal.0.iter().copied().map(Some)),
        HirKind::Class(class) => bytes.push(letter_in_either_case(class)),
        HirKind::Capture(group) => flatten(&group.sub, bytes),
        HirKind::Concat(parts) => {
            for part in parts {
                flatten(part, bytes);
            }
        }
        HirKind::Repetition(_) | HirKind::Alternation(_) => bytes.push(None),
    }
}

/// The parser turns `(?i)a` into `[Aa]`.
fn letter_in_either_case(class: &Class) -> Option<u8> {
    let class = match class {
        Class::Bytes(class) => class.clone(),
        Class::Unicode(class) => class.to_byte_class()?,
    };
    let [upper, lower] = class.ranges() else { return None };
    let is_one_letter =
        upper.len() == 1 && lower.len() == 1 && upper.start().eq_ignore_ascii_case(&lower.start());
    is_one_letter.then_some(lower.start())
}

#[cfg(test)]
mod tests {
    use crate::Pattern;

    #[test]
    fn only_what_every_match_has_is_required() {
        for (pattern, expected) in [
            (r"(?i)^/Shop/(\w+)/v[0-9]/(cart)$", &["/shop/", "/v", "/cart"][..]),
            ("/items?/all", &["/item", "/all"]),
            ("/(de|en)/x", &["/", "/x"]),
            ("/a|/b.c", &[]),
            ("/[ac]/[A-Za-z]", &["/", "/"]),
        ] {
            let pattern = Pattern::new(pattern).unwrap();
            let found: Vec<_> = pattern.required_literals().iter().map(|text| &**text).collect();
            assert_eq!(found, expected.iter().map(|text| text.as_bytes()).collect::<Vec<_>>(), "{pattern:?}");
        }
    }
}
