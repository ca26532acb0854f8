//! `tidegate crds`: prints the CustomResourceDefinitions, from which the chart's copy is made.

use std::io::{Write, stdout};
use std::process::ExitCode;

pub fn run() -> anyhow::Result<ExitCode> {
    for crd in tidegate_api::crds() {
        write!(stdout(), "---\n{}", serde_saphyr::to_string(&crd)?)?;
    }
    Ok(ExitCode::SUCCESS)
}
