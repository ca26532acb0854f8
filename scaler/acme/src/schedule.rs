//! Decides which hosts are ordered now, within the limits that all namespaces share at the CA.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::record::Record;

/// Let's Encrypt allows an account 300 orders in three hours.
const MAX_ORDERS: u32 = 250;
const ORDER_WINDOW: SignedDuration = SignedDuration::from_hours(3);
/// The most orders for one host that its backoff allows in that time.
const MAX_ORDERS_OF_HOST: u32 = 5;
/// The CA counts a domain's certificates by the week.
const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);

pub(crate) struct Schedule<'a> {
    /// By host.
    pub records: &'a BTreeMap<String, Record>,
    /// For each namespace, its hosts.
    pub wanted: &'a BTreeMap<String, BTreeSet<String>>,
    pub directory: &'a str,
    pub max_new_hosts_a_week: u32,
    pub now: Timestamp,
}

/// A host that needs an order.
#[derive(Debug, PartialEq)]
pub(crate) struct Due<'a> {
    pub host: &'a str,
    pub namespace: &'a str,
    /// Why it may not have one yet.
    pub refusal: Option<String>,
}

impl<'a> Schedule<'a> {
    /// Renewals come first, since their hosts have something to lose.
    pub fn due(&self) -> Vec<Due<'a>> {
        let mut due: Vec<_> = self.hosts().filter(|(_, host)| self.due_at(host) <= self.now).collect();
        due.sort_by_key(|(_, host)| {
            self.records.get(*host).is_none_or(|record| record.certificate.is_none())
        });

        let (mut orders, mut new_hosts) = (0, BTreeMap::<&str, u32>::new());
        for record in self.records.values() {
            if self.now.duration_since(record.last_order) < ORDER_WINDOW {
                orders += record.failures.clamp(1, MAX_ORDERS_OF_HOST);
            }
            if self.now.duration_since(record.first_order) < WEEK {
                *new_hosts.entry(&record.namespace).or_default() += 1;
            }
        }
        let mut admitted = Vec::new();
        for (namespace, host) in due {
            let is_new = !self.records.get(host).is_some_and(Record::has_been_ordered);
            let new_hosts = new_hosts.entry(namespace).or_default();
            let refusal = if orders >= MAX_ORDERS {
                Some(format!(
                    "Tidegate places at most {MAX_ORDERS} orders in three hours. This one waits its turn."
                ))
            } else if is_new && *new_hosts >= self.max_new_hosts_a_week {
                Some(format!(
                    "this namespace has had {} new hosts in a week. Wait, or ask for the setting \
                     acme-max-hosts-per-namespace to be raised.",
                    self.max_new_hosts_a_week
                ))
            } else {
                orders += 1;
                *new_hosts += u32::from(is_new);
                None
            };
            admitted.push(Due { host, namespace, refusal });
        }
        admitted
    }

    /// When the next host that is not due yet will be.
    pub fn next(&self) -> Option<Timestamp> {
        self.hosts().map(|(_, host)| self.due_at(host)).filter(|due| *due > self.now).min()
    }

    /// The hosts whose records can go. One that is still valid is kept, since its object may come back.
    pub fn obsolete(&self) -> Vec<&'a str> {
        let wanted: BTreeSet<_> = self.hosts().map(|(_, host)| host).collect();
        let is_spent = |record: &Record| {
            self.now.duration_since(record.last_order) >= WEEK
                && record.certificate.as_ref().is_none_or(|certificate| certificate.expires < self.now)
        };
        let spent = self.records.iter().filter(|(_, record)| is_spent(record)).map(|(host, _)| host.as_str());
        spent.filter(|host| !wanted.contains(host)).collect()
    }

    fn hosts(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.wanted
            .iter()
            .flat_map(|(namespace, hosts)| hosts.iter().map(move |host| (namespace.as_str(), host.as_str())))
    }

    fn due_at(&self, host: &str) -> Timestamp {
        self.records.get(host).map(|record| record.due(self.directory)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    /// Orders what is admitted, and returns how many that was.
    fn order(records: &mut BTreeMap<String, Record>, wanted: &[(String, String)], now: Timestamp) -> usize {
        let mut by_namespace = BTreeMap::<_, BTreeSet<_>>::new();
        for (namespace, host) in wanted {
            by_namespace.entry(namespace.clone()).or_default().insert(host.clone());
        }
        let before = records.clone();
        let schedule = Schedule {
            records: &before,
            wanted: &by_namespace,
            directory: "ca",
            max_new_hosts_a_week: 20,
            now,
        };
        for host in schedule.obsolete() {
            records.remove(host);
        }
        let admitted: Vec<_> = schedule.due().into_iter().filter(|due| due.refusal.is_none()).collect();
        for due in &admitted {
            records.entry(due.host.into()).or_default().begin_order(due.namespace, "ca", now);
        }
        admitted.len()
    }

    #[test]
    fn a_namespace_that_keeps_renaming_its_host_gets_its_share_and_no_more() {
        let mut records = BTreeMap::new();
        let mut rename = |round: i64| {
            order(
                &mut records,
                &[("busy".into(), format!("{round}.test"))],
                START + SignedDuration::from_hours(round),
            )
        };
        assert_eq!((0..100).map(&mut rename).sum::<usize>(), 20);
        assert_eq!(rename(24 * 8), 1);
        assert_eq!(records.len(), 1, "the records of the old names are removed");
    }

    #[test]
    fn many_failing_hosts_stay_within_the_accounts_limit() {
        let wanted: Vec<_> =
            (0..400).map(|index| (format!("ns{}", index / 10), format!("{index}.test"))).collect();
        let mut records = BTreeMap::new();
        let by_minute: Vec<_> = (0..600)
            .map(|minute| order(&mut records, &wanted, START + SignedDuration::from_mins(minute)))
            .collect();
        let most = by_minute.windows(180).map(|window| window.iter().sum::<usize>()).max().unwrap();
        assert!((200..=300).contains(&most), "{most} orders in three hours");
    }
}
