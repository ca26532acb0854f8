//! When a dozing instance is paged out, and how far. It does no I/O.

use std::time::Duration;

use tokio::time::Instant;

/// A pass leaves one part in this many of an instance's memory. The kernel keeps the pages that were used last, which
/// the next probe or request would only fetch back.
const KEPT_DIVISOR: u64 = 16;
/// Less growth than this is not worth a pass.
const MIN_GROWTH: u64 = 4 << 20;
/// Memory that has grown back is left for this long. A request may be the cause, and then the instance is about to be
/// woken.
const GROWTH_GRACE: Duration = Duration::from_secs(3);
/// The pause between two passes doubles from the first of these to the second, so that an app which keeps touching
/// its memory does not keep the disk busy.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(600);

/// The passes over one instance, during one doze.
#[derive(Debug)]
pub(crate) struct Schedule {
    /// The most memory that the instance has had, whether resident or in swap.
    pub total: u64,
    last_pass: Option<Pass>,
    grown_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct Pass {
    ended: Instant,
    left_resident: u64,
    pause: Duration,
}

/// What an instance needs now.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Pass,
    /// It has grown back, and gets a pass in a moment unless it wakes.
    PassSoon,
    /// It is small, or has to sit out a pause.
    Nothing,
}

impl Schedule {
    pub fn new() -> Self {
        Self { total: 0, last_pass: None, grown_since: None }
    }

    /// The resident size at which a pass ends.
    pub fn goal(&self) -> u64 {
        self.total / KEPT_DIVISOR
    }

    pub fn has_had_pass(&self) -> bool {
        self.last_pass.is_some()
    }

    pub fn on_measurement(&mut self, resident: u64, swapped: u64, now: Instant) -> Need {
        self.total = self.total.max(resident + swapped);
        let Some(pass) = self.last_pass else { return Need::Pass };
        // A pass that fell far short, as when the swap was full, is repeated too.
        let limit =
            pass.left_resident.min(2 * self.goal()).max(self.goal()) + MIN_GROWTH.max(self.goal() / 2);
        self.grown_since = (resident > limit).then(|| self.grown_since.unwrap_or(now));
        match self.grown_since {
            Some(_) if now < pass.ended + pass.pause => Need::Nothing,
            Some(since) if now < since + GROWTH_GRACE => Need::PassSoon,
            Some(_) => Need::Pass,
            None => Need::Nothing,
        }
    }

    pub fn on_pass(&mut self, left_resident: u64, now: Instant) {
        let pause = match self.last_pass {
            Some(last) if now < last.ended + 2 * MAX_PAUSE => MAX_PAUSE.min(2 * last.pause),
            _ => FIRST_PAUSE,
        };
        self.last_pass = Some(Pass { ended: now, left_resident, pause });
        self.grown_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The seconds at which an app of 160 MiB is paged out, if `resident` says how much it has brought back by then.
    fn passes(seconds: u64, resident: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut schedule, start, mut passes) = (Schedule::new(), Instant::now(), Vec::new());
        for second in 0..seconds {
            let (now, resident) = (start + Duration::from_secs(second), resident(second) * MIB);
            if schedule.on_measurement(resident, 160 * MIB - resident, now) == Need::Pass {
                schedule.on_pass(schedule.goal(), now);
                passes.push(second);
            }
        }
        passes
    }

    #[test]
    fn what_probes_bring_back_stays_and_what_a_collector_brings_back_goes_again() {
        assert_eq!(passes(3600, |second| if second == 0 { 160 } else { 14 }), [0]);
        let collects = |second| if second == 0 || (100..104).contains(&second) { 160 } else { 12 };
        assert_eq!(passes(3600, collects), [0, 103]);
    }

    #[test]
    fn an_app_that_keeps_touching_its_memory_is_paged_out_ever_more_rarely() {
        assert_eq!(passes(2000, |_| 160), [0, 5, 15, 35, 75, 155, 315, 635, 1235, 1835]);
    }
}
