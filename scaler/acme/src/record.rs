//! A host's record: its certificate, and the history that decides when it is ordered next.

use jiff::{SignedDuration, Timestamp};
use tidegate_api::acme;

use crate::Entries;

/// Let's Encrypt allows five failed validations of a host in an hour. Waits of 1, 4, 16 and 64 minutes make four.
const FIRST_RETRY: SignedDuration = SignedDuration::from_mins(1);
const RETRY_FACTOR: i32 = 4;
const MAX_RETRY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record {
    pub certificate: Option<Certificate>,
    /// The namespace that the last order counts against.
    pub namespace: String,
    /// Where the last order went.
    pub directory: String,
    pub first_order: Timestamp,
    pub last_order: Timestamp,
    pub next_order: Timestamp,
    /// How many orders in a row have given no certificate.
    pub failures: u32,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Certificate {
    pub chain: String,
    pub key: String,
    pub expires: Timestamp,
}

impl Record {
    /// What is missing or unreadable has its default, which makes the host due.
    pub fn from_entries(entries: &Entries) -> Self {
        let text = |key: &str| entries.get(key).cloned();
        let time = |key: &str| text(key).and_then(|text| text.parse().ok()).unwrap_or_default();
        Self {
            certificate: text("tls.crt").zip(text("tls.key")).map(|(chain, key)| Certificate {
                chain,
                key,
                expires: time("expires"),
            }),
            namespace: text("namespace").unwrap_or_default(),
            directory: text("directory").unwrap_or_default(),
            first_order: time("first-order"),
            last_order: time("last-order"),
            next_order: time("next-order"),
            failures: text("failures").and_then(|text| text.parse().ok()).unwrap_or_default(),
            error: text(acme::ERROR),
        }
    }

    pub fn to_entries(&self) -> Entries {
        let mut entries = vec![
            ("namespace", self.namespace.clone()),
            ("directory", self.directory.clone()),
            ("first-order", self.first_order.to_string()),
            ("last-order", self.last_order.to_string()),
            ("next-order", self.next_order.to_string()),
            ("failures", self.failures.to_string()),
        ];
        if let Some(Certificate { chain, key, expires }) = self.certificate.clone() {
            entries.extend([("tls.crt", chain), ("tls.key", key), ("expires", expires.to_string())]);
        }
        if let Some(error) = self.error.clone() {
            entries.push((acme::ERROR, error));
        }
        entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }

    pub fn has_been_ordered(&self) -> bool {
        !self.directory.is_empty()
    }

    /// Another directory is asked at once, as when a trial with a staging server is over.
    pub fn due(&self, directory: &str) -> Timestamp {
        if self.directory == directory { self.next_order } else { Timestamp::UNIX_EPOCH }
    }

    /// An order counts as failed until it succeeds, so a leader that keeps crashing backs off too.
    pub fn begin_order(&mut self, namespace: &str, directory: &str, now: Timestamp) {
        if !self.has_been_ordered() {
            self.first_order = now;
        }
        if self.directory != directory {
            self.failures = 0;
        }
        let wait = FIRST_RETRY.saturating_mul(RETRY_FACTOR.saturating_pow(self.failures)).min(MAX_RETRY);
        (self.namespace, self.directory) = (namespace.into(), directory.into());
        (self.last_order, self.next_order) = (now, now + wait);
        self.failures = self.failures.saturating_add(1);
    }

    /// The certificate is renewed when a third of its life is left.
    pub fn succeed(&mut self, certificate: Certificate, now: Timestamp) {
        self.next_order = now + certificate.expires.duration_since(now) / 3 * 2;
        (self.certificate, self.failures, self.error) = (Some(certificate), 0, None);
    }

    /// `retry_after` is the time that the CA has named, if it has.
    pub fn fail(&mut self, why: &str, retry_after: Option<Timestamp>) {
        self.next_order = self.next_order.max(retry_after.unwrap_or_default());
        self.error =
            Some(format!("{}. The next try is at {:.0}.", why.trim_end_matches('.'), self.next_order));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

    #[test]
    fn a_failing_host_stays_within_five_validations_an_hour_and_is_still_tried_daily() {
        let (mut record, mut now, mut orders) = (Record::default(), START, Vec::new());
        for _ in 0..50 {
            record.begin_order("shop", "ca", now);
            record = Record::from_entries(&record.to_entries());
            orders.push(now);
            now = record.due("ca");
        }
        assert!(
            orders.windows(5).all(|five| five[4].duration_since(five[0]) > SignedDuration::from_hours(1))
        );
        assert_eq!(orders[49].duration_since(orders[48]), MAX_RETRY);
    }

    #[test]
    fn a_failed_renewal_keeps_the_certificate_and_waits_as_long_as_the_ca_asks() {
        let days = |count: i64| START + SignedDuration::from_hours(24 * count);
        let mut record = Record::default();
        record.begin_order("shop", "ca", START);
        record.succeed(Certificate { chain: "chain".into(), key: "key".into(), expires: days(90) }, START);
        assert_eq!(record.due("ca"), days(60));
        assert!(record.due("another") < START);

        record.begin_order("shop", "ca", days(60));
        record.fail("too many", Some(days(62)));
        assert_eq!(record.due("ca"), days(62));
        assert!(record.certificate.is_some());
        assert_eq!(Record::from_entries(&record.to_entries()), record);
    }
}
