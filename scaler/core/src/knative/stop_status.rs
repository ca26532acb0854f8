//! The conditions that report a Service's stop, its schedule and its pages.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{CLOSED, Period, STOPPED, Status, is_stopped, keys, pages};

use crate::apps::schedule;
use crate::engine::View;
use crate::object::conditions::{ConditionState, Conditions, PAGES_READY};
use crate::object::metadata::StringMap;

/// Adds `Scheduled`, `Stopped` and `PagesReady` where they apply. Also returns the annotations for the status.
pub(crate) fn add_conditions<'a>(
    view: &View,
    meta: &ObjectMeta,
    stored: Option<&Status>,
    mut to: Conditions<'a>,
) -> (Conditions<'a>, StringMap) {
    let mut annotations = StringMap::new();
    let mut stopped = is_stopped(meta)
        .then(|| ConditionState::ok_because("Manual", "It stays stopped until it is resumed."));
    if let Some((schedule, period)) = schedule::current(view, meta) {
        let next = schedule.next_change(view.now);
        if let Some((at, _)) = next {
            annotations.insert(keys::NEXT_CHANGE.into(), at.to_string());
        }
        let message = next.map_or("No change is in sight.".into(), |(at, next)| {
            format!("{} on {}.", change(period, next), schedule.describe_from(view.now, at))
        });
        let reason = match period {
            Period::Closed => CLOSED,
            Period::Open => "Open",
            Period::Warm => "Warm",
        };
        let condition = ConditionState::ok_because(reason, message);
        if stopped.is_none() && period == Period::Closed {
            stopped = Some(condition.clone());
        }
        to = to.info("Scheduled", condition);
    }
    if let Some(stopped) = stopped {
        to = to.info(STOPPED, stopped);
    }
    (to.warn_if(PAGES_READY, page_fault(view, meta, stored)), annotations)
}

fn change(from: Period, to: Period) -> &'static str {
    match (from, to) {
        (Period::Closed, _) => "It opens",
        (_, Period::Closed) => "It closes",
        (_, Period::Warm) => "Its warm hours begin",
        (_, Period::Open) => "Its warm hours end",
    }
}

fn page_fault(view: &View, meta: &ObjectMeta, stored: Option<&Status>) -> Option<ConditionState> {
    for key in pages::stop_page(meta, view.settings()).into_iter().chain(pages::waiting_page(meta).flatten())
    {
        match view.page(&key) {
            // The ConfigMap is still being fetched, as after a restart, so the stored condition is kept.
            None => {
                return Some(ConditionState::stored(stored, PAGES_READY)).filter(ConditionState::is_failed);
            }
            Some(Ok(_)) => {}
            Some(Err(error)) => {
                let reason = if *error == pages::PageError::Missing { "PageMissing" } else { "PageInvalid" };
                return Some(ConditionState::failed(
                    reason,
                    format!("The built-in page serves: ConfigMap {key} {error}"),
                ));
            }
        }
    }
    let name = keys::annotation(meta, keys::STOP_REVISION)?;
    schedule::stop_revision(view, meta).is_none().then(|| {
        let message =
            format!("The stop page serves: stop-revision {name:?} is no Revision of this Service; name one");
        ConditionState::failed("StopRevisionMissing", message)
    })
}
