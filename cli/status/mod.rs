//! `tidegate status` and `tidegate why`.

mod table;
mod text;
mod why;

use std::io::{ErrorKind, IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use tidegate_api::closest;
use tidegate_core::overview::Overview;

use self::text::printable;
use crate::target::{self, Target};

const LOCAL_WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// Longer, because each refresh lists the cluster's objects.
const CLUSTER_WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct StatusArgs {
    /// The apps to show [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Show every namespace, which is the default for `tidegate run`
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
pub struct WhyArgs {
    /// The app
    name: String,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
struct CommonArgs {
    /// The namespace [default: the context's]
    #[arg(short, long, value_parser = target::parse_namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    target: target::Args,
    /// Keep it up to date, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// How it is written
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    installation: target::Installation,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    /// For people
    #[default]
    Text,
    /// One JSON object, or with --watch one a line
    Json,
}

pub fn status(StatusArgs { names, all_namespaces, common }: StatusArgs) -> anyhow::Result<ExitCode> {
    show(common, &names, all_namespaces, table::render)
}

pub fn why(WhyArgs { name, common }: WhyArgs) -> anyhow::Result<ExitCode> {
    show(common, &[name], false, why::render)
}

/// What one refresh prints.
#[derive(PartialEq)]
struct Output {
    stdout: String,
    stderr: String,
}

#[tokio::main(flavor = "current_thread")]
async fn show(
    CommonArgs { namespace, target, watch, output: format, installation }: CommonArgs,
    names: &[String],
    all_namespaces: bool,
    render: fn(&Overview) -> String,
) -> anyhow::Result<ExitCode> {
    let target = Target::from_args(target).await?;
    let is_local = matches!(target, Target::Local(_));
    let namespace = match namespace {
        None if !all_namespaces && !is_local => Some(target.default_namespace().to_owned()),
        given => given,
    };
    let scope = match &namespace {
        Some(namespace) => format!("namespace {namespace} of {target}"),
        None => target.to_string(),
    };
    let refresh = async || -> anyhow::Result<Output> {
        let (mut overview, leader_error) = target.overview(namespace.as_deref(), &installation).await?;
        retain_named(&mut overview, names).with_context(|| format!("in {scope}"))?;
        let stdout = match format {
            Format::Text if overview.apps.is_empty() => String::new(),
            Format::Text => render(&overview),
            Format::Json if watch => serde_json::to_string(&overview)? + "\n",
            Format::Json => serde_json::to_string_pretty(&overview)? + "\n",
        };
        Ok(Output { stdout, stderr: notes(&overview, leader_error, &scope) })
    };

    let redraws = watch && format == Format::Text && stdout().is_terminal();
    let mut previous = None;
    loop {
        let latest = match refresh().await {
            Ok(latest) => latest,
            // Once a watch has shown something, an error does not end it: Tidegate may just be restarting.
            Err(error) if previous.is_some() => {
                Output { stdout: String::new(), stderr: printable(&format!("error: {error:#}")) + "\n" }
            }
            Err(error) => return Err(error),
        };
        if previous.as_ref() != Some(&latest) {
            let separator = if redraws {
                CLEAR_SCREEN
            } else if previous.is_some() && format == Format::Text {
                "\n"
            } else {
                ""
            };
            match write!(stdout(), "{separator}{}", latest.stdout).and_then(|()| stdout().flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => written?,
            }
            let _ = write!(stderr(), "{}", latest.stderr);
        }
        if !watch {
            break;
        }
        previous = Some(latest);
        tokio::time::sleep(if is_local { LOCAL_WATCH_INTERVAL } else { CLUSTER_WATCH_INTERVAL }).await;
    }
    Ok(ExitCode::SUCCESS)
}

/// Keeps only the named apps, or all of them if no name is given. An unknown name is an error.
fn retain_named(overview: &mut Overview, names: &[String]) -> anyhow::Result<()> {
    let known = || overview.apps.iter().map(|app| app.name.as_str());
    if let Some(name) = names.iter().find(|name| !known().any(|known| known == *name)) {
        let hint =
            closest(name, known()).map(|similar| format!("; did you mean {similar:?}?")).unwrap_or_default();
        anyhow::bail!("there is no app {name:?}{hint}");
    }
    overview.apps.retain(|app| names.is_empty() || names.contains(&app.name));
    Ok(())
}

/// The lines for standard error: what is missing from the output, and the overview's warnings.
fn notes(overview: &Overview, leader_error: Option<String>, scope: &str) -> String {
    let mut notes = Vec::new();
    if overview.apps.is_empty() {
        notes.push(format!("there are no apps in {scope}"));
    }
    if let Some(error) = leader_error {
        notes.push(format!("note: requests and cold starts are not shown: {error}"));
    }
    if let Some(leader) = &overview.leader
        && leader.silent_gateways > 0
    {
        notes.push(format!(
            "note: requests at {} of {} gateways are missing",
            leader.silent_gateways, leader.gateways
        ));
    }
    for warning in &overview.warnings {
        notes.push(format!("warning: {warning}"));
    }
    notes.iter().map(|note| printable(note) + "\n").collect()
}
