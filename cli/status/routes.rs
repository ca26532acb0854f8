//! `tidegate routes`: a table with one row for each back end of each rule, and the faults below it.

use std::process::ExitCode;

use jiff::Timestamp;
use tidegate_core::overview::{Routes, ServedHost, ServedRoute, span};
use tidegate_proto::{BackendListing, CertificateListing, PluginListing, RuleListing};

use super::output::{CommonArgs, Findings, Viewer};
use super::text::{self, bullet_lines, printable};

const HEADINGS: [&str; 9] =
    ["HOST", "PATH", "NAMESPACE", "SOURCE", "PLUGINS", "BACK END", "CERTIFICATE", "REQ/MIN", "5XX/MIN"];

#[derive(clap::Args)]
pub struct RoutesArgs {
    /// Show only the hosts that contain this text
    #[arg(value_name = "HOST")]
    host: Option<String>,
    /// Show every namespace, which is the default for `tidegate run`
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Show cluster-local names even where an object has a public one
    #[arg(long)]
    internal: bool,
    #[command(flatten)]
    common: CommonArgs,
}

#[tokio::main(flavor = "current_thread")]
pub async fn routes(
    RoutesArgs { host, all_namespaces, internal, common }: RoutesArgs,
) -> anyhow::Result<ExitCode> {
    let viewer = Viewer::new(common, all_namespaces).await?;
    let refresh = async || {
        let mut routes =
            viewer.target.routes(viewer.namespace.as_deref(), None, &viewer.installation).await?;
        if let Some(part) = host.as_deref().map(str::to_ascii_lowercase) {
            for route in &mut routes.routes {
                route.hosts.retain(|host| host.listing.host.contains(&part));
                route.missing_hosts.retain(|host| host.contains(&part));
            }
            routes.routes.retain(|route| !route.hosts.is_empty() || !route.missing_hosts.is_empty());
        }
        let mut notes = notes(&routes);
        if routes.routes.is_empty() {
            notes.push(format!("there are no such routes in {}", viewer.scope()));
        }
        Ok(Findings { text: render(&routes, internal), json: viewer.to_json(&routes)?, notes })
    };
    viewer.show(refresh).await
}

/// The lines for standard error.
pub(super) fn notes(routes: &Routes) -> Vec<String> {
    let mut notes = Vec::from_iter(routes.warnings.iter().map(|warning| format!("warning: {warning}")));
    if !routes.from_leader {
        notes.push("note: no leader answers, so requests and some faults are not shown".into());
    }
    notes
}

fn render(routes: &Routes, internal: bool) -> String {
    let mut hosts = Vec::new();
    for route in &routes.routes {
        let is_public = route.hosts.iter().any(|host| !host.listing.cluster_local);
        let shown = route.hosts.iter().filter(|host| internal || !is_public || !host.listing.cluster_local);
        hosts.extend(shown.map(|host| (route, host)));
    }
    hosts.sort_by_key(|(_, host)| (host.listing.cluster_local, &host.listing.host, host.listing.port));
    let is_shown = |heading: &str| match heading {
        "NAMESPACE" => routes.routes.windows(2).any(|pair| pair[0].namespace != pair[1].namespace),
        "CERTIFICATE" => hosts.iter().any(|(_, host)| host.listing.certificate.is_some()),
        "REQ/MIN" | "5XX/MIN" => routes.from_leader,
        _ => true,
    };
    let rows = hosts.iter().flat_map(|(route, host)| rows(route, host, routes.at));
    let mut text = if hosts.is_empty() { String::new() } else { text::table(HEADINGS, rows, is_shown) };
    for route in routes.routes.iter().filter(|route| !route.faults.is_empty()) {
        let served = if route.hosts.is_empty() && !route.canary { "is not served" } else { "has faults" };
        text += &format!("\n{} {served}:\n", printable(&source(route)));
        for line in route.faults.iter().flat_map(|fault| bullet_lines(fault)) {
            text += &(printable(&line) + "\n");
        }
    }
    text
}

/// The certificate and the requests belong to the host, so only its first row has them.
fn rows(route: &ServedRoute, host: &ServedHost, now: Timestamp) -> Vec<[String; 9]> {
    let listing = &host.listing;
    let port = listing.port.map(|port| format!(":{port}")).unwrap_or_default();
    let mut of_host = [
        listing.certificate.as_ref().map_or("-".into(), |listed| certificate(listed, now)),
        text::total(&host.requests).to_string(),
        host.errors.to_string(),
    ];
    let mut rows = Vec::new();
    for rule in &listing.rules {
        for backend in &rule.backends {
            let [certificate, requests, errors] = std::mem::take(&mut of_host);
            let plugins = Vec::from_iter(backend.plugins.iter().map(plugin));
            rows.push([
                format!("{}{port}", listing.host),
                if listing.tcp { "(TCP)".into() } else { conditions(rule) },
                route.namespace.clone(),
                format!("{}/{}", short_kind(route), route.name),
                if plugins.is_empty() { "-".into() } else { plugins.join(", ") },
                backend_summary(rule, backend, &route.namespace),
                certificate,
                requests,
                errors,
            ]);
        }
    }
    rows
}

/// Such as `Ingress shop/web`.
pub(super) fn source(route: &ServedRoute) -> String {
    match route.kind.as_str() {
        "" => "gateway's own route for ACME".into(),
        "Service" => format!("Knative Service {}/{}", route.namespace, route.name),
        "KubernetesService" => format!("Kubernetes Service {}/{}", route.namespace, route.name),
        kind => format!("{kind} {}/{}", route.namespace, route.name),
    }
}

/// As kubectl takes it.
fn short_kind(route: &ServedRoute) -> String {
    match route.kind.as_str() {
        "Service" => "ksvc".into(),
        "KubernetesService" => "service".into(),
        kind => kind.to_ascii_lowercase(),
    }
}

pub(super) fn conditions(rule: &RuleListing) -> String {
    if rule.conditions.is_empty() {
        return rule.path.clone();
    }
    format!("{} with {}", rule.path, rule.conditions.join(" and "))
}

pub(super) fn plugin(plugin: &PluginListing) -> String {
    match &plugin.object {
        Some(object) => format!("{} ({object})", plugin.type_name),
        None => plugin.type_name.clone(),
    }
}

pub(super) fn certificate(certificate: &CertificateListing, now: Timestamp) -> String {
    let left = certificate.expires.saturating_sub(now.as_second());
    let period = match left.unsigned_abs() {
        seconds @ ..172_800 => span(std::time::Duration::from_secs(seconds)),
        seconds => format!("{} days", seconds / 86_400),
    };
    let expiry = if left < 0 { format!("expired {period} ago") } else { format!("{period} left") };
    let validity = if certificate.covers_host { "" } else { ", for other hosts" };
    format!("{} ({expiry}{validity})", certificate.source)
}

/// The share or tag that chooses a back end, unless it gets every request.
pub(super) fn share(backend: &BackendListing) -> Option<String> {
    match (&backend.tag, backend.basis_points) {
        (Some(tag), _) => Some(format!("tag {tag}")),
        (None, Some(points @ ..10_000)) => Some(format!("{}%", f64::from(points) / 100.0)),
        _ => None,
    }
}

/// Its Revision or Service, with the namespace if that is not the route's. It is empty if there is neither.
pub(super) fn backend_name(backend: &BackendListing, route_namespace: &str) -> String {
    let name = if backend.revision.is_empty() { &backend.service } else { &backend.revision };
    if name.is_empty() || backend.namespace == route_namespace {
        return name.clone();
    }
    format!("{}/{name}", backend.namespace)
}

fn backend_summary(rule: &RuleListing, backend: &BackendListing, route_namespace: &str) -> String {
    let name = Some(backend_name(backend, route_namespace)).filter(|name| !name.is_empty());
    let state = match &backend.answer {
        _ if rule.shadowed => "shadowed".into(),
        Some(answer) => format!("{} {}", answer.status.unwrap_or_default(), answer.reason),
        None if name.is_none() => "a plugin answers".into(),
        None if backend.unreachable > 0 => {
            format!("{} of {} unreachable", backend.unreachable, backend.ready)
        }
        None if backend.ready > 0 => format!("{} ready", backend.ready),
        None if backend.starting > 0 => "starting".into(),
        None => "asleep".into(),
    };
    Vec::from_iter(share(backend).into_iter().chain(name).chain([format!("({state})")])).join(" ")
}
