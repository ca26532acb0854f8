//! What a Service's status says of its stop, its schedule and its pages.

use tidegate_api::{CLOSED, Period, STOPPED, Service, is_stopped, keys, pages};

use super::{Reporting, Strings};
use crate::conditions::{Conditions, PAGES_READY, Verdict};
use crate::hours;
use crate::view::View;

/// Adds the conditions, each only while it has something to say, and gives the status's annotations.
pub(super) fn report<'a>(
    view: &View,
    service: &Service,
    mut to: Conditions<'a>,
) -> (Conditions<'a>, Strings) {
    let meta = &service.metadata;
    let mut annotations = Strings::new();
    let mut stopped =
        is_stopped(meta).then(|| Verdict::ok_because("Manual", "It stays stopped until it is resumed."));
    if let Some((schedule, period)) = hours::schedule(view, meta) {
        let next = schedule.next_change(view.now);
        annotations.extend(next.map(|(at, _)| (keys::NEXT_CHANGE.into(), at.to_string())));
        let message = next.map_or("No change is in sight.".into(), |(at, next)| {
            format!("{} on {}.", change(period, next), schedule.describe(at))
        });
        let reason = match period {
            Period::Closed => CLOSED,
            Period::Open => "Open",
            Period::Warm => "Warm",
        };
        let verdict = Verdict::ok_because(reason, message);
        stopped = stopped.or_else(|| (period == Period::Closed).then(|| verdict.clone()));
        to = to.inform("Scheduled", verdict);
    }
    if let Some(stopped) = stopped {
        to = to.inform(STOPPED, stopped);
    }
    if let Some(fault) = page_fault(view, service) {
        to = to.warn(PAGES_READY, fault);
    }
    (to, annotations)
}

fn change(from: Period, to: Period) -> &'static str {
    match (from, to) {
        (Period::Closed, _) => "It opens",
        (_, Period::Closed) => "It closes",
        (_, Period::Warm) => "Its warm hours begin",
        (_, Period::Open) => "Its warm hours end",
    }
}

fn page_fault(view: &View, service: &Service) -> Option<Verdict> {
    let meta = &service.metadata;
    for key in pages::stop_page(meta, view.settings()).into_iter().chain(pages::waiting_page(meta).flatten())
    {
        match view.page(&key) {
            // It is being fetched, as after a restart, so the last word stands.
            None => return Some(Verdict::stored(service.common(), PAGES_READY)).filter(Verdict::is_failed),
            Some(Ok(_)) => {}
            Some(Err(error)) => {
                let reason = if *error == pages::PageError::Missing { "PageMissing" } else { "PageInvalid" };
                return Some(Verdict::failed(
                    reason,
                    format!("The built-in page serves: ConfigMap {key} {error}"),
                ));
            }
        }
    }
    let name = keys::annotation(meta, keys::STOP_REVISION)?;
    hours::stop_revision(view, meta).is_none().then(|| {
        let message =
            format!("The stop page serves: stop-revision {name:?} is no Revision of this Service; name one");
        Verdict::failed("StopRevisionMissing", message)
    })
}
