//! What each release stored and offered still works. Each folder here is the record of one release; see
//! docs/internals/testing.md.

#![cfg(test)]

mod chart;
mod flags;
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod manifests;
mod outputs;
mod release;
mod state;

#[rustfmt::skip]
#[path = "5bc0281/public_api.rs"]
mod public_api_5bc0281;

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

/// A release's `public_api.rs` checks nothing unless this file declares it as a module.
#[test]
fn the_public_api_of_every_release_is_compiled() {
    for release in Release::all() {
        let attribute = format!(r#"#[path = "{}/public_api.rs"]"#, release.name);
        assert!(include_str!("main.rs").contains(&attribute), "tests/releases/main.rs lacks {attribute}");
    }
}
