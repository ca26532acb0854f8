//! The released names of items that have been renamed.

use crate::activator::Activator;
use crate::denial::Denial;
use crate::drain_signal::DrainSignal;
use crate::gate::Permit;
use crate::queue::{AdmitOptions, Queue, Slot};

/// What a request asks of a pool, beyond a slot.
#[deprecated(note = "use `AdmitOptions`")]
pub type Wish = AdmitOptions;

/// Tells a running request that its instance's time to drain is over.
#[deprecated(note = "use `DrainSignal`")]
pub type Recall = DrainSignal;

impl Activator {
    /// Waits until some gate has something for an early report.
    #[deprecated(note = "use `report_pending`")]
    pub async fn news(&self) {
        self.report_pending().await;
    }
}

impl Queue {
    /// Whether an early report is due.
    #[deprecated(note = "use `take_report_pending`")]
    pub fn take_news(&mut self) -> bool {
        self.take_report_pending()
    }
}

impl Slot {
    /// Whether this request tests an ejected instance.
    #[deprecated(note = "use `is_half_open`")]
    pub fn is_trial(&self) -> bool {
        self.is_half_open()
    }
}

impl Permit {
    /// The signal to end the request early.
    #[deprecated(note = "use `drain_signal`")]
    pub fn recall(&self) -> DrainSignal {
        self.drain_signal()
    }

    /// Ejects the instance, and waits for another slot.
    #[deprecated(note = "use `eject_and_requeue`")]
    pub async fn exchange(self) -> Result<Self, Denial> {
        self.eject_and_requeue().await
    }
}
