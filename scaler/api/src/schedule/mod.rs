//! A Service's hours: when it is open, and when it is kept warm.
//!
//! All of it follows from one instant, by what a wall clock in the named zone reads then. So an hour that a
//! clock change skips never comes, one that it repeats comes twice, and a restart can miss nothing.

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

/// In seconds.
const DAY: i32 = 24 * 3600;
/// How many boundaries are tried in search of a change. Hours that never end would have no last one.
const MOST_STEPS: usize = 2000;

/// What a Service's `open-hours`, `closed-dates` and `warm-hours` say together.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// With none, it is open at all hours.
    open: Vec<Window>,
    warm: Vec<Window>,
    closed: Vec<RangeInclusive<Date>>,
    /// The zone of the closed dates, and of the times that people are told.
    zone: TimeZone,
}

/// What a schedule asks for at some instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// The Service is stopped.
    Closed,
    /// It serves.
    Open,
    /// It serves, and keeps instances running.
    Warm,
}

/// The same hours on some days of each week.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    /// The days on which it starts, from Monday.
    days: [bool; 7],
    /// Seconds after midnight. An end before the start is on the next day.
    start: i32,
    end: i32,
    zone: TimeZone,
}

impl Schedule {
    /// `None` for a Service that has none. An annotation that validation refuses counts as absent.
    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        let hours = |key| keys::annotation(meta, key).and_then(|text| windows(text).ok()).unwrap_or_default();
        let (open, warm) = (hours(keys::OPEN_HOURS), hours(keys::WARM_HOURS));
        let (closed, zone) =
            keys::annotation(meta, keys::CLOSED_DATES).and_then(|text| dates(text).ok()).unwrap_or_default();
        let of_hours = open.iter().chain(&warm).next().map(|window| window.zone.clone());
        let zone = zone.or(of_hours).or_else(|| (!closed.is_empty()).then_some(TimeZone::UTC))?;
        Some(Self { open, warm, closed, zone })
    }

    /// What holds at `time`.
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

    /// An instant after `time`, before which the period cannot change. It is cheap to find.
    pub fn steady_until(&self, time: Timestamp) -> Timestamp {
        let midnight = next_reading(&self.zone, time, 0);
        if self.is_closed_date(time) {
            return midnight;
        }
        let windows = self.open.iter().chain(&self.warm);
        let edges = windows.flat_map(|it| [it.start, it.end].map(|edge| next_reading(&it.zone, time, edge)));
        edges.fold(midnight, Timestamp::min)
    }

    /// When the period next changes, and to what, if that is in sight.
    pub fn next_change(&self, time: Timestamp) -> Option<(Timestamp, Period)> {
        let present = self.period(time);
        let boundaries = std::iter::successors(Some(time), |&time| Some(self.steady_until(time)));
        boundaries.take(MOST_STEPS).map(|time| (time, self.period(time))).find(|(_, next)| *next != present)
    }

    /// An instant for people, such as `Monday 28 December at 08:00 (Europe/Berlin)`.
    pub fn describe(&self, time: Timestamp) -> String {
        let local = self.zone.to_datetime(time).strftime("%A %-d %B at %H:%M");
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
        let clock = reading(&self.zone, time);
        if self.start < self.end {
            self.days[today] && (self.start..self.end).contains(&clock)
        } else {
            self.days[today] && clock >= self.start || self.days[(today + 6) % 7] && clock < self.end
        }
    }
}

/// What the zone's clocks read, in seconds after midnight.
fn reading(zone: &TimeZone, time: Timestamp) -> i32 {
    (time.as_second() + i64::from(zone.to_offset(time).seconds())).rem_euclid(DAY.into()) as i32
}

/// When the zone's clocks next read `seconds` after midnight, or are changed, whichever is first.
fn next_reading(zone: &TimeZone, time: Timestamp, seconds: i32) -> Timestamp {
    let wait = (seconds - reading(zone, time) - 1).rem_euclid(DAY) + 1;
    let due = crate::stored_time(time).0.checked_add(SignedDuration::from_secs(wait.into()));
    let due = due.unwrap_or(Timestamp::MAX);
    zone.following(time).next().map_or(due, |change| change.timestamp().min(due))
}
