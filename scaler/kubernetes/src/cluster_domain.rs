//! The cluster's DNS domain, from the search list that the kubelet gives this pod.

use tidegate_api::names;

/// The domain, unless the pod's resolver settings are not the cluster's.
pub(crate) fn detect() -> Option<String> {
    from_resolv_conf(&std::fs::read_to_string("/etc/resolv.conf").ok()?)
}

/// The kubelet lists `NAMESPACE.svc.DOMAIN`, `svc.DOMAIN` and `DOMAIN`, ahead of the node's own entries.
fn from_resolv_conf(text: &str) -> Option<String> {
    // If there are several search lines, the resolver uses the last one.
    let line =
        text.lines().rfind(|line| line.split_whitespace().next() == Some("search"))?.to_ascii_lowercase();
    let entries: Vec<_> = line.split_whitespace().skip(1).map(|entry| entry.trim_end_matches('.')).collect();
    let domain = entries.windows(2).find_map(|pair| {
        let (_namespace, services) = pair[0].split_once('.')?;
        services.strip_prefix("svc.").filter(|_| services == pair[1])
    })?;
    names::is_host(domain).then(|| domain.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_domain_comes_from_the_kubelets_entries_alone() {
        for (text, domain) in [
            (
                "nameserver 10.96.0.10\nsearch a.svc.corp.test svc.corp.test corp.test lan\n",
                Some("corp.test"),
            ),
            ("search\ta.svc.Corp.test. svc.Corp.test. Corp.test.", Some("corp.test")),
            ("search svc.svc.corp.test svc.corp.test corp.test", Some("corp.test")),
            ("search lan\nsearch a.svc.corp.test svc.corp.test", Some("corp.test")),
            ("# search a.svc.corp.test svc.corp.test", None),
            ("search svc.corp.test corp.test", None),
            ("", None),
        ] {
            assert_eq!(from_resolv_conf(text).as_deref(), domain, "{text}");
        }
    }
}
