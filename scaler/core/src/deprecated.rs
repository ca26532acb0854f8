//! The earlier names of public items.

use std::panic::{RefUnwindSafe, UnwindSafe};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Kind, Object};

use crate::manager::Engine;
use crate::model::{Event, ExistingWorkload, PeerReport, SlotGrant};
use crate::overview::{AppKind, Overview};

/// The earlier name of [`PeerReport`].
#[deprecated(note = "use `PeerReport`")]
pub type Bulletin = PeerReport;

/// The earlier name of [`SlotGrant`].
#[deprecated(note = "use `SlotGrant`")]
pub type Directive = SlotGrant;

/// The earlier name of [`ExistingWorkload`].
#[deprecated(note = "use `ExistingWorkload`")]
pub type Foreign = ExistingWorkload;

/// The earlier name of [`Event`].
#[deprecated(note = "use `Event`")]
pub type Notice = Event;

impl Overview {
    /// The earlier name of [`Self::from_objects`].
    #[deprecated(note = "use `from_objects`")]
    pub fn of_objects(objects: impl IntoIterator<Item = Object>, now: Timestamp) -> Self {
        Self::from_objects(objects, now)
    }
}

impl AppKind {
    /// The earlier name of [`Self::from_meta`].
    #[deprecated(note = "use `from_meta`")]
    pub fn of(kind: Kind, meta: &ObjectMeta) -> Option<Self> {
        Self::from_meta(kind, meta)
    }
}

// The released type had these auto traits, which the trait objects of cached plugins would take away.
impl UnwindSafe for Engine {}
impl RefUnwindSafe for Engine {}
