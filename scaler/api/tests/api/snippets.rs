//! Whatever a snippet holds, it is either understood whole or blocks its route.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use proptest::prelude::*;
use proptest::sample::select;
use tidegate_api::nginx::{PREFIX, Policy};

const KINDS: &[&str] = &["auth-snippet", "configuration-snippet", "server-snippet"];
const KNOWN: &[&str] = &[
    "add_header X-A 'b;';",
    "deny all;",
    "return 404;",
    "location /a { deny all; }",
    "proxy_set_header X-B $host;",
    "sub_filter a \"b}\";",
    "# return 200;\n",
    "proxy_buffering off;",
];
const PIECES: &[&str] = &[
    "location",
    "return",
    "more_set_headers",
    "sub_filter",
    "auth_request_set",
    "allow",
    "~",
    "^~",
    "/",
    "(",
    "{",
    "}",
    ";",
    "'",
    "\"",
    "\\",
    "#",
    "$",
    "${",
    "$host",
    "444",
    "é",
    " ",
    " ",
    "\r\n",
    "\0",
];

fn policy(kind: &str, text: String) -> Policy {
    let annotations =
        [(format!("{PREFIX}{kind}"), text), (format!("{PREFIX}auth-url"), "http://auth.test/".into())];
    Policy::from_meta(&ObjectMeta { annotations: Some(annotations.into()), ..ObjectMeta::default() })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_unknown_directive_blocks_wherever_it_stands(
        mut directives in prop::collection::vec(select(KNOWN), 0..6),
        place: prop::sample::Index,
        unknown in select(&["satisfy any;", "location /b { auth_basic on; }", "if ($a) { return 403; }"][..]),
        kind in select(&KINDS[1..]),
    ) {
        prop_assert!(!policy(kind, directives.join(" ")).is_blocked());
        directives.insert(place.index(directives.len() + 1), unknown);
        prop_assert!(policy(kind, directives.join(" ")).is_blocked());
    }

    #[test]
    fn any_text_gets_one_report_that_explains_a_block(pieces in prop::collection::vec(select(PIECES), 0..24), kind in select(KINDS)) {
        let policy = policy(kind, pieces.concat());
        let reports: Vec<_> = policy.remarks.iter().filter(|report| report.annotation.ends_with(kind)).collect();
        prop_assert_eq!(reports.len(), 1);
        prop_assert!(!policy.is_blocked() || reports[0].note.contains("; "), "{:?}", reports[0]);
    }
}
