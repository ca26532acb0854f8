//! `tidegate status`, `tidegate why` and `tidegate routes`.

mod output;
mod routes;
mod table;
mod text;
mod why;
mod why_url;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use tidegate_api::closest;
use tidegate_core::overview::Overview;

use self::output::{CommonArgs, Findings, Viewer};
pub use self::routes::{RoutesArgs, routes};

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
    /// An app, or a URL such as https://shop.example.com/cart
    #[arg(value_name = "NAME|URL")]
    name: String,
    #[command(flatten)]
    request: why_url::RequestArgs,
    #[command(flatten)]
    common: CommonArgs,
}

#[tokio::main(flavor = "current_thread")]
pub async fn status(StatusArgs { names, all_namespaces, common }: StatusArgs) -> anyhow::Result<ExitCode> {
    show_apps(Viewer::new(common, all_namespaces).await?, &names, table::render).await
}

#[tokio::main(flavor = "current_thread")]
pub async fn why(WhyArgs { name, request, common }: WhyArgs) -> anyhow::Result<ExitCode> {
    if why_url::is_url(&name) {
        return why_url::run(&name, request, common).await;
    }
    ensure!(
        request.is_empty(),
        "--method and --header describe a request; give its URL in place of {name:?}"
    );
    show_apps(Viewer::new(common, false).await?, &[name], why::render).await
}

async fn show_apps(
    viewer: Viewer,
    names: &[String],
    render: fn(&Overview) -> String,
) -> anyhow::Result<ExitCode> {
    let scope = viewer.scope();
    let refresh = async || {
        let (mut overview, leader_error) =
            viewer.target.overview(viewer.namespace.as_deref(), &viewer.installation).await?;
        retain_named(&mut overview, names).with_context(|| format!("in {scope}"))?;
        Ok(Findings {
            text: if overview.apps.is_empty() { String::new() } else { render(&overview) },
            json: viewer.to_json(&overview)?,
            notes: notes(&overview, leader_error, &scope),
        })
    };
    viewer.show(refresh).await
}

/// Keeps only the named apps, or all of them if no name is given. An unknown name is an error.
fn retain_named(overview: &mut Overview, names: &[String]) -> anyhow::Result<()> {
    let known = || overview.apps.iter().map(|app| app.name.as_str());
    if let Some(name) = names.iter().find(|name| !known().any(|known| known == *name)) {
        let hint =
            closest(name, known()).map(|similar| format!("; did you mean {similar:?}?")).unwrap_or_default();
        // A refused file may be why the app is missing.
        let warnings = String::from_iter(
            overview.warnings.iter().map(|warning| format!("\nwarning: {}", text::printable(warning))),
        );
        anyhow::bail!("there is no app {name:?}{hint}{warnings}");
    }
    overview.apps.retain(|app| names.is_empty() || names.contains(&app.name));
    Ok(())
}

/// The lines for standard error: what is missing from the output, and the overview's warnings.
fn notes(overview: &Overview, leader_error: Option<String>, scope: &str) -> Vec<String> {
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
    notes
}
