//! `tidegate migrate`: reports what would block a move from Knative or from another gateway. It changes nothing.

use std::io::{Write, stderr, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use serde_json::{Map, Value, json};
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
  tidegate migrate -o values
  tidegate migrate -o manifests";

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
    /// Settings of your own, which win over the converted ones
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// What to print
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    /// The report, the settings and the objects to apply
    #[default]
    Text,
    /// The same, for programs
    Json,
    /// The settings alone, for --settings
    Settings,
    /// The settings alone, for helm -f
    Values,
    /// The Plugins and routes alone, for kubectl apply
    Manifests,
}

struct Found {
    inputs: Vec<Input>,
    /// A message for each file or kind that could not be read.
    unread: Vec<String>,
    skipped: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let given = args.settings.as_deref().map(read_settings).transpose()?.unwrap_or_default();
    let Found { inputs, unread, skipped } =
        if args.paths.is_empty() { read_cluster(args)? } else { read_files(&args.paths)? };
    let report = Report {
        unread,
        skipped,
        ..tidegate_migrate::review_with_settings(&inputs, &args.knative_namespace, &given)
    };
    // Write errors are ignored, so that the exit code describes the report even when the output is a closed pipe.
    let _ = write!(stdout(), "{}", render(&report, args.output)?);
    for message in report.skipped.iter().chain(&report.unread) {
        let _ = writeln!(stderr(), "{message}");
    }
    if matches!(args.output, Format::Settings | Format::Values)
        && report.settings.is_empty()
        && report.objects.iter().all(|entry| entry.kind != "ConfigMap")
    {
        let namespace = &args.knative_namespace;
        anyhow::bail!(
            "found no config-* ConfigMap in {namespace}, and none of ingress-nginx; name Knative's namespace with --knative-namespace"
        );
    }
    if !matches!(args.output, Format::Text | Format::Json) {
        let _ = writeln!(stderr(), "{}; run it without -o for the report", report.summary());
    }
    Ok(if report.is_clear() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn render(report: &Report, format: Format) -> anyhow::Result<String> {
    let (comments, settings) = (report.settings_comments(), serde_saphyr::to_string(&report.settings)?);
    let documents =
        report.manifests.iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?)));
    let manifests = documents.collect::<anyhow::Result<String>>()?;
    Ok(match format {
        Format::Manifests => manifests,
        Format::Json => serde_json::to_string_pretty(report)? + "\n",
        Format::Settings => comments + &settings,
        Format::Values => comments + &serde_saphyr::to_string(&json!({"settings": report.settings}))?,
        Format::Text if report.objects.is_empty() => {
            "found no Knative object and no Ingress, and no route of Gateway API or Istio\n".into()
        }
        Format::Text => {
            let mut text: String = report.objects.iter().map(|entry| format!("{entry}\n")).collect();
            let settings = if report.settings.is_empty() { "" } else { &settings };
            for (title, yaml) in [("settings", settings), ("manifests", &manifests)] {
                if !yaml.is_empty() {
                    text.push_str(&format!("\n{title}:\n"));
                    text.extend(yaml.lines().map(|line| format!("  {}\n", Printable(line))));
                }
            }
            format!("{text}\n{}\n", report.summary())
        }
    })
}

fn read_settings(path: &Path) -> anyhow::Result<Map<String, Value>> {
    tidegate_manifest::load_settings(path)
        .map_err(|diagnostics| anyhow!("the settings cannot be used:\n{diagnostics}"))?;
    let (documents, _) = tidegate_manifest::survey(&[path]);
    Ok(documents.first().and_then(|document| document.json.as_object()).cloned().unwrap_or_default())
}

fn read_files(paths: &[PathBuf]) -> anyhow::Result<Found> {
    let has_files = !tidegate_manifest::files(paths).is_empty();
    ensure!(has_files, "no .yaml, .yml or .json file is in that folder; subfolders are not searched");
    let (documents, errors) = tidegate_manifest::survey(paths);
    let unread = errors.iter().map(ToString::to_string).collect();
    Ok(Found { inputs: documents.into_iter().map(Input::from).collect(), unread, skipped: Vec::new() })
}

fn read_cluster(args: &Args) -> anyhow::Result<Found> {
    let reading = async {
        let cluster = ClusterClient::connect(args.context.clone()).await.map_err(with_migrate_hint)?;
        let survey = cluster.survey(args.namespace.as_deref(), &args.knative_namespace);
        let survey = tokio::time::timeout(CLUSTER_READ_TIMEOUT, survey).await;
        survey
            .with_context(|| format!("the cluster at {} does not answer", cluster.url))?
            .map_err(with_migrate_hint)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let Survey { objects, forbidden, skipped } = runtime.block_on(reading)?;
    let unread =
        forbidden.iter().map(|message| format!("error: the report is incomplete: {}", Printable(message)));
    let skipped =
        skipped.iter().map(|message| format!("warning: not looked at: {}", Printable(message))).collect();
    Ok(Found { inputs: objects.into_iter().map(Input::stored).collect(), unread: unread.collect(), skipped })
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
