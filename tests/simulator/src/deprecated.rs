//! The earlier names of public items.

use crate::{Stats, World};

/// The earlier name of [`Stats`].
#[deprecated(note = "use `Stats`")]
pub type Tally = Stats;

impl World {
    /// The earlier name of [`Self::stats`].
    #[deprecated(note = "use `stats`")]
    pub fn tally(&self) -> Stats {
        self.stats()
    }

    /// The earlier name of [`Self::set_pod_capacity`].
    #[deprecated(note = "use `set_pod_capacity`")]
    pub fn set_room(&mut self, pods: Option<usize>) {
        self.set_pod_capacity(pods);
    }
}
