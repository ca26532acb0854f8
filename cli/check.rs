//! `tidegate check`: applies the cluster's own rules to files, with no cluster.

use std::io::{Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use tidegate_api::{SecretData, Settings, Source};
use tidegate_core::overview::pluralize;
use tidegate_core::preview::{self, Impact};
use tidegate_manifest::{Diagnostic, Diagnostics, Manifests, Severity};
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
    let objects = pluralize(objects.len() as u64, "object");
    let files = pluralize(files as u64, "file");
    let warnings = pluralize(warnings as u64, "warning");
    let _ = writeln!(stdout(), "checked {objects} in {files}: no errors, {warnings}");
    Ok(ExitCode::SUCCESS)
}

fn load(args: &Args, registry: Registry) -> Result<Manifests, Diagnostics> {
    let mut settings = Settings::default().with_plugin_types(registry);
    if let Some(path) = &args.settings {
        settings = tidegate_manifest::load_settings_over(settings, path)?;
    }
    let (mut manifests, mut errors) = tidegate_manifest::load_partly(&args.paths, &settings);
    for diagnostic in preview(&manifests, settings) {
        if diagnostic.severity == Severity::Error { &mut errors } else { &mut manifests.warnings }
            .push(diagnostic);
    }
    if errors.is_empty() { Ok(manifests) } else { Err(Diagnostics { errors, warnings: manifests.warnings }) }
}

/// What depends on other objects or on the settings is no error, since a cluster may have others than these.
fn preview(manifests: &Manifests, settings: Settings) -> Vec<Diagnostic> {
    let objects: Vec<_> = manifests.objects.iter().map(|loaded| loaded.object.clone()).collect();
    let secrets = manifests
        .secrets
        .iter()
        .map(|(key, secret)| (Source::Secret(key.clone()), SecretData::from_secret(Some(secret))));
    let config_maps = manifests.config_maps.iter().map(|(key, config_map)| {
        (Source::ConfigMap(key.clone()), SecretData::new(Some(config_map.data.clone().unwrap_or_default())))
    });
    let problems = preview::problems(&objects, settings, secrets.chain(config_maps).collect());
    let mut diagnostics = Vec::new();
    for (loaded, problems) in manifests.objects.iter().zip(problems) {
        for problem in problems {
            let severity = match problem.impact {
                Impact::Invalid => Severity::Error,
                Impact::Absent => Severity::Note,
                _ => Severity::Warning,
            };
            diagnostics.push(loaded.source.locate(severity, &problem.finding));
        }
    }
    diagnostics
}
