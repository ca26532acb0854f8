//! The setting `external-backends`: where an ExternalName Service may lead.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::names;
use crate::value::{Parsed, items, ranges};

/// The names and the address ranges that the operator allows. By default there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExternalBackends {
    /// Host names. `*.example.com` stands for every name under that domain.
    pub names: Vec<String>,
    /// The ranges into which any other name may resolve.
    pub ranges: Vec<IpNet>,
}

impl ExternalBackends {
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let mut all = Self::default();
        for item in items(text) {
            let name = item.trim_end_matches('.').to_ascii_lowercase();
            match ranges(item) {
                Ok(range) => all.ranges.extend(range),
                Err(_) if names::is_host(name.strip_prefix("*.").unwrap_or(&name)) => all.names.push(name),
                Err(_) => {
                    return Err("names and address ranges, such as nas.example.com, 192.168.1.0/24".into());
                }
            }
        }
        Ok(all)
    }

    /// Whether this name, in lower case, is listed.
    pub fn lists_name(&self, name: &str) -> bool {
        let is_under = |listed: &str| listed.strip_prefix('*').is_some_and(|domain| name.ends_with(domain));
        self.names.iter().any(|listed| listed == name || is_under(listed))
    }

    /// Whether this address is in a listed range.
    pub fn lists_address(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&address.to_canonical()))
    }
}
