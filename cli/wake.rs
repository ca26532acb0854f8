//! `tidegate wake`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::{Timestamp, TimestampRound, Unit};
use tidegate_api::Summary;
use tidegate_core::overview::{App, State};
use tidegate_manifest::Printable;
use tokio::time::{Instant, sleep};

use crate::target::{self, POLL_INTERVAL, Target, find_by_name, kind_and_name, parse_duration, print_line};

/// A failure from before the command gets this long to be tried again.
const RETRY_GRACE: Duration = Duration::from_secs(35);

#[derive(clap::Args)]
pub struct Args {
    /// A Service, Knative's or one with a scale target
    name: String,
    /// How long to keep it awake, from now
    #[arg(long = "for", value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
    duration: Duration,
    /// The namespace [default: the context's, or else "default"]
    #[arg(short, long, value_parser = target::parse_namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    target: target::Args,
    /// How long to wait for it to be awake; 0s does not wait
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    installation: target::Installation,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let target = Target::from_args(args.target).await?;
    let namespace = args.namespace.unwrap_or_else(|| target.default_namespace().into());
    let objects = target.list(&namespace).await?;
    let service = find_by_name(&args.name, &objects)
        .with_context(|| format!("in namespace {namespace} of {target}"))?;
    let name = kind_and_name(service);
    ensure!(!service.is_revision, "{name} cannot be woken by itself; name its Service");
    if !args.duration.is_zero() {
        ensure!(!service.switched_off, "{name} is stopped; `tidegate resume` switches it on again");
        ensure!(service.stopped.is_none(), "{name} is outside its opening hours; change those to wake it");
    }

    let until =
        Timestamp::now().checked_add(args.duration)?.round(TimestampRound::new().smallest(Unit::Second))?;
    target.keep_awake(service, until).await.with_context(|| format!("cannot wake {name}"))?;
    if args.duration.is_zero() {
        print_line(format!("{name} may sleep again"));
        return Ok(ExitCode::SUCCESS);
    }
    print_line(format!("keeping {name} awake until {until} in {target}"));
    if !args.timeout.is_zero() {
        wait(&target, service, &args.installation, args.timeout).await?;
        print_line(format!("{name} is awake"));
    }
    Ok(ExitCode::SUCCESS)
}

async fn wait(
    target: &Target,
    service: &Summary,
    installation: &target::Installation,
    timeout: Duration,
) -> anyhow::Result<()> {
    let (started, name) = (Instant::now(), kind_and_name(service));
    let mut has_been_starting = false;
    loop {
        let (overview, _) = target.overview(Some(&service.namespace), installation).await?;
        let app = overview.apps.iter().find(|app| app.name == service.name);
        let app = app.with_context(|| format!("{name} has been deleted"))?;
        let sharing = Vec::from_iter(app.revisions.iter().filter(|revision| revision.percent > 0));
        // A Revision that is stopped by itself never wakes, and its share goes to the others.
        if sharing.iter().any(|revision| revision.state == State::Awake)
            && sharing.iter().all(|revision| matches!(revision.state, State::Awake | State::Stopped))
        {
            return Ok(());
        }
        if app.state == State::Failing && (has_been_starting || started.elapsed() > RETRY_GRACE) {
            bail!("{name} fails to start. {}", reasons(app));
        }
        has_been_starting |= app.state != State::Failing;
        ensure!(
            started.elapsed() < timeout,
            "gave up waiting, though {name} is still to wake. {}",
            reasons(app)
        );
        sleep(POLL_INTERVAL).await;
    }
}

fn reasons(app: &App) -> String {
    let all = app.reasons.iter().chain(app.revisions.iter().flat_map(|revision| &revision.reasons));
    let lines = all.flat_map(|reason| reason.text.lines()).map(|line| Printable(line).to_string());
    Vec::from_iter(lines).join("\n")
}
