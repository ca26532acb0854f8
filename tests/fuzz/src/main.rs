//! libFuzzer's entry to the target that `FUZZ_TARGET` names. `tests/fuzz/run` starts it.

#![no_main]

/// The gateway's HTTP/1 codec is private to its crate, so it is compiled into this one too.
#[path = "../../../gateway/src/http/codec/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the gateway uses more of it than the targets do")]
mod codec;
mod text;
mod wire;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("path") => |bytes| text::path(&String::from_utf8_lossy(bytes)),
    Ok("variables") => |bytes| text::variables(&String::from_utf8_lossy(bytes)),
    Ok("annotation") => |bytes| text::annotation(&String::from_utf8_lossy(bytes)),
    Ok("setting") => |bytes| text::setting(&String::from_utf8_lossy(bytes)),
    Ok("manifest") => |bytes| text::manifest(&String::from_utf8_lossy(bytes)),
    Ok("request") => wire::request,
    Ok("response") => wire::response,
    other => panic!("FUZZ_TARGET names no target: {other:?}"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
