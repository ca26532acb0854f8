//! `tidegate stop` and `tidegate resume`.

mod progress;
mod selector;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tidegate_api::{Kind, Summary, closest, duration};
use tokio::time::{Instant, sleep};

use self::selector::Selector;
use crate::target::{self, Place};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// The namespace [default: the context's, or else "default"]
    #[arg(short, long, value_parser = target::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    place: target::Args,
    /// Return only once it has taken effect
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = limit, requires = "wait")]
    timeout: Duration,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Choice {
    /// Services, Knative's or those with a scale target, or Revisions as revision/NAME
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The Services whose labels match, as in team=shop,tier!=db
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Every Service in the namespace
    #[arg(long)]
    all: bool,
}

/// Stops what `args` names if `off`, and else resumes it.
pub fn run(args: Args, off: bool) -> anyhow::Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(switch(args, off))
}

async fn switch(args: Args, off: bool) -> anyhow::Result<ExitCode> {
    let place = Place::find(args.place).await?;
    let namespace = args.namespace.unwrap_or_else(|| place.namespace().into());
    let found = place.list(&namespace).await?;
    let chosen = args.choice.among(&found).with_context(|| format!("in namespace {namespace} of {place}"))?;
    for it in &chosen {
        let title = title(it);
        let verb = if off { "stop" } else { "resume" };
        place.switch(it, off).await.with_context(|| format!("cannot {verb} {title}"))?;
        say(match (off, it.switched_off) {
            (true, false) => format!("stopping {title} in {place}"),
            (false, true) => format!("resuming {title} in {place}"),
            (true, true) => format!("{title} was stopped already"),
            (false, false) => format!("{title} was not stopped by hand"),
        });
    }
    if args.wait {
        wait(&place, &namespace, chosen, off, args.timeout).await?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn wait(
    place: &Place,
    namespace: &str,
    mut pending: Vec<&Summary>,
    off: bool,
    limit: Duration,
) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        let found = place.list(namespace).await?;
        let mut delays = Vec::new();
        pending.retain(|it| {
            let progress = progress::of(it, &found, off);
            match &progress {
                Ok(state) => say(format!("{} {state}", title(it))),
                Err(delay) => delays.push(format!("{}: {delay}", title(it))),
            }
            progress.is_err()
        });
        if pending.is_empty() {
            return Ok(());
        }
        ensure!(
            started.elapsed() < limit,
            "gave up waiting, though the change stands; {}",
            delays.join("; ")
        );
        sleep(POLL).await;
    }
}

impl Choice {
    /// All or nothing, so that a slip in one name changes none.
    fn among<'a>(&self, found: &'a [Summary]) -> anyhow::Result<Vec<&'a Summary>> {
        if !self.names.is_empty() {
            return self.names.iter().map(|name| named(name, found)).collect();
        }
        let matches = |it: &&Summary| self.selector.as_ref().is_none_or(|wanted| wanted.matches(&it.labels));
        let chosen: Vec<_> = found.iter().filter(|it| !it.is_revision).filter(matches).collect();
        ensure!(!chosen.is_empty(), "no Service matches");
        Ok(chosen)
    }
}

fn named<'a>(text: &str, found: &'a [Summary]) -> anyhow::Result<&'a Summary> {
    let (kind, name) = match text.split_once('/') {
        None => (Kind::Service, text),
        Some(("service" | "ksvc" | "svc", name)) => (Kind::Service, name),
        Some(("revision" | "rev", name)) => (Kind::Revision, name),
        Some(_) => bail!("{text:?} is neither NAME nor revision/NAME; a namespace goes after -n"),
    };
    let of_kind = || found.iter().filter(move |it| it.is_revision == (kind == Kind::Revision));
    of_kind().find(|it| it.name == name).with_context(|| {
        let similar = closest(name, of_kind().map(|it| it.name.as_str()));
        let hint = similar.map(|it| format!("; did you mean {it:?}?")).unwrap_or_default();
        format!("there is no {kind} {name:?}{hint}")
    })
}

fn title(it: &Summary) -> String {
    format!("{} {}", it.kind(), it.key())
}

/// A reader that has gone away must not leave the work half done.
fn say(line: String) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn limit(text: &str) -> Result<Duration, &'static str> {
    duration::parse(text).ok_or("expected a duration such as 90s or 5m")
}
