//! `tidegate check`: applies the cluster's own rules to files, with no cluster.

use std::io::{Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use tidegate_manifest::{Diagnostics, Manifests, Severity};

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON files, and folders of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// The settings to check against, in place of the defaults
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let files = tidegate_manifest::files(&args.paths).len();
    anyhow::ensure!(files > 0, "no .yaml, .yml or .json file is in that folder; subfolders are not searched");
    let outcome = load(args);
    let warnings = outcome.as_ref().map_or_else(|refusal| &refusal.warnings, |manifests| &manifests.warnings);
    // The exit code is the verdict, even if the reader of the output has gone.
    for warning in warnings {
        let _ = writeln!(stderr(), "{warning}");
    }
    let objects = match &outcome {
        Ok(manifests) => &manifests.objects,
        Err(refusal) => {
            let _ = writeln!(stderr(), "{refusal}");
            return Ok(ExitCode::FAILURE);
        }
    };
    for loaded in objects {
        let _ = writeln!(stdout(), "ok: {} {}", loaded.object.kind(), loaded.object.key());
    }
    let warnings = warnings.iter().filter(|diagnostic| diagnostic.severity == Severity::Warning).count();
    let (objects, files, warnings) =
        (count(objects.len(), "object"), count(files, "file"), count(warnings, "warning"));
    let _ = writeln!(stdout(), "checked {objects} in {files}: no errors, {warnings}");
    Ok(ExitCode::SUCCESS)
}

fn load(args: &Args) -> Result<Manifests, Diagnostics> {
    let settings = args.settings.as_ref().map(tidegate_manifest::load_settings).transpose()?;
    tidegate_manifest::load(&args.paths, &settings.unwrap_or_default())
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
