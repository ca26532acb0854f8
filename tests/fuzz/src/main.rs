//! libFuzzer's way into the target that `FUZZ_TARGET` names. `tests/fuzz/run` starts it.

#![no_main]

mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&str)> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("path") => targets::path,
    Ok("variables") => targets::variables,
    Ok("annotation") => targets::annotation,
    Ok("setting") => targets::setting,
    Ok("manifest") => targets::manifest,
    other => panic!("FUZZ_TARGET names no target: {other:?}"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(&String::from_utf8_lossy(bytes)));
