//! `tidegate stop` and `tidegate resume`.

mod progress;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use tidegate_api::{Summary, parse_selector, selects};
use tokio::time::{Instant, sleep};

use self::progress::Progress;
use crate::target::{self, POLL_INTERVAL, Target, find_by_name, kind_and_name, parse_duration, print_line};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// The namespace [default: the context's, or else "default"]
    #[arg(short, long, value_parser = target::parse_namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    target: target::Args,
    /// Return only once it has taken effect
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration, requires = "wait")]
    timeout: Duration,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Selection {
    /// Services, Knative's or those with a scale target, or Revisions as revision/NAME
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The Services whose labels match, as in team=shop,tier!=db
    #[arg(short = 'l', long, value_parser = parse_selector)]
    selector: Option<LabelSelector>,
    /// Every Service in the namespace
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Stop,
    Resume,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args, action: Action) -> anyhow::Result<ExitCode> {
    let target = Target::from_args(args.target).await?;
    let namespace = args.namespace.unwrap_or_else(|| target.default_namespace().into());
    let objects = target.list(&namespace).await?;
    let selected =
        args.selection.select(&objects).with_context(|| format!("in namespace {namespace} of {target}"))?;
    let verb = match action {
        Action::Stop => "stop",
        Action::Resume => "resume",
    };
    for object in &selected {
        let name = kind_and_name(object);
        target
            .set_stopped(object, action == Action::Stop)
            .await
            .with_context(|| format!("cannot {verb} {name}"))?;
        print_line(match action {
            Action::Stop if object.switched_off => format!("{name} was stopped already"),
            Action::Stop => format!("stopping {name} in {target}"),
            Action::Resume if object.switched_off => format!("resuming {name} in {target}"),
            Action::Resume => format!("{name} was not stopped by hand"),
        });
    }
    if args.wait {
        wait(&target, &namespace, selected, action, args.timeout).await?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn wait(
    target: &Target,
    namespace: &str,
    mut pending: Vec<&Summary>,
    action: Action,
    timeout: Duration,
) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        let current = target.list(namespace).await?;
        let mut reasons = Vec::new();
        for object in std::mem::take(&mut pending) {
            let progress = match action {
                Action::Stop => progress::after_stop(object, &current),
                Action::Resume => progress::after_resume(object, &current),
            };
            match progress {
                Progress::Done(state) => print_line(format!("{} {state}", kind_and_name(object))),
                Progress::Pending(reason) => {
                    reasons.push(format!("{}: {reason}", kind_and_name(object)));
                    pending.push(object);
                }
            }
        }
        if pending.is_empty() {
            return Ok(());
        }
        ensure!(
            started.elapsed() < timeout,
            "gave up waiting, though the change stands; {}",
            reasons.join("; ")
        );
        sleep(POLL_INTERVAL).await;
    }
}

impl Selection {
    /// Fails if any name is unknown, so that a typo in one name leaves every object unchanged.
    fn select<'a>(&self, objects: &'a [Summary]) -> anyhow::Result<Vec<&'a Summary>> {
        if !self.names.is_empty() {
            return self.names.iter().map(|name| find_by_name(name, objects)).collect();
        }
        let selected: Vec<_> = objects
            .iter()
            .filter(|object| !object.is_revision)
            .filter(|service| {
                self.selector.as_ref().is_none_or(|selector| selects(selector, &service.labels))
            })
            .collect();
        ensure!(!selected.is_empty(), "no Service matches");
        Ok(selected)
    }
}
