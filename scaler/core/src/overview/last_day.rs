//! The last day's savings and cold starts. The leader keeps them, and its back end stores them for the next leader.
//!
//! A Revision that sleeps is recorded by when it fell asleep, so the record of an idle cluster never changes.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tidegate_api::Key;

use super::types::LastDay;
use crate::revision::{ColdStart, Ending};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// What happened to each Revision in the last day.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DayHistory {
    /// When recording began.
    since: Timestamp,
    /// By namespace, app and Revision.
    records: BTreeMap<String, BTreeMap<String, BTreeMap<String, Record>>>,
    /// The app of each sleeping Revision, so that a wake or a deletion finds its record without a scan.
    #[serde(skip)]
    apps_of_sleepers: BTreeMap<Key, String>,
    /// Rises with each change.
    #[serde(skip)]
    version: u64,
    /// The hour in which old entries were last removed.
    #[serde(skip)]
    pruned_in: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    /// In seconds since 1970, while it saves a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    asleep_since: Option<i64>,
    /// The seconds that it has saved and its successful cold starts, by the hour since 1970.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    hours: BTreeMap<i64, (u32, u32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_start: Option<Box<ColdStart>>,
}

impl DayHistory {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self { since: now, ..Self::default() }
    }

    /// A number that differs whenever the history does, within one leader's term.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Drops the details of each Revision's last cold start, which take the most room.
    pub fn drop_details(&mut self) {
        for record in self.records.values_mut().flat_map(BTreeMap::values_mut).flat_map(BTreeMap::values_mut)
        {
            record.last_start = None;
        }
    }

    pub(crate) fn fall_asleep(&mut self, app: &Key, revision: &str, now: Timestamp) {
        self.record(app, revision, now).asleep_since.get_or_insert(now.as_second());
        self.apps_of_sleepers.insert(Key::new(&app.namespace, revision), app.name.clone());
    }

    /// Ends the sleep of a Revision, which may have been deleted.
    pub(crate) fn stop_saving(&mut self, revision: &Key, now: Timestamp) {
        if let Some(app) = self.apps_of_sleepers.remove(revision) {
            self.record(&Key::new(&revision.namespace, app), &revision.name, now).close(now.as_second());
        }
    }

    pub(crate) fn add_cold_start(&mut self, app: &Key, revision: &str, start: &ColdStart, now: Timestamp) {
        let record = self.record(app, revision, now);
        if start.ending == Some(Ending::Ready) {
            record.add(now.as_second().div_euclid(HOUR), 0, 1);
        }
        record.last_start = Some(Box::new(start.clone()));
    }

    /// Adds what earlier leaders have recorded. A Revision that slept then, and does not now, has woken about when this
    /// term began.
    pub(crate) fn restore(&mut self, stored: Self, now: Timestamp) {
        let began = self.since;
        if !stored.records.is_empty() {
            self.since = stored.since.min(began);
        }
        for (namespace, apps) in stored.records {
            for (name, revisions) in apps {
                let app = Key::new(&namespace, name);
                for (revision, earlier) in revisions {
                    self.record(&app, &revision, now).merge(earlier, began.as_second());
                }
            }
        }
        self.prune(now);
    }

    /// When the figures of [`Self::totals`] begin.
    pub(crate) fn since(&self, now: Timestamp) -> Timestamp {
        self.since.max(now.saturating_sub(SignedDuration::from_secs(DAY)).unwrap_or(now))
    }

    /// The figures of one of an app's Revisions, or of all.
    pub(super) fn totals(&self, app: &Key, revision: Option<&str>, now: Timestamp) -> LastDay {
        let (now, mut totals) = (now.as_second(), LastDay::default());
        let records = self.of_app(app).into_iter().flatten();
        for (_, record) in records.filter(|(name, _)| revision.is_none_or(|wanted| *name == wanted)) {
            let mut saved = record.asleep_since.map_or(0, |since| now.saturating_sub(since).clamp(0, DAY));
            for (hour, (seconds, cold_starts)) in
                record.hours.range((now - DAY).div_euclid(HOUR)..=now / HOUR)
            {
                // The oldest hour counts by the part of it that is within the day.
                let within = ((hour + 1) * HOUR - (now - DAY)).min(HOUR);
                saved += i64::from(*seconds) * within / HOUR;
                totals.cold_starts = totals.cold_starts.saturating_add(*cold_starts);
            }
            totals.saved_pod_seconds += saved.min(DAY) as u64;
        }
        totals
    }

    pub(super) fn last_start(&self, app: &Key, revision: &str) -> Option<&ColdStart> {
        self.of_app(app)?.get(revision)?.last_start.as_deref()
    }

    fn of_app(&self, app: &Key) -> Option<&BTreeMap<String, Record>> {
        self.records.get(&app.namespace)?.get(&app.name)
    }

    fn record(&mut self, app: &Key, revision: &str, now: Timestamp) -> &mut Record {
        self.version += 1;
        if self.pruned_in != now.as_second() / HOUR {
            self.prune(now);
        }
        let apps = self.records.entry(app.namespace.clone()).or_default();
        apps.entry(app.name.clone()).or_default().entry(revision.into()).or_default()
    }

    fn prune(&mut self, now: Timestamp) {
        self.pruned_in = now.as_second() / HOUR;
        self.records.retain(|_, apps| {
            apps.retain(|_, revisions| {
                revisions.retain(|_, record| record.prune(now.as_second() - DAY));
                !revisions.is_empty()
            });
            !apps.is_empty()
        });
    }
}

impl Record {
    fn add(&mut self, hour: i64, seconds: u32, cold_starts: u32) {
        let sums = self.hours.entry(hour).or_default();
        *sums = (sums.0.saturating_add(seconds), sums.1.saturating_add(cold_starts));
    }

    /// Spreads the sleep that ends now over the hours.
    fn close(&mut self, end: i64) {
        let Some(mut from) = self.asleep_since.take().map(|since| since.max(end - DAY)) else { return };
        while from < end {
            let hour = from.div_euclid(HOUR);
            let to = end.min((hour + 1) * HOUR);
            self.add(hour, (to - from) as u32, 0);
            from = to;
        }
    }

    fn merge(&mut self, mut earlier: Self, term_began: i64) {
        match (self.asleep_since, earlier.asleep_since) {
            (Some(own), Some(since)) if self.hours.is_empty() => self.asleep_since = Some(own.min(since)),
            _ => earlier.close(term_began),
        }
        for (hour, (seconds, cold_starts)) in earlier.hours {
            self.add(hour, seconds, cold_starts);
        }
        self.last_start = self.last_start.take().or(earlier.last_start);
    }

    /// Removes what is older than `oldest`, and returns whether anything is left.
    fn prune(&mut self, oldest: i64) -> bool {
        self.hours = self.hours.split_off(&oldest.div_euclid(HOUR));
        self.last_start.take_if(|start| start.began.as_second() < oldest);
        self.asleep_since.is_some() || !self.hours.is_empty() || self.last_start.is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..ProptestConfig::default() })]

        /// Each step is a pause, after which the Revision wakes or falls asleep, or the leader changes.
        #[test]
        fn changes_of_leader_lose_nothing_and_only_the_last_day_counts(
            steps in prop::collection::vec((1..4 * HOUR, any::<bool>()), 1..40),
        ) {
            let (app, revision) = (Key::new("ns", "shop"), Key::new("ns", "shop-1"));
            let (mut history, mut now) = (DayHistory::new(at(0)), 0);
            let (mut asleep_since, mut sleeps, mut wakes) = (None, Vec::new(), Vec::new());
            for (pause, leader_changes) in steps {
                now += pause;
                if leader_changes {
                    let stored = serde_json::from_str(&serde_json::to_string(&history).unwrap()).unwrap();
                    history = DayHistory::new(at(now));
                    if asleep_since.is_some() {
                        history.fall_asleep(&app, &revision.name, at(now));
                    }
                    history.restore(stored, at(now));
                } else if let Some(since) = asleep_since.take() {
                    history.stop_saving(&revision, at(now));
                    let start = ColdStart { began: at(now), ending: Some(Ending::Ready), ..ColdStart::default() };
                    history.add_cold_start(&app, &revision.name, &start, at(now));
                    sleeps.push((since, now));
                    wakes.push(now);
                } else {
                    history.fall_asleep(&app, &revision.name, at(now));
                    asleep_since = Some(now);
                }
            }
            sleeps.extend(asleep_since.map(|since| (since, now)));
            let saved: i64 = sleeps.iter().map(|(from, to)| (to - from.max(&(now - DAY))).max(0)).sum();
            let wakes_within = |period| wakes.iter().filter(|wake| **wake >= now - period).count() as u32;

            let totals = history.totals(&app, None, at(now));
            let allowed_error = if now > DAY { HOUR } else { 0 };
            prop_assert!((totals.saved_pod_seconds as i64 - saved).abs() <= allowed_error, "{totals:?}, not {saved}");
            prop_assert!((wakes_within(DAY)..=wakes_within(DAY + HOUR)).contains(&totals.cold_starts));
        }
    }
}
