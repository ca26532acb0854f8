//! Whether a Service is stopped now, by hand or by its schedule, and what serves in its place.
//!
//! Every scaler works this out from the Service and the time, so none of it waits for a leader.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::scaled::{self, ScaleTarget};
use tidegate_api::{
    Key, KubeService, Period, Revision, Scaling, Schedule, Service, is_stopped, keys, no_wake, pages,
};
use tidegate_proto::{NoWake, Reopening, Sleep, Stop, Waiting};

use crate::feed::page_id;
use crate::time::elapsed;
use crate::view::View;

/// The metadata of the Service that an object belongs to: Knative's, or the Kubernetes one that it stands in for.
pub(crate) fn service_of<'w>(view: &View<'w>, meta: &ObjectMeta) -> Option<&'w ObjectMeta> {
    let key = Key::of(meta);
    match scaled::service_of(&key) {
        Some(service) => Some(&view.get::<KubeService>(&service)?.metadata),
        None => Some(&view.beside::<Service>(&key, keys::label(meta, keys::SERVICE)?)?.metadata),
    }
}

/// The metadata of the Knative Service with this key, or else of the Kubernetes Service that we scale.
pub(crate) fn app<'w>(view: &View<'w>, key: &Key) -> Option<&'w ObjectMeta> {
    let knative = view.get::<Service>(key).map(|it| &it.metadata);
    knative.or_else(|| {
        Some(&view.get::<KubeService>(key).filter(|it| ScaleTarget::annotated(it).is_some())?.metadata)
    })
}

/// How requests treat an app that may be asleep, where that is not as usual.
pub(crate) fn sleep(view: &View, app: &ObjectMeta) -> Option<Sleep> {
    let settings = view.settings();
    let after = settings.sleep.waiting_page_delay;
    let waiting = pages::waiting_page(app).map(|page| Waiting { after, page: page.as_ref().map(page_id) });
    let (name, no_wake) = (app.name.clone().unwrap_or_default(), no_wake(app, settings));
    (waiting.is_some() || no_wake != NoWake::default()).then_some(Sleep { name, no_wake, waiting })
}

/// A Service's schedule and its present period. The planner runs again whenever that may have changed.
pub(crate) fn schedule(view: &View, service: &ObjectMeta) -> Option<(Schedule, Period)> {
    let schedule = Schedule::of(service)?;
    view.has_waited(view.now, elapsed(view.now, schedule.steady_until(view.now)));
    let period = schedule.period(view.now);
    Some((schedule, period))
}

pub(crate) fn is_off(view: &View, service: &ObjectMeta) -> bool {
    is_stopped(service) || schedule(view, service).is_some_and(|(_, period)| period == Period::Closed)
}

/// Whether its Service names this Revision as its `stop-revision`.
pub(crate) fn is_stop_revision(view: &View, revision: &Revision) -> bool {
    let named = service_of(view, &revision.metadata).and_then(|it| keys::annotation(it, keys::STOP_REVISION));
    named.is_some() && named == revision.metadata.name.as_deref()
}

/// Whether the Revision is to serve now in the place of its stopped Service.
pub(crate) fn stands_in(view: &View, revision: &Revision) -> bool {
    is_stop_revision(view, revision)
        && service_of(view, &revision.metadata).is_some_and(|it| is_off(view, it))
}

/// A Service's `stop-revision`, if that is a Revision of its own.
pub(crate) fn stop_revision<'w>(view: &View<'w>, service: &ObjectMeta) -> Option<&'w Revision> {
    let revision =
        view.beside::<Revision>(&Key::of(service), keys::annotation(service, keys::STOP_REVISION)?)?;
    (keys::label(&revision.metadata, keys::SERVICE) == service.name.as_deref()).then_some(revision)
}

/// With `warm-hours`, `min-scale` is at least 1 during them and 0 outside them.
pub(crate) fn warm(view: &View, revision: &Revision, scaling: Scaling) -> Scaling {
    let hours = service_of(view, &revision.metadata).and_then(|service| schedule(view, service));
    match hours.filter(|(schedule, _)| schedule.has_warm_hours()) {
        Some(_) if stands_in(view, revision) => scaling,
        Some((_, Period::Warm)) => Scaling { min: scaling.min.max(1), ..scaling },
        Some(_) => Scaling { min: 0, ..scaling },
        None => scaling,
    }
}

/// What callers are told of a stopped app. Nobody knows when a manual stop will end.
pub(crate) fn stop(view: &View, app: &ObjectMeta) -> Stop {
    let closed = schedule(view, app).filter(|(_, period)| *period == Period::Closed && !is_stopped(app));
    let reopens = closed.and_then(|(schedule, _)| {
        let (at, _) = schedule.next_change(view.now)?;
        Some(Reopening { at: at.into(), text: schedule.describe(at) })
    });
    let page = pages::stop_page(app, view.settings()).as_ref().map(page_id);
    Stop { name: app.name.clone().unwrap_or_default(), reopens, page }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;
    use tidegate_api::Object;

    use crate::{Config, Engine, GatewayId, Message, Observation};

    #[test]
    fn a_scaler_that_does_not_lead_closes_and_opens_on_time_across_a_clock_change() {
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        let object = |kind: &str, annotations, status| {
            let labels = json!({"serving.knative.dev/service": "shop"});
            let metadata =
                json!({"name": "shop", "namespace": "ns", "labels": labels, "annotations": annotations});
            let json = json!({"apiVersion": "serving.knative.dev/v1", "kind": kind, "metadata": metadata, "status": status});
            Observation::Object(Object::from_json(json).unwrap())
        };
        let served =
            json!({"url": "http://shop.example", "traffic": [{"revisionName": "shop", "percent": 100}]});
        let mut now = time("2027-10-29T12:00:00Z");
        let mut engine =
            Engine::new(Config { gateway: GatewayId("a".into()), alone: true, internal_service: None });
        for observation in [
            object(
                "Service",
                json!({"tidegate.dev/open-hours": "Mon-Fri 08:00-18:00 Europe/Berlin"}),
                json!({}),
            ),
            object("Route", json!({}), served),
            object("Revision", json!({}), json!({})),
            Observation::Synced,
        ] {
            engine.observe(observation, now);
        }
        engine.receive(Message::GatewayConnected, now);

        let monday = time("2027-11-01T07:00:00Z");
        let mut changes = Vec::new();
        while now <= monday {
            let routes = engine.step(now).update.into_iter().flat_map(|update| update.routes.into_values());
            let stops = routes.map(|route| route.unwrap().hosts[0].rules[0].stop.clone());
            changes.extend(stops.map(|stop| (now, stop.map(|stop| stop.reopens.unwrap().at))));
            now = engine.next_step().unwrap();
        }
        let closes = (time("2027-10-29T16:00:00Z"), Some(monday.into()));
        assert_eq!(changes, [(time("2027-10-29T12:00:00Z"), None), closes, (monday, None)]);
    }
}
