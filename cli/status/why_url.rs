//! `tidegate why URL`: which rule a request would meet and what would happen there, or why it meets none.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use http::{HeaderName, Method};
use jiff::Timestamp;
use reqwest::Url;
use tidegate_core::overview::{Routes, ServedHost, ServedRoute, Verdict, pluralize};
use tidegate_kubernetes::ClusterError;
use tidegate_proto::{BackendListing, OwnAnswer, SampleRequest};

use super::output::{CommonArgs, Findings, Viewer};
use super::routes::{backend_name, certificate, conditions, notes, plugin, share, source};
use super::text::{self, bullet_lines, printable};

/// How many of a host's rules are named when none matches.
const MAX_RULES_NAMED: usize = 20;

#[derive(clap::Args)]
pub(super) struct RequestArgs {
    /// With a URL, the request's method [default: GET]
    #[arg(short = 'X', long, value_name = "METHOD")]
    method: Option<Method>,
    /// With a URL, a header that rules may match on; repeatable
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
}

impl RequestArgs {
    pub(super) fn is_empty(&self) -> bool {
        self.method.is_none() && self.headers.is_empty()
    }
}

/// An app's name is a DNS label, so it has none of these.
pub(super) fn is_url(text: &str) -> bool {
    text.contains([':', '.'])
}

pub(super) async fn run(url: &str, args: RequestArgs, common: CommonArgs) -> anyhow::Result<ExitCode> {
    let request =
        SampleRequest::new(args.method.unwrap_or_default().to_string(), parse_url(url)?, args.headers);
    let viewer = Viewer::new(common, true).await?;
    let refresh = async || {
        let ask = async |namespace| {
            viewer.target.routes(namespace, Some(request.clone()), &viewer.installation).await
        };
        // The rule can be in any namespace. A user who may not list them all gets the context's.
        let routes = match ask(viewer.namespace.as_deref()).await {
            Err(error)
                if viewer.namespace.is_none()
                    && matches!(error.downcast_ref(), Some(ClusterError::Refused(_))) =>
            {
                ask(Some(viewer.target.default_namespace())).await?
            }
            answer => answer?,
        };
        let text = lines(&request, &routes).iter().map(|line| printable(line) + "\n").collect();
        Ok(Findings { text, json: viewer.to_json(&routes)?, notes: notes(&routes) })
    };
    viewer.show(refresh).await
}

/// Spells a URL as a browser would send it. One without a scheme is taken for HTTP, as curl does.
fn parse_url(text: &str) -> anyhow::Result<String> {
    let with_scheme = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let mut url = Url::parse(&with_scheme)
        .with_context(|| format!("{text:?} is no URL; give one such as https://shop.example.com/cart"))?;
    ensure!(
        ["http", "https"].contains(&url.scheme()),
        "only http and https URLs can be explained; `tidegate routes` lists the TCP routes"
    );
    url.set_fragment(None);
    url.set_username("").and(url.set_password(None)).ok();
    Ok(url.into())
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let header = text.split_once(':').filter(|(name, _)| HeaderName::try_from(*name).is_ok());
    header
        .map(|(name, value)| (name.into(), value.trim().into()))
        .ok_or("expected a header such as 'X-Canary: always'")
}

fn lines(request: &SampleRequest, routes: &Routes) -> Vec<String> {
    let request = format!("{} {}", request.method, request.url);
    let (heading, mut items) = match &routes.verdict {
        Some(Verdict { matched: Some(route), .. }) => {
            (format!("{request} meets a rule of the {}.", source(route)), matched(route, routes.at))
        }
        Some(Verdict { refusal: Some(refusal), .. }) => {
            (format!("{request} gets {}.", answer(refusal)), vec![refusal.message.clone()])
        }
        _ => (format!("{request} meets a rule of an object that you may not list."), Vec::new()),
    };
    let matched_id = routes.verdict.as_ref().and_then(|verdict| Some(&verdict.matched.as_ref()?.id));
    for route in routes.routes.iter().filter(|route| Some(&route.id) != matched_id) {
        if route.hosts.is_empty() && !route.canary {
            items.push(format!(
                "The {} names this host, but is not served. {}",
                source(route),
                route.faults.join(" ")
            ));
        } else if matched_id.is_none() || route.canary {
            items.extend(other_rules(route));
        }
    }
    [heading].into_iter().chain(items.iter().flat_map(|item| bullet_lines(item))).collect()
}

fn matched(route: &ServedRoute, now: Timestamp) -> Vec<String> {
    let mut items = Vec::new();
    for host in &route.hosts {
        let listing = &host.listing;
        for rule in &listing.rules {
            items.push(if listing.tcp {
                format!("Connections for {} are forwarded as TCP, so no path counts.", listing.host)
            } else if rule.path == "*" {
                format!("The rule is for the host {} and any path{}.", listing.host, &conditions(rule)[1..])
            } else {
                format!("The rule is for the host {} and the path {}.", listing.host, conditions(rule))
            });
        }
        if listing.cluster_local {
            items.push("It is served only inside the cluster.".into());
        }
        if let Some(listed) = &listing.certificate {
            items.push(format!("The certificate is {}.", certificate(listed, now)));
        }
        let backends = Vec::from_iter(listing.rules.iter().flat_map(|rule| &rule.backends));
        let same_plugins = backends.windows(2).all(|pair| pair[0].plugins == pair[1].plugins);
        for (index, backend) in backends.into_iter().enumerate() {
            if index == 0 || !same_plugins {
                items.extend(plugins(backend));
            }
            items.push(outcome(backend, &route.namespace));
        }
        items.extend(
            text::last_minute(&host.requests, host.errors)
                .map(|text| text.replacen(" it ", " this host ", 1)),
        );
    }
    items.extend(route.faults.iter().map(|fault| format!("Fault: {fault}")));
    items
}

fn plugins(backend: &BackendListing) -> Vec<String> {
    let names = |only_access_rules: bool| {
        let plugins = backend.plugins.iter().filter(|listed| listed.is_access_rule || !only_access_rules);
        Some(Vec::from_iter(plugins.map(plugin)).join(", ")).filter(|names| !names.is_empty())
    };
    let all = names(false).map(|names| format!("Its plugins are, in order: {names}."));
    let access_rules =
        names(true).map(|names| format!("These may refuse it, and have not been tried: {names}."));
    all.into_iter().chain(access_rules).collect()
}

fn outcome(backend: &BackendListing, route_namespace: &str) -> String {
    let name = backend_name(backend, route_namespace);
    let subject = match share(backend) {
        Some(share) => format!("With a chance of {share} it"),
        None if backend.basis_points.is_none() => "If its plugin chooses so, it".into(),
        None => "It".into(),
    };
    let why = format!("`tidegate why {} -n {}` says more.", backend.service, backend.namespace);
    match &backend.answer {
        Some(own) => {
            let advice = match own.reason.as_str() {
                "Stopped" | "StartFailed" | "DependencyStopped" | "Starting" => why,
                "NoEndpoints" => format!(
                    "`kubectl describe service {} -n {}` shows its selector.",
                    backend.service, backend.namespace
                ),
                _ => String::new(),
            };
            let place = if name.is_empty() { String::new() } else { format!(" in place of {name}") };
            format!("{subject} gets {}{place}. {} {advice}", answer(own), own.message).trim_end().into()
        }
        None if name.is_empty() => {
            format!("{subject} is answered by one of its plugins, or else gets 503 NoBackend.")
        }
        None if backend.unreachable > 0 => format!(
            "{subject} goes to {name}, which has {}. The last connection to {} of them failed, and while none takes one, \
             requests are held until 504 HoldTimeout. Check that the app listens on the target port, and not only on 127.0.0.1.",
            pluralize(backend.ready, "ready pod"),
            backend.unreachable
        ),
        None if backend.ready > 0 => {
            format!("{subject} goes to {name}, which has {}.", pluralize(backend.ready, "ready pod"))
        }
        None if backend.starting > 0 => format!("{subject} is held until {name} has started. {why}"),
        None => format!("{subject} wakes {name}, and is held until that is ready."),
    }
}

fn other_rules(route: &ServedRoute) -> Vec<String> {
    let describe = |host: &ServedHost| {
        let listing = &host.listing;
        let mut rules = Vec::from_iter(listing.rules.iter().take(MAX_RULES_NAMED).map(conditions));
        if listing.rules.len() > MAX_RULES_NAMED {
            rules.push("…".into());
        }
        let port = listing.port.map(|port| format!(" on port {port}")).unwrap_or_default();
        let place = if listing.cluster_local { " inside the cluster" } else { "" };
        format!("The {} serves {}{port}{place}, for: {}", source(route), listing.host, rules.join(", "))
    };
    let faults = route.faults.iter().map(|fault| format!("The {} has a fault: {fault}", source(route)));
    route.hosts.iter().map(describe).chain(faults).collect()
}

fn answer(OwnAnswer { status, reason, .. }: &OwnAnswer) -> String {
    status.map_or_else(|| format!("no answer ({reason})"), |status| format!("{status} {reason}"))
}
