//! A sliding window of one-second buckets, averaged as Knative averages it.

use std::collections::BTreeMap;

use tidegate_api::Aggregation;

/// The samples of the last few seconds. Its length is an argument, because users edit it live.
#[derive(Clone, Debug, Default)]
pub(super) struct Window {
    /// Only the buckets that are not zero.
    buckets: BTreeMap<i64, f64>,
    /// The first and the last second written since the window was last empty.
    written: Option<(i64, i64)>,
}

impl Window {
    pub fn record(&mut self, second: i64, value: f64, length: i64) {
        let (first, last) = match self.written {
            Some((first, last)) if (second - last).abs() < length => (first.min(second), last.max(second)),
            Some((_, last)) if second < last => return,
            _ => (second, second),
        };
        self.written = Some((first, last));
        if value > 0.0 {
            *self.buckets.entry(second).or_default() += value;
        }
        self.buckets = self.buckets.split_off(&(last - length + 1));
    }

    pub fn average(&self, now: i64, length: i64, aggregation: Aggregation) -> f64 {
        let Some((first, last)) = self.written else { return 0.0 };
        let now = now.max(last);
        let recent = self.buckets.range(now - length + 1..);
        match aggregation {
            Aggregation::Linear => {
                // A window that is not full yet is averaged over the seconds that it has. The latest seconds are left
                // out if they have not been reported, or they would count as zero load.
                let seconds = (last - first + 1).min(length - (now - last)).max(1);
                let mean = recent.map(|(_, value)| value).sum::<f64>() / seconds as f64;
                (mean * 1e6).round() / 1e6
            }
            Aggregation::WeightedExponential => {
                let alpha = (1.0 - 0.0001_f64.powf(1.0 / length as f64)).max(0.2);
                recent.map(|(second, value)| alpha * (1.0 - alpha).powf((now - second) as f64) * value).sum()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window_of(length: i64, samples: impl IntoIterator<Item = f64>) -> Window {
        let mut window = Window::default();
        for (second, value) in (1..).zip(samples) {
            window.record(second, value, length);
        }
        window
    }

    #[test]
    fn a_young_window_divides_by_its_age() {
        for length in [60, 6] {
            let window = window_of(length, [10.0, 20.0, 30.0]);
            assert_eq!(window.average(3, length, Aggregation::Linear), 20.0);
        }
    }

    #[test]
    fn a_trailing_gap_is_left_out_but_reported_zeros_count() {
        assert_eq!(window_of(60, [10.0, 20.0, 30.0]).average(5, 60, Aggregation::Linear), 20.0);
        assert_eq!(window_of(60, [10.0, 20.0, 30.0, 0.0, 0.0]).average(5, 60, Aggregation::Linear), 12.0);
    }

    #[test]
    fn after_a_whole_window_of_silence_the_next_sample_starts_a_young_one() {
        let mut window = window_of(6, [10.0; 6]);
        assert_eq!(window.average(12, 6, Aggregation::Linear), 0.0);
        window.record(13, 4.0, 6);
        assert_eq!(window.average(13, 6, Aggregation::Linear), 4.0);
    }

    #[test]
    fn samples_of_several_gateways_add_up() {
        let mut window = window_of(6, [1.0, 1.0]);
        window.record(1, 2.0, 6);
        window.record(2, 2.0, 6);
        assert_eq!(window.average(2, 6, Aggregation::Linear), 3.0);
    }

    #[test]
    fn the_weighted_average_follows_a_step_sooner_than_the_linear_one() {
        let average = |length, aggregation| {
            let samples = std::iter::repeat_n(0.0, 60).chain([100.0; 3]);
            (window_of(length, samples).average(63, length, aggregation) * 10.0).round() / 10.0
        };
        assert_eq!(average(60, Aggregation::Linear), 5.0);
        assert_eq!(average(6, Aggregation::Linear), 50.0);
        assert_eq!(average(60, Aggregation::WeightedExponential), 48.8);
        assert_eq!(average(6, Aggregation::WeightedExponential), 99.0);
    }
}
