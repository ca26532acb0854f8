//! The annotation with which `tidegate wake` keeps an app awake for a while.

use std::time::Duration;

use jiff::Timestamp;
use tidegate_api::{Key, awake_until};

use super::{lookup, revisions};
use crate::engine::View;

/// The time until which the Revision is kept awake, unless that has passed.
pub(crate) fn until(view: &View, revision: &Key) -> Option<Timestamp> {
    let times =
        revisions::sharing_apps(view, revision).filter_map(|app| awake_until(lookup::app(view, &app)?));
    times.max().filter(|until| !view.has_elapsed(*until, Duration::ZERO))
}
