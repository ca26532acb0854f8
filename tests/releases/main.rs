//! What each release stored and offered still works. Each folder here is the record of one release; see
//! docs/release-tests.md.

#![cfg(test)]

mod chart;
mod flags;
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod manifests;
mod outputs;
mod release;
mod state;

use release::Release;

/// A guide's examples run as doctests of `tidegate-plugin`, but only if that crate includes the guide by name.
#[test]
fn the_plugin_guide_of_every_release_is_a_doctest() {
    for release in Release::all() {
        let attribute = format!(
            r#"#[doc = include_str!("../../../tests/releases/{}/writing-a-plugin.md")]"#,
            release.name
        );
        let crate_root = include_str!("../../plugins/api/src/lib.rs");
        assert!(crate_root.contains(&attribute), "plugins/api/src/lib.rs lacks {attribute}");
    }
}
