//! Counts a Revision's responses and errors, for the decision to roll back.

use std::collections::BTreeMap;

use tidegate_proto::Load;

/// How many seconds that had responses are remembered, however long ago they were.
const SECONDS: usize = 60;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ResponseCounts {
    pub all: u64,
    /// Those with a 5xx status, or with a gRPC status that stands for one.
    pub errors: u64,
}

#[derive(Debug, Default)]
pub(crate) struct ResponseWindow(BTreeMap<i64, ResponseCounts>);

impl ResponseCounts {
    pub fn rate(self) -> f64 {
        self.errors as f64 / self.all.max(1) as f64
    }

    fn and(self, other: Self) -> Self {
        Self { all: self.all + other.all, errors: self.errors + other.errors }
    }
}

impl ResponseWindow {
    pub fn add(&mut self, second: i64, load: &Load) {
        if load.responses > 0 || load.errors > 0 {
            let responses = self.0.entry(second).or_default();
            *responses =
                responses.and(ResponseCounts { all: load.responses.into(), errors: load.errors.into() });
        }
        if self.0.len() > SECONDS {
            self.0.pop_first();
        }
    }

    pub fn since(&self, second: i64) -> ResponseCounts {
        let sum =
            self.0.range(second..).fold(ResponseCounts::default(), |sum, (_, responses)| sum.and(*responses));
        // A gRPC stream may fail long after the second in which its response began.
        ResponseCounts { all: sum.all.max(sum.errors), ..sum }
    }
}
