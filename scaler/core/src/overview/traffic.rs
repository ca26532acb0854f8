//! The leader's counts of the last minute's requests, by route and for what the gateways answered in an app's place.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidegate_api::Key;
use tidegate_proto::{PoolLabels, RouteId, Traffic};

use crate::recent_counts::RecentCounts;

#[derive(Debug, Default)]
pub(crate) struct RecentRequests {
    by_host: BTreeMap<(RouteId, String), RecentCounts>,
    /// By app and Revision. The Revision is empty for a Kubernetes Service, for a stop page and for a blocked route.
    refusals: BTreeMap<(Key, String), RecentCounts>,
}

impl RecentRequests {
    pub fn record(&mut self, second: i64, Traffic { hosts, refusals, .. }: Traffic, now: Timestamp) {
        for (route, host, counts) in hosts {
            self.by_host.entry((route, host)).or_default().add(second, counts.requests, counts.errors);
        }
        for (PoolLabels { namespace, service, revision }, counts) in refusals {
            let recent = self.refusals.entry((Key::new(namespace, service), revision)).or_default();
            recent.add(second, counts.requests, counts.errors);
        }
        self.by_host.retain(|_, counts| !counts.is_outdated(now));
        self.refusals.retain(|_, counts| !counts.is_outdated(now));
    }

    pub(super) fn of_host(&self, route: &RouteId, host: &str) -> Option<&RecentCounts> {
        self.by_host.get(&(route.clone(), host.into()))
    }

    /// Those of all routes and of the requests that met none.
    pub(super) fn of_all_hosts(&self) -> impl Iterator<Item = &RecentCounts> {
        self.by_host.values()
    }

    pub(super) fn refusals(&self, app: &Key, revision: &str) -> Option<&RecentCounts> {
        self.refusals.get(&(app.clone(), revision.into()))
    }
}
