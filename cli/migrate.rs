//! `tidegate migrate`: reports what would block a move from Knative or ingress-nginx. It changes nothing.

use std::io::{Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde_json::json;
use tidegate_kubernetes::{ClusterClient, ClusterError, Survey};
use tidegate_manifest::Printable;
use tidegate_migrate::{Input, Report};

use crate::target::parse_namespace;

const CLUSTER_READ_TIMEOUT: Duration = Duration::from_secs(60);

const EXAMPLES: &str = "\
Examples:
  tidegate migrate
  tidegate migrate --context prod -n shop -o json
  tidegate migrate services/ ingress.yaml
  tidegate migrate -o values";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// YAML or JSON files, and folders of them [default: the cluster]
    #[arg(value_name = "FILE|DIR", conflicts_with_all = ["namespace", "context"])]
    paths: Vec<PathBuf>,
    /// The one namespace to report on [default: all]
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// The kubeconfig's context to read [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Where Knative's config-* ConfigMaps are
    #[arg(long, value_name = "NAMESPACE", default_value = "knative-serving", value_parser = parse_namespace)]
    knative_namespace: String,
    /// What to print
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    /// The report and the settings
    #[default]
    Text,
    /// The same, for programs
    Json,
    /// The settings alone, for --settings
    Settings,
    /// The settings alone, for helm -f
    Values,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (inputs, unread) = if args.paths.is_empty() { read_cluster(args)? } else { read_files(&args.paths)? };
    let report = Report { unread, ..tidegate_migrate::review(&inputs, &args.knative_namespace) };
    // Write errors are ignored, so that the exit code describes the report even when the output is a closed pipe.
    let _ = write!(stdout(), "{}", render(&report, args.output)?);
    for message in &report.unread {
        let _ = writeln!(stderr(), "{message}");
    }
    if matches!(args.output, Format::Settings | Format::Values) {
        if report.objects.iter().all(|entry| entry.kind != "ConfigMap") {
            let namespace = &args.knative_namespace;
            anyhow::bail!(
                "found no config-* ConfigMap in {namespace}; name Knative's namespace with --knative-namespace"
            );
        }
        let _ = writeln!(stderr(), "{}; run it without -o for the report", report.summary());
    }
    Ok(if report.is_clear() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn render(report: &Report, format: Format) -> anyhow::Result<String> {
    let (comments, settings) = (report.settings_comments(), serde_saphyr::to_string(&report.settings)?);
    Ok(match format {
        Format::Json => serde_json::to_string_pretty(report)? + "\n",
        Format::Settings => comments + &settings,
        Format::Values => comments + &serde_saphyr::to_string(&json!({"settings": report.settings}))?,
        Format::Text if report.objects.is_empty() => "found no Knative object and no Ingress\n".into(),
        Format::Text => {
            let mut text: String = report.objects.iter().map(|entry| format!("{entry}\n")).collect();
            if !report.settings.is_empty() {
                text.push_str("\nsettings:\n");
                text.extend(settings.lines().map(|line| format!("  {}\n", Printable(line))));
            }
            format!("{text}\n{}\n", report.summary())
        }
    })
}

/// Returns the objects, and a message for each file that could not be read.
fn read_files(paths: &[PathBuf]) -> anyhow::Result<(Vec<Input>, Vec<String>)> {
    let has_files = !tidegate_manifest::files(paths).is_empty();
    ensure!(has_files, "no .yaml, .yml or .json file is in that folder; subfolders are not searched");
    let (documents, errors) = tidegate_manifest::survey(paths);
    Ok((documents.into_iter().map(Input::from).collect(), errors.iter().map(ToString::to_string).collect()))
}

/// Returns the objects, and a message for each kind that the user may not list.
fn read_cluster(args: &Args) -> anyhow::Result<(Vec<Input>, Vec<String>)> {
    let reading = async {
        let cluster = ClusterClient::connect(args.context.clone()).await.map_err(with_migrate_hint)?;
        let survey = cluster.survey(args.namespace.as_deref(), &args.knative_namespace);
        let survey = tokio::time::timeout(CLUSTER_READ_TIMEOUT, survey).await;
        survey
            .with_context(|| format!("the cluster at {} does not answer", cluster.url))?
            .map_err(with_migrate_hint)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let Survey { objects, forbidden } = runtime.block_on(reading)?;
    let unread =
        forbidden.iter().map(|message| format!("error: the report is incomplete: {}", Printable(message)));
    Ok((objects.into_iter().map(Input::stored).collect(), unread.collect()))
}

/// Replaces the usual hint, which points to `tidegate run`. For this command the alternative is to name files.
fn with_migrate_hint(error: ClusterError) -> anyhow::Error {
    match error {
        ClusterError::Config(message) => {
            anyhow!("cannot use the kubeconfig: {message}; choose a --context, or name files")
        }
        ClusterError::Unreachable(message) => {
            anyhow!("cannot reach the cluster: {message}; check the context, or name files")
        }
        other => other.into(),
    }
}
