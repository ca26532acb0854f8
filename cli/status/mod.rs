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
use crate::target::{self, Place};

const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Each look at a cluster lists its objects.
const WATCH_CLUSTER_EVERY: Duration = Duration::from_secs(2);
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
    common: Common,
}

#[derive(clap::Args)]
pub struct WhyArgs {
    /// The app
    name: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The namespace [default: the context's]
    #[arg(short, long, value_parser = target::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    place: target::Args,
    /// Keep it up to date, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// How it is written
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    /// Where in the cluster Tidegate is installed
    #[arg(long, value_name = "NAMESPACE", default_value = "tidegate-system", env = "TIDEGATE_NAMESPACE")]
    #[arg(value_parser = target::namespace)]
    tidegate_namespace: String,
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

#[tokio::main(flavor = "current_thread")]
async fn show(
    Common { namespace, place, watch, output, tidegate_namespace }: Common,
    names: &[String],
    everywhere: bool,
    render: fn(&Overview) -> String,
) -> anyhow::Result<ExitCode> {
    let place = Place::find(place).await?;
    let is_local = matches!(place, Place::Local(_));
    let namespace = namespace.or_else(|| (!everywhere && !is_local).then(|| place.namespace().into()));
    let scope =
        namespace.as_ref().map_or_else(|| place.to_string(), |it| format!("namespace {it} of {place}"));
    let look = async || -> anyhow::Result<(String, String)> {
        let (mut overview, gap) = place.overview(namespace.as_deref(), &tidegate_namespace).await?;
        keep_named(&mut overview, names).with_context(|| format!("in {scope}"))?;
        let text = match output {
            Format::Text if overview.apps.is_empty() => String::new(),
            Format::Text => render(&overview),
            Format::Json if watch => serde_json::to_string(&overview)? + "\n",
            Format::Json => serde_json::to_string_pretty(&overview)? + "\n",
        };
        Ok((text, remarks(&overview, gap, &scope)))
    };

    let redraws = watch && output == Format::Text && stdout().is_terminal();
    let mut shown = None;
    loop {
        let latest = match look().await {
            Ok(latest) => latest,
            // A watch outlasts a restart of what it watches.
            Err(error) if shown.is_some() => (String::new(), printable(&format!("error: {error:#}")) + "\n"),
            Err(error) => return Err(error),
        };
        if shown.as_ref() != Some(&latest) {
            let is_later_table = shown.is_some() && output == Format::Text;
            let before = if redraws {
                CLEAR_SCREEN
            } else if is_later_table {
                "\n"
            } else {
                ""
            };
            match write!(stdout(), "{before}{}", latest.0).and_then(|()| stdout().flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => written?,
            }
            let _ = write!(stderr(), "{}", latest.1);
        }
        if !watch {
            break;
        }
        shown = Some(latest);
        tokio::time::sleep(if is_local { WATCH_EVERY } else { WATCH_CLUSTER_EVERY }).await;
    }
    Ok(ExitCode::SUCCESS)
}

fn keep_named(overview: &mut Overview, names: &[String]) -> anyhow::Result<()> {
    let known = || overview.apps.iter().map(|app| app.name.as_str());
    if let Some(name) = names.iter().find(|name| !known().any(|known| known == *name)) {
        let hint = closest(name, known()).map(|it| format!("; did you mean {it:?}?")).unwrap_or_default();
        anyhow::bail!("there is no app {name:?}{hint}");
    }
    overview.apps.retain(|app| names.is_empty() || names.contains(&app.name));
    Ok(())
}

/// What the reader should know that the output lacks.
fn remarks(overview: &Overview, gap: Option<String>, scope: &str) -> String {
    let silent = overview.leader.as_ref().filter(|leader| leader.silent_gateways > 0);
    let remarks = [
        overview.apps.is_empty().then(|| format!("there are no apps in {scope}")),
        gap.map(|why| format!("note: requests and cold starts are not shown: {why}")),
        silent.map(|it| {
            format!("note: requests at {} of {} gateways are missing", it.silent_gateways, it.gateways)
        }),
    ];
    let warnings = overview.warnings.iter().map(|warning| format!("warning: {warning}"));
    remarks.into_iter().flatten().chain(warnings).map(|remark| printable(&remark) + "\n").collect()
}
