//! `tidegate check`: applies the cluster's own rules to files, with no cluster.

use std::io::{Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use tidegate_api::Settings;
use tidegate_manifest::{Diagnostics, Manifests, Severity};
use tidegate_plugin::Registry;

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON files, and folders of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// The settings to check against, in place of the defaults
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
}

pub fn run(args: &Args, registry: Registry) -> anyhow::Result<ExitCode> {
    let files = tidegate_manifest::files(&args.paths).len();
    anyhow::ensure!(files > 0, "no .yaml, .yml or .json file is in that folder; subfolders are not searched");
    let result = load(args, registry);
    let warnings = match &result {
        Ok(manifests) => &manifests.warnings,
        Err(diagnostics) => &diagnostics.warnings,
    };
    // Write errors are ignored, so that the exit code describes the files even when the output is a closed pipe.
    for warning in warnings {
        let _ = writeln!(stderr(), "{warning}");
    }
    let objects = match &result {
        Ok(manifests) => &manifests.objects,
        Err(diagnostics) => {
            let _ = writeln!(stderr(), "{diagnostics}");
            return Ok(ExitCode::FAILURE);
        }
    };
    for loaded in objects {
        let _ = writeln!(stdout(), "ok: {} {}", loaded.object.kind(), loaded.object.key());
    }
    let warnings = warnings.iter().filter(|diagnostic| diagnostic.severity == Severity::Warning).count();
    let objects = pluralize(objects.len(), "object");
    let files = pluralize(files, "file");
    let warnings = pluralize(warnings, "warning");
    let _ = writeln!(stdout(), "checked {objects} in {files}: no errors, {warnings}");
    Ok(ExitCode::SUCCESS)
}

fn load(args: &Args, registry: Registry) -> Result<Manifests, Diagnostics> {
    let mut settings = Settings::default().with_plugin_types(registry);
    if let Some(path) = &args.settings {
        settings = tidegate_manifest::load_settings_over(settings, path)?;
    }
    tidegate_manifest::load(&args.paths, &settings)
}

fn pluralize(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
