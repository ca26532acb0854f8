//! Whether a Service is stopped now, by hand or by its schedule, and what serves in its place.
//!
//! Every scaler works this out from the Service and the time, so none of it waits for a leader.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Key, Period, Revision, Scaling, Schedule, is_stopped, keys, no_wake, pages};
use tidegate_proto::{NoWake, Reopening, Sleep, Stop, Waiting};

use super::lookup::{self, service_of};
use crate::engine::View;
use crate::model::page_id;
use crate::time::elapsed;

/// The app's waiting page and no-wake rules, or `None` if it has neither.
pub(crate) fn sleep_policy(view: &View, app: &ObjectMeta) -> Option<Sleep> {
    let settings = view.settings();
    let after = settings.sleep.waiting_page_delay;
    let waiting = pages::waiting_page(app).map(|page| Waiting { after, page: page.as_ref().map(page_id) });
    let (name, no_wake) = (app.name.clone().unwrap_or_default(), no_wake(app, settings));
    (waiting.is_some() || no_wake != NoWake::default()).then_some(Sleep { name, no_wake, waiting })
}

/// A Service's schedule and its present period. The reconciler runs again whenever that may have changed.
pub(crate) fn current(view: &View, service: &ObjectMeta) -> Option<(Schedule, Period)> {
    let schedule = Schedule::from_meta(service)?;
    view.requeue_after(elapsed(view.now, schedule.next_boundary(view.now)));
    let period = schedule.period(view.now);
    Some((schedule, period))
}

/// Whether the Service is stopped by hand, or is outside its opening hours.
pub(crate) fn is_stopped_now(view: &View, service: &ObjectMeta) -> bool {
    is_stopped(service) || current(view, service).is_some_and(|(_, period)| period == Period::Closed)
}

/// Whether its Service names this Revision as its `stop-revision`.
pub(crate) fn is_stop_revision(view: &View, revision: &Revision) -> bool {
    let named = service_of(view, &revision.metadata)
        .and_then(|service| keys::annotation(service, keys::STOP_REVISION));
    named.is_some() && named == revision.metadata.name.as_deref()
}

/// Whether the Revision is the `stop-revision` of a Service that is stopped now.
pub(crate) fn serves_while_stopped(view: &View, revision: &Revision) -> bool {
    is_stop_revision(view, revision)
        && service_of(view, &revision.metadata).is_some_and(|service| is_stopped_now(view, service))
}

/// A Service's `stop-revision`, if that is a Revision of its own.
pub(crate) fn stop_revision<'s>(view: &View<'s>, service: &ObjectMeta) -> Option<&'s Revision> {
    let revision =
        view.sibling::<Revision>(&Key::from_meta(service), keys::annotation(service, keys::STOP_REVISION)?)?;
    (keys::label(&revision.metadata, keys::SERVICE) == service.name.as_deref()).then_some(revision)
}

/// With `warm-hours`, `min-scale` is at least 1 during them and 0 outside them.
pub(crate) fn with_warm_hours(view: &View, revision: &Revision, scaling: Scaling) -> Scaling {
    let hours = service_of(view, &revision.metadata).and_then(|service| current(view, service));
    match hours.filter(|(schedule, _)| schedule.has_warm_hours()) {
        Some(_) if serves_while_stopped(view, revision) => scaling,
        Some((_, Period::Warm)) => Scaling { min: scaling.min.max(1), ..scaling },
        Some(_) => Scaling { min: 0, ..scaling },
        None => scaling,
    }
}

/// The gateway's reply for a stopped app. It names a reopening time only if the schedule alone stops the app, because
/// nobody knows when a manual stop will end.
pub(crate) fn stop_reply(view: &View, app: &ObjectMeta) -> Stop {
    let closed = current(view, app).filter(|(_, period)| *period == Period::Closed && !is_stopped(app));
    let reopens = closed.and_then(|(schedule, _)| {
        let (at, _) = schedule.next_change(view.now)?;
        Some(Reopening { at: at.into(), text: schedule.describe_from(view.now, at) })
    });
    let page = pages::stop_page(app, view.settings()).as_ref().map(page_id);
    let Key { namespace, name } = Key::from_meta(app);
    Stop { name, namespace, reopens, page }
}

/// Whether the Service that an object belongs to is stopped, by hand or by its schedule.
pub(crate) fn service_is_stopped(view: &View, meta: &ObjectMeta) -> bool {
    lookup::service_of(view, meta).is_some_and(|service| is_stopped_now(view, service))
}
