//! Chooses the proxy for the API server as kubectl does. kube chooses differently, and users expect a kubeconfig that
//! works with kubectl to work here.

use std::net::IpAddr;

use http::Uri;
use http::uri::InvalidUri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::config::Kubeconfig;

/// The `proxy-url` of a context's cluster, or of the current one's.
pub(super) fn in_kubeconfig(context: Option<&str>) -> Option<String> {
    let Kubeconfig { clusters, contexts, current_context, .. } = Kubeconfig::read().ok()?;
    let name = context.or(current_context.as_deref())?;
    let context = contexts.into_iter().find(|context| context.name == name)?.context?;
    let cluster = clusters.into_iter().find(|cluster| cluster.name == context.cluster)?.cluster?;
    cluster.proxy_url.filter(|url| !url.is_empty())
}

/// A `proxy-url` from the kubeconfig always applies. A proxy from the environment does not apply to loopback, or to a
/// name in `NO_PROXY` and its subdomains. A proxy without a scheme is taken to be HTTP.
pub(super) fn choose(
    config: &Config,
    named: Option<String>,
    environment: &Matcher,
) -> Result<Option<Uri>, InvalidUri> {
    let is_direct = is_loopback(&config.cluster_url) || environment.intercept(&config.cluster_url).is_none();
    let from_environment = config.proxy_url.as_ref().filter(|_| !is_direct).map(Uri::to_string);
    let with_scheme = |url: String| if url.contains("://") { url } else { format!("http://{url}") };
    named.or(from_environment).map(|url| with_scheme(url).parse()).transpose()
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_the_one_that_kubectl_would_use() {
        let environment = Matcher::builder().https("proxy.test:3128").no("corp.test").build();
        for (server, named, expected) in [
            ("https://api.cloud.test", None, Some("http://proxy.test:3128/")),
            ("https://api.corp.test", None, None),
            ("https://localhost:6443", None, None),
            ("https://[::1]:6443", None, None),
            ("https://api.corp.test", Some("socks5://jump.test:1080"), Some("socks5://jump.test:1080/")),
        ] {
            let mut config = Config::new(server.parse().unwrap());
            config.proxy_url = "proxy.test:3128".parse().ok();
            let chosen = choose(&config, named.map(String::from), &environment).unwrap();
            assert_eq!(chosen.map(|url| url.to_string()).as_deref(), expected, "{server}");
        }
    }
}
