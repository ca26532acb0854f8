//! A Service's schedule: when it is open, and when it is kept warm.
//!
//! The state at any instant depends only on what the wall clock reads then in the named time zone. So an hour that a
//! daylight-saving change skips never occurs, one that it repeats occurs twice, and a restarted scaler cannot miss a
//! transition.

mod parse;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub(crate) use self::parse::{dates, windows};
use crate::keys;

const SECONDS_PER_DAY: i32 = 24 * 3600;
/// Bounds the search for the next change, which would not end for a schedule that never changes.
const MAX_STEPS: usize = 2000;

/// What a Service's `open-hours`, `closed-dates` and `warm-hours` say together.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The open hours. If there are none, the Service is always open.
    open: Vec<Window>,
    warm: Vec<Window>,
    closed: Vec<RangeInclusive<Date>>,
    /// The time zone of the closed dates, and of the times in messages.
    zone: TimeZone,
}

/// What a schedule asks for at some instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// The Service is stopped.
    Closed,
    /// The Service is open, and scales on demand.
    Open,
    /// The Service is open, and keeps instances running.
    Warm,
}

/// The same hours on some days of each week.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    /// The weekdays on which the window starts. Index 0 is Monday.
    days: [bool; 7],
    /// Seconds after midnight. An end before the start is on the next day.
    start: i32,
    end: i32,
    zone: TimeZone,
}

impl Schedule {
    /// Returns `None` if the Service has no schedule. An annotation that validation would refuse counts as absent.
    pub fn from_meta(meta: &ObjectMeta) -> Option<Self> {
        let hours = |key| keys::annotation(meta, key).and_then(|text| windows(text).ok()).unwrap_or_default();
        let (open, warm) = (hours(keys::OPEN_HOURS), hours(keys::WARM_HOURS));
        let (closed, zone) =
            keys::annotation(meta, keys::CLOSED_DATES).and_then(|text| dates(text).ok()).unwrap_or_default();
        let zone_of_hours = open.iter().chain(&warm).next().map(|window| window.zone.clone());
        let zone = zone.or(zone_of_hours).or_else(|| (!closed.is_empty()).then_some(TimeZone::UTC))?;
        Some(Self { open, warm, closed, zone })
    }

    /// The period that `time` falls in.
    pub fn period(&self, time: Timestamp) -> Period {
        let within = |windows: &[Window]| windows.iter().any(|window| window.contains(time));
        if self.is_closed_date(time) || !(self.open.is_empty() || within(&self.open)) {
            Period::Closed
        } else if within(&self.warm) {
            Period::Warm
        } else {
            Period::Open
        }
    }

    /// Whether `min-scale` is confined to warm hours.
    pub fn has_warm_hours(&self) -> bool {
        !self.warm.is_empty()
    }

    /// The next instant after `time` at which the period may change. This is cheaper than [`Self::next_change`], but
    /// the period may turn out to stay the same.
    pub fn next_boundary(&self, time: Timestamp) -> Timestamp {
        let midnight = next_time_of_day(&self.zone, time, 0);
        if self.is_closed_date(time) {
            return midnight;
        }
        let windows = self.open.iter().chain(&self.warm);
        let edges = windows.flat_map(|window| {
            [window.start, window.end].map(|edge| next_time_of_day(&window.zone, time, edge))
        });
        edges.fold(midnight, Timestamp::min)
    }

    /// When the period next changes, and to what. Returns `None` if a bounded search finds no change.
    pub fn next_change(&self, time: Timestamp) -> Option<(Timestamp, Period)> {
        let present = self.period(time);
        let boundaries = std::iter::successors(Some(time), |&time| Some(self.next_boundary(time)));
        boundaries.take(MAX_STEPS).map(|time| (time, self.period(time))).find(|(_, next)| *next != present)
    }

    /// Formats `time` for a message, as in `Monday 28 December at 08:00 (Europe/Berlin)`.
    pub fn describe(&self, time: Timestamp) -> String {
        self.describe_from(time, time)
    }

    /// The same with the year, unless that is the year of `now`.
    pub fn describe_from(&self, now: Timestamp, time: Timestamp) -> String {
        let local = self.zone.to_datetime(time);
        let is_this_year = local.year() == self.zone.to_datetime(now).year();
        let local = local.strftime(if is_this_year { "%A %-d %B at %H:%M" } else { "%A %-d %B %Y at %H:%M" });
        format!("{local} ({})", self.zone.iana_name().unwrap_or("UTC"))
    }

    fn is_closed_date(&self, time: Timestamp) -> bool {
        let date = self.zone.to_datetime(time).date();
        self.closed.iter().any(|range| range.contains(&date))
    }
}

impl Window {
    fn contains(&self, time: Timestamp) -> bool {
        let today = self.zone.to_datetime(time).weekday().to_monday_zero_offset() as usize;
        let clock = time_of_day(&self.zone, time);
        if self.start < self.end {
            self.days[today] && (self.start..self.end).contains(&clock)
        } else {
            self.days[today] && clock >= self.start || self.days[(today + 6) % 7] && clock < self.end
        }
    }
}

/// The local time of day, in seconds after midnight.
fn time_of_day(zone: &TimeZone, time: Timestamp) -> i32 {
    (time.as_second() + i64::from(zone.to_offset(time).seconds())).rem_euclid(SECONDS_PER_DAY.into()) as i32
}

/// The next instant at which the local time of day is `seconds`, or the zone's next offset change if that is earlier.
fn next_time_of_day(zone: &TimeZone, time: Timestamp, seconds: i32) -> Timestamp {
    let wait = (seconds - time_of_day(zone, time) - 1).rem_euclid(SECONDS_PER_DAY) + 1;
    let due = crate::stored_time(time).0.checked_add(SignedDuration::from_secs(wait.into()));
    let due = due.unwrap_or(Timestamp::MAX);
    zone.following(time).next().map_or(due, |change| change.timestamp().min(due))
}
