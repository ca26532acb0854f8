//! No input panics, and input that would cost too much is refused.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tidegate_api::{Admit, Object, Settings};

use crate::{SHOP, load_bytes, parse};

#[test]
fn each_limit_is_named_in_its_refusal() {
    let chain = |levels: usize, link: fn(usize) -> String| {
        (1..levels).fold("a0: &a0 x\n".to_owned(), |text, level| {
            format!("{text}a{level}: &a{level} {}\n", link(level - 1))
        })
    };
    for (text, limit) in [
        ("#".repeat((8 << 20) + 1), "larger than 8 MiB"),
        ("[".repeat(100_000), "deeper than 64"),
        ("- ".repeat(100_000), "deeper than 64"),
        ("{\"a\":".repeat(100_000) + "1" + &"}".repeat(100_000), "deeper than 64"),
        (chain(100, |below| format!("[*a{below}]")), "deeper than 64"),
        (chain(30, |below| format!("[{}]", format!("*a{below},").repeat(9))), "aliases expand"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100)), "aliases expand"),
        ("a: &a [*a]".into(), "inside the value"),
        ("- a\n".repeat(500_001), "500000 values"),
    ] {
        let refusal = load_bytes(text.as_bytes()).unwrap_err().to_string();
        assert!(refusal.contains(limit), "{limit}: {refusal}");
    }
}

const VALUES: &[&str] = &[
    "",
    "~",
    "0",
    "-1",
    "1.5",
    "99999999999999999999",
    "-9223372036854775808",
    "9223372036854775807",
    "no",
    "x",
    "é",
    "\"\"",
    "\"0\"",
    "[]",
    "{}",
    "[~]",
    "[{}]",
    "*labels",
    "&a",
    "|",
    "'",
    "\"\\0\"",
    "!!binary a",
    "? a",
];

/// The sample with some lines dropped, doubled, shifted, cut short or given another value.
fn mutated() -> impl Strategy<Value = String> {
    prop::collection::vec((any::<Index>(), 0..8, select(VALUES)), 1..4).prop_map(|edits| {
        let mut lines: Vec<String> = SHOP.lines().map(String::from).collect();
        for (index, edit, value) in edits {
            let line = index.get_mut(&mut lines);
            *line = match edit {
                0 => String::new(),
                1 => format!("{line}\n{line}"),
                2 => line.replacen("  ", "", 1),
                3 => line.chars().take(line.len() / 2).collect(),
                _ => format!("{}: {value}", line.split(':').next().unwrap()),
            };
        }
        lines.join("\n")
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_mutated_manifest_is_refused_with_a_line_or_admitted_for_good(text in mutated()) {
        let manifests = match parse(&text) {
            Ok(manifests) => manifests,
            Err(refusal) => {
                prop_assert!(refusal.errors.iter().all(|error| error.position.is_some() && !error.finding.fix.is_empty()));
                return Ok(());
            }
        };
        for loaded in manifests.objects {
            let mut again = Object::from_json(serde_json::to_value(&loaded.object).unwrap()).unwrap();
            again.apply_defaults(None, &Settings::default());
            prop_assert_eq!(&again, &loaded.object);
            prop_assert_eq!(again.validate(Some(&loaded.object), &Settings::default()).errors, []);
        }
    }

    #[test]
    fn any_value_of_any_setting_is_read_or_refused_on_its_line(key in select(Settings::keys().collect::<Vec<_>>()), value in select(VALUES)) {
        if let Err(refusal) = tidegate_manifest::parse_settings(&format!("{key}: {value}"), "settings.yaml") {
            prop_assert!(refusal.to_string().starts_with("settings.yaml:1:"), "{refusal}");
        }
    }
}
