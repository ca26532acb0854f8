//! Checks that the reference pages in `docs/` agree with the code.

use std::collections::BTreeSet;

use serde_json::Map;
use tidegate_api::{Settings, known_annotations, nginx};

const SETTINGS: &str = include_str!("../../../../docs/reference/settings.md");
const INGRESS: &str = include_str!("../../../../docs/reference/ingress.md");
const ANNOTATIONS: &str = include_str!("../../../../docs/reference/annotations.md");

/// The first two cells of each table row that starts with a name.
fn rows(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.lines().filter(|line| line.starts_with("| `")).map(|line| {
        let mut cells = line.split('|').skip(1).map(str::trim);
        (cells.next().unwrap(), cells.next().unwrap())
    })
}

fn code_spans(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

#[test]
fn the_settings_page_lists_exactly_the_keys_that_exist() {
    let listed: BTreeSet<_> = rows(SETTINGS).flat_map(|(keys, _)| code_spans(keys)).collect();
    assert_eq!(listed, Settings::keys().collect());
}

#[test]
fn every_documented_default_is_the_default() {
    for (keys, default) in rows(SETTINGS).filter(|(_, default)| default.starts_with('`')) {
        let document: Map<_, _> =
            code_spans(keys).map(|key| (key.into(), default.trim_matches('`').into())).collect();
        assert_eq!(Settings::from_document(&document), Ok(Settings::default()), "{keys}");
    }
}

#[test]
fn the_annotations_page_lists_exactly_the_annotations_that_are_known() {
    let listed: BTreeSet<_> = rows(ANNOTATIONS).flat_map(|(keys, _)| code_spans(keys)).collect();
    assert_eq!(listed, known_annotations().collect());
}

#[test]
fn the_ingress_page_lists_exactly_the_nginx_annotations_that_have_an_effect() {
    let (_, tables) = INGRESS.split_once("## Annotations").unwrap();
    let listed: BTreeSet<_> = rows(tables).flat_map(|(keys, _)| code_spans(keys)).collect();
    assert_eq!(listed, nginx::known().collect());
}
