//! Subcommands and flags, with their short forms, variables, defaults and values.

use crate::release::{Facts, Release};

/// Scripts call it, but the help does not list it.
const HIDDEN_SUBCOMMAND: &str = "crds";

#[test]
fn every_subcommand_and_flag_is_still_there() {
    for release in Release::all() {
        let (help, _) = release.run("-h");
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let subcommands = listed.map_while(|line| line.split_whitespace().next());
        let mut facts = facts_in("tidegate", &help);
        for subcommand in subcommands.filter(|name| *name != "help").chain([HIDDEN_SUBCOMMAND]) {
            let (help, _) = release.run(&format!("{subcommand} -h"));
            facts.extend(facts_in(&format!("tidegate {subcommand}"), &help));
        }
        release.assert_still_true("flags.txt", &facts);
    }
}

/// Reads lines such as `  -o, --output <FORMAT>  How it is written [default: text]`.
fn facts_in(command: &str, help: &str) -> Facts {
    let mut facts = Facts::new();
    for line in help.lines().map(str::trim).filter(|line| line.starts_with(['-', '<', '['])) {
        let (syntax, description) = line.split_once("  ").unwrap_or((line, ""));
        let words = Vec::from_iter(syntax.split([',', ' ']));
        // The names of placeholders are not part of the interface.
        let name = words.iter().find(|word| word.starts_with("--")).unwrap_or(&"ARGUMENT");
        let mut add = |fact: &str| {
            facts.insert(format!("{command} {name}: {fact}"));
        };
        add(if syntax.contains(['<', '[']) { "takes a value" } else { "takes no value" });
        if syntax.ends_with("...") {
            add("can be repeated");
        }
        if syntax.starts_with('-') && words[0] != *name {
            add(&format!("is also {}", words[0]));
        }
        for (note, _) in description.split('[').skip(1).filter_map(|rest| rest.split_once(']')) {
            match note.split_once(": ") {
                Some(("env", variable)) => add(&format!("reads {}", variable.trim_end_matches('='))),
                // A default of several words is a description, which may be reworded.
                Some(("default", value)) if !value.contains(' ') => add(&format!("defaults to {value}")),
                Some(("possible values", values)) => {
                    for value in values.split(", ") {
                        add(&format!("accepts {value}"));
                    }
                }
                _ => {}
            }
        }
    }
    facts
}
