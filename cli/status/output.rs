//! The flags that `status`, `why` and `routes` share, and how they print once or keep printing.

use std::io::{ErrorKind, IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;
use std::time::Duration;

use super::text::printable;
use crate::target::{self, Installation, Target};

const LOCAL_WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// Longer, because each refresh lists the cluster's objects.
const CLUSTER_WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(super) struct CommonArgs {
    /// The namespace [default: the context's]
    #[arg(short, long, value_parser = target::parse_namespace)]
    pub namespace: Option<String>,
    #[command(flatten)]
    target: target::Args,
    /// Keep it up to date, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// How it is written
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    installation: Installation,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    /// For people
    #[default]
    Text,
    /// One JSON object, or with --watch one a line
    Json,
}

/// Where a command looks, and how it prints.
pub(super) struct Viewer {
    pub target: Target,
    pub installation: Installation,
    /// `None` stands for all.
    pub namespace: Option<String>,
    watch: bool,
    format: Format,
}

/// What one refresh has found.
pub(super) struct Findings {
    pub text: String,
    pub json: String,
    /// Lines for standard error.
    pub notes: Vec<String>,
}

impl Viewer {
    pub async fn new(args: CommonArgs, all_namespaces: bool) -> anyhow::Result<Self> {
        let CommonArgs { namespace, target, watch, output: format, installation } = args;
        let target = Target::from_args(target).await?;
        let namespace = match (namespace, &target) {
            (None, Target::Cluster(_)) if !all_namespaces => Some(target.default_namespace().to_owned()),
            (given, _) => given,
        };
        Ok(Self { target, installation, namespace, watch, format })
    }

    /// Where it looks, for messages.
    pub fn scope(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("namespace {namespace} of {}", self.target),
            None => self.target.to_string(),
        }
    }

    pub fn to_json(&self, value: &impl serde::Serialize) -> serde_json::Result<String> {
        let json =
            if self.watch { serde_json::to_string(value) } else { serde_json::to_string_pretty(value) };
        Ok(json? + "\n")
    }

    /// Prints what `refresh` finds, and with `--watch` again whenever that changes.
    pub async fn show(
        &self,
        refresh: impl AsyncFn() -> anyhow::Result<Findings>,
    ) -> anyhow::Result<ExitCode> {
        let is_text = self.format == Format::Text;
        let redraws = self.watch && is_text && stdout().is_terminal();
        let mut previous = None;
        loop {
            let latest = match refresh().await {
                Ok(Findings { text, json, notes }) => (if is_text { text } else { json }, notes),
                // Once a watch has shown something, an error does not end it: Tidegate may just be restarting.
                Err(error) if previous.is_some() => (String::new(), vec![format!("error: {error:#}")]),
                Err(error) => return Err(error),
            };
            if previous.as_ref() != Some(&latest) {
                let separator = if redraws {
                    CLEAR_SCREEN
                } else if previous.is_some() && is_text {
                    "\n"
                } else {
                    ""
                };
                match write!(stdout(), "{separator}{}", latest.0).and_then(|()| stdout().flush()) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                    written => written?,
                }
                for line in latest.1.iter().flat_map(|note| note.lines()) {
                    let _ = writeln!(stderr(), "{}", printable(line));
                }
            }
            if !self.watch {
                break;
            }
            previous = Some(latest);
            let is_local = matches!(self.target, Target::Local(_));
            tokio::time::sleep(if is_local { LOCAL_WATCH_INTERVAL } else { CLUSTER_WATCH_INTERVAL }).await;
        }
        Ok(ExitCode::SUCCESS)
    }
}
