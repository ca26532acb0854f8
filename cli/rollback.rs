//! `tidegate rollback`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tidegate_api::{Kind, Summary, closest, keys};
use tokio::time::{Instant, sleep};

use crate::target::{self, POLL_INTERVAL, Target, find_by_name, kind_and_name, parse_duration, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// A Knative Service
    name: String,
    /// The Revision that is to get all the traffic [default: the one that served before]
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
    /// The namespace [default: the context's, or else "default"]
    #[arg(short, long, value_parser = target::parse_namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    target: target::Args,
    /// How long to wait until every gateway has followed; 0s does not wait
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    timeout: Duration,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let target = Target::from_args(args.target).await?;
    let namespace = args.namespace.unwrap_or_else(|| target.default_namespace().into());
    let objects = target.list(&namespace).await?;
    let service = find_by_name(&args.name, &objects)
        .with_context(|| format!("in namespace {namespace} of {target}"))?;
    let name = kind_and_name(service);
    match service.kind() {
        Kind::Service => {}
        Kind::Revision => {
            bail!("{name} has no traffic of its own; name its Service, and give the Revision as --to")
        }
        _ => bail!("{name} has no Revisions; `kubectl rollout undo` rolls its workload back"),
    }
    let is_its_own =
        |object: &&Summary| object.is_revision && object.labels.get(keys::SERVICE) == Some(&service.name);
    let revisions = Vec::from_iter(objects.iter().filter(is_its_own));
    let to = match &args.to {
        Some(to) => named(&revisions, to),
        None => previous(service, &revisions),
    };
    let to = &to.with_context(|| format!("cannot roll {name} back"))?.name;

    target.roll_back(service, to).await.with_context(|| format!("cannot roll {name} back"))?;
    print_line(format!("returning the traffic of {name} to {to} in {target}"));
    if !args.timeout.is_zero() {
        wait(&target, service, to, args.timeout).await?;
        print_line(format!("{to} has all the traffic"));
    }
    Ok(ExitCode::SUCCESS)
}

fn named<'a>(revisions: &[&'a Summary], name: &str) -> anyhow::Result<&'a Summary> {
    let name = name.strip_prefix("revision/").unwrap_or(name);
    let revision = revisions.iter().find(|revision| revision.name == name).with_context(|| {
        let similar = closest(name, revisions.iter().map(|revision| revision.name.as_str()));
        let hint = similar.map(|similar| format!("; did you mean {similar:?}?")).unwrap_or_default();
        format!("it has no Revision {name:?}{hint}")
    })?;
    ensure!(
        !revision.switched_off,
        "{name} is stopped; `tidegate resume revision/{name}` switches it on again"
    );
    if let Some(reason) = &revision.unready {
        bail!("{name} is not ready ({reason}); choose another Revision");
    }
    Ok(revision)
}

/// Among the Revisions that are older than the newest one with traffic: the one with the largest share, or else the one
/// that had traffic last.
fn previous<'a>(service: &Summary, revisions: &[&'a Summary]) -> anyhow::Result<&'a Summary> {
    let share = |revision: &Summary| service.shares.get(&revision.name).copied();
    let serving = revisions.iter().filter(|revision| share(revision).is_some());
    let current =
        serving.max_by_key(|revision| generation(revision)).context("no Revision has traffic yet")?;
    let candidates = revisions.iter().copied().filter(|revision| {
        generation(revision) < generation(current)
            && revision.unready.is_none()
            && !revision.switched_off
            && !revision.was_rolled_back
    });
    candidates
        .max_by_key(|revision| (share(revision), revision.last_routed, generation(revision)))
        .with_context(|| format!("it has no usable Revision before {}; name one with --to", current.name))
}

fn generation(revision: &Summary) -> Option<i64> {
    revision.labels.get(keys::CONFIGURATION_GENERATION)?.parse().ok()
}

async fn wait(target: &Target, service: &Summary, to: &str, timeout: Duration) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        let objects = target.list(&service.namespace).await?;
        let service = find_by_name(&service.name, &objects)?;
        if service.shares.get(to) == Some(&100) && service.is_routed {
            return Ok(());
        }
        ensure!(
            started.elapsed() < timeout,
            "gave up waiting, though the rollback stands; `tidegate why {}` says what is in its way",
            service.name
        );
        sleep(POLL_INTERVAL).await;
    }
}
