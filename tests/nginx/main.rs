//! Tidegate against nginx. Each seed makes one client's requests and the app's responses, which go through both
//! proxies. What the app and the client receive must be the same, except for the list in `differences.rs`.
//!
//! ```sh
//! cargo test --workspace --test nginx -- --ignored
//! NGINX_SEEDS=0..20000 cargo test --workspace --test nginx -- --ignored    # more seeds, or one such as 17
//! ```
//!
//! `TIDEGATE` names another binary to compare, such as a release's.

#![cfg(test)]

mod annotations;
mod app;
mod case;
mod client;
mod differences;
mod fragment;
mod generate;
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod http1;
mod oddities;
mod outcome;
mod proxies;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::{StreamExt, stream};

use case::{AppKind, Case};
use differences::{DELIBERATE, Difference};
use harness::Certificate;
use outcome::Outcome;
use proxies::Proxy;

/// Enough for each oddity to meet several transports.
const DEFAULT_SEEDS: Range<u64> = 0..950;
const CONCURRENT_CASES: usize = 24;

/// The result of one seed.
#[derive(Default)]
struct Comparison {
    /// The names of the deliberate differences that it showed.
    deliberate: BTreeSet<&'static str>,
    /// The first other difference, if any.
    failure: Option<Failure>,
}

struct Failure {
    /// Failures of one kind probably have one cause.
    kind: String,
    seed: u64,
    report: String,
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("NGINX_SEEDS") else { return DEFAULT_SEEDS };
    let number =
        |part: &str| part.parse().expect("NGINX_SEEDS must be a seed such as 17, or a range such as 0..5000");
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// nginx passes some malformed responses on, which spoils the client's connection for those that follow. In such a
/// case, each exchange gets a connection of its own.
async fn run_reference(case: &Case, nginx: &Proxy) -> Vec<Outcome> {
    if case.exchanges.iter().all(|exchange| exchange.oddity.is_none() || exchange.is_request_odd) {
        return client::run(case, nginx).await;
    }
    let mut outcomes = Vec::new();
    for exchange in &case.exchanges {
        outcomes.extend(client::run(&Case { exchanges: vec![exchange.clone()], ..*case }, nginx).await);
    }
    outcomes
}

async fn compare(seed: u64, nginx: &Proxy, tidegate: &Proxy) -> Comparison {
    let mut comparison = Comparison::default();
    let case = generate::case(seed);
    let mut equivalent = case.clone();
    for exchange in &mut equivalent.exchanges {
        for (name, difference) in DELIBERATE {
            if let Difference::Input(edit) | Difference::Both(edit, _) = difference {
                let before = exchange.clone();
                edit(exchange);
                if *exchange != before {
                    comparison.deliberate.insert(name);
                }
            }
        }
    }

    let (theirs, ours) = tokio::join!(run_reference(&equivalent, nginx), client::run(&case, tidegate));
    for ((exchange, theirs), ours) in case.exchanges.iter().zip(theirs).zip(ours) {
        let mut expected = theirs.clone();
        for (name, difference) in DELIBERATE {
            if let Difference::Outcome(edit) | Difference::Both(_, edit) = difference {
                let before = expected.clone();
                edit(exchange, &ours, &mut expected);
                if expected != before {
                    comparison.deliberate.insert(name);
                }
            }
        }
        if ours != expected || ours.is_faulty() {
            let adjusted = if expected == theirs { String::new() } else { format!("expected:\n{expected}") };
            let report = format!("{case}{exchange}nginx:\n{theirs}{adjusted}Tidegate:\n{ours}");
            let kind = format!("{}: {}", exchange.oddity.unwrap_or("no oddity"), ours.contrast(&expected));
            comparison.failure = Some(Failure { kind, seed, report });
            break;
        }
    }
    comparison
}

#[tokio::test]
#[ignore = "needs nginx on PATH"]
async fn tidegate_forwards_as_nginx_does_but_for_the_deliberate_differences() {
    let certificate = Certificate::new(&AppKind::ALL.map(AppKind::host));
    let (nginx, _nginx_process) = proxies::start_nginx(&certificate).await;
    let (tidegate, _tidegate_process) = proxies::start_tidegate(&certificate).await;
    let runs = stream::iter(seeds()).map(|seed| compare(seed, &nginx, &tidegate));
    let mut comparisons = runs.buffer_unordered(CONCURRENT_CASES);

    let mut deliberate = BTreeSet::new();
    let mut failures = BTreeMap::<String, Vec<Failure>>::new();
    while let Some(comparison) = comparisons.next().await {
        deliberate.extend(comparison.deliberate);
        if let Some(failure) = comparison.failure {
            failures.entry(failure.kind.clone()).or_default().push(failure);
        }
    }
    for (kind, failures) in &failures {
        let seeds: Vec<_> = failures.iter().map(|failure| failure.seed).take(20).collect();
        eprintln!("== {kind}, in {} seeds: {seeds:?}\n{}", failures.len(), failures[0].report);
    }
    assert_eq!(tidegate.app.strays(), [""; 0], "the app had requests that no client sent");
    assert!(failures.is_empty(), "{} kinds of difference; run one seed with NGINX_SEEDS=N", failures.len());

    if seeds() == DEFAULT_SEEDS {
        let unseen: Vec<_> =
            DELIBERATE.iter().map(|(name, _)| name).filter(|name| !deliberate.contains(*name)).collect();
        assert!(unseen.is_empty(), "no seed shows the differences {unseen:?}; remove them from the list");
    }
}
