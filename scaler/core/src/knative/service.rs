//! The reconciler of Knative Services. It maintains their Configuration and Route, and combines the status of both.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{
    Admit, Configuration, ConfigurationSpec, Key, Kind, Revision, Route, RouteSpec, Service, ServiceStatus,
    Status, keys,
};

use super::{configuration, stop_status};
use crate::apps::revisions;
use crate::apps::wake_with::{self, DEPENDENCIES_READY};
use crate::engine::View;
use crate::model::Action;
use crate::object::conditions::{
    ACCESS_READY, CERTIFICATE_READY, ConditionState, Conditions, HasStatus, not_owned,
};
use crate::object::metadata::{child_of, inherit, is_alive, is_owned_by};
use crate::rollout::RolloutStates;
use crate::routing::access;

/// The Service's annotations that are not copied to its Configuration.
const NOT_FOR_THE_CONFIGURATION: &[&str] = &[
    keys::LAST_APPLIED,
    keys::STOPPED,
    keys::PLUGINS,
    keys::ROLLOUT_DURATION,
    keys::ROLLOUT_SURGE,
    keys::ROLLBACK_ERROR_RATE,
    keys::SKIP_MIN_SCALE,
    keys::STICKY_SPLIT,
    keys::STICKY_SPLIT_HEADER,
];

pub(crate) fn reconcile(view: &View, key: &Key) -> Vec<Action> {
    let Some(stored) = view.get::<Service>(key).filter(|service| is_alive(&service.metadata)) else {
        return Vec::new();
    };
    let mut service = Service::clone(stored);
    service.apply_defaults(None, view.settings());
    // A template that already has its defaults is kept as stored. Applying the current defaults again would give
    // every Service a new Revision whenever the settings change.
    if stored.spec.template.spec.has_defaults() {
        service.spec.template = stored.spec.template.clone();
    }
    let mut reconciler = ServiceReconciler { view, key, service, actions: Vec::new() };

    let configuration = ConditionState::check(reconciler.service.validate(None, view.settings()))
        .and_then(|()| wake_with::check(view, key))
        .and_then(|()| reconciler.configuration());
    // The Route waits for the Configuration, so that it never names a Revision that is yet to be made.
    let route = match &configuration {
        Ok((configuration, _)) => reconciler.route(configuration),
        Err(_) => Err(out_of_date(Kind::Route)),
    };
    let configuration = configuration.map_or_else(|condition| condition, |(_, ready)| ready);
    let status = reconciler.status(configuration, route.unwrap_or_else(|condition| condition));
    if let Some(update) = stored.status_update(status) {
        reconciler.actions.push(update);
    }
    reconciler.actions
}

struct ServiceReconciler<'a> {
    view: &'a View<'a>,
    key: &'a Key,
    /// The Service with defaults applied. The stored one lacks them if the webhook was down when it was written.
    service: Service,
    actions: Vec<Action>,
}

impl<'a> ServiceReconciler<'a> {
    /// Creates or updates the Configuration. Once that has caught up with the Service, returns it with its `Ready`
    /// condition. Until then the error says why not.
    fn configuration(&mut self) -> Result<(&'a Configuration, ConditionState), ConditionState> {
        let meta = &self.service.metadata;
        let existing = self.view.get::<Configuration>(self.key);
        let routes =
            existing.and_then(|configuration| keys::annotation(&configuration.metadata, keys::ROUTES));
        let metadata = ObjectMeta {
            labels: inherit(
                &meta.labels,
                &[],
                &[(keys::SERVICE, meta.name.as_deref()), (keys::SERVICE_UID, meta.uid.as_deref())],
            ),
            annotations: inherit(
                &meta.annotations,
                &[NOT_FOR_THE_CONFIGURATION, keys::SERVICE_ONLY].concat(),
                &[(keys::ROUTES, routes.or(meta.name.as_deref()))],
            ),
            ..self.child(Kind::Configuration, existing.map(|configuration| &configuration.metadata))?
        };
        let spec = ConfigurationSpec { template: self.service.spec.template.clone() };
        let Some(existing) = existing else {
            self.actions.push(Action::Create(Configuration { metadata, spec, status: None }.into()));
            return Err(out_of_date(Kind::Configuration));
        };
        let same_spec = existing.spec == spec;
        if !same_spec || existing.metadata != metadata {
            let status = existing.status.clone();
            self.actions.push(Action::Update(Configuration { metadata, spec, status }.into()));
        }
        let ready =
            existing.readiness().filter(|_| same_spec).ok_or_else(|| out_of_date(Kind::Configuration))?;
        Ok((existing, ready))
    }

    /// Creates or updates the Route. Either result is the Service's `RoutesReady` condition.
    fn route(&mut self, configuration: &Configuration) -> Result<ConditionState, ConditionState> {
        self.check_revision_name(configuration)?;
        let meta = &self.service.metadata;
        let existing = self.view.get::<Route>(self.key);
        let metadata = ObjectMeta {
            labels: inherit(&meta.labels, &[], &[(keys::SERVICE, meta.name.as_deref())]),
            annotations: inherit(
                &meta.annotations,
                &[&[keys::LAST_APPLIED, keys::STOPPED], keys::SERVICE_ONLY].concat(),
                &[],
            ),
            ..self.child(Kind::Route, existing.map(|route| &route.metadata))?
        };
        let mut spec = RouteSpec { traffic: self.service.spec.traffic.clone() };
        for target in spec.traffic.iter_mut().filter(|target| target.revision_name.is_none()) {
            target.configuration_name = meta.name.clone();
        }
        let Some(existing) = existing else {
            self.actions.push(Action::Create(Route { metadata, spec, status: None }.into()));
            return Err(out_of_date(Kind::Route));
        };
        let same_spec = existing.spec == spec;
        if !same_spec || existing.metadata != metadata {
            self.actions
                .push(Action::Update(Route { metadata, spec, status: existing.status.clone() }.into()));
        }
        let ready = existing.readiness().filter(|_| same_spec).ok_or_else(|| out_of_date(Kind::Route))?;
        if ready.is_ok() && !routes_to_latest(existing, configuration) {
            return Err(ConditionState::pending(
                "TrafficNotMigrated",
                "Traffic is not yet migrated to the latest Revision.",
            ));
        }
        Ok(ready)
    }

    /// Fails if the template's name belongs to a Revision with another spec, which would otherwise get the traffic.
    fn check_revision_name(&self, configuration: &Configuration) -> Result<(), ConditionState> {
        let name = revisions::chosen_name(configuration);
        match name.and_then(|name| self.view.sibling::<Revision>(self.key, name)) {
            Some(revision)
                if !configuration::matches_template(revision, configuration, self.view.settings()) =>
            {
                Err(ConditionState::failed("RevisionNameTaken", configuration::name_taken(revision)))
            }
            _ => Ok(()),
        }
    }

    /// The metadata to base a child on: the existing child's, or new metadata. Fails if someone else owns the child.
    fn child(&self, kind: Kind, existing: Option<&ObjectMeta>) -> Result<ObjectMeta, ConditionState> {
        match existing {
            None => Ok(child_of(Kind::Service, &self.service.metadata, &self.key.name)),
            Some(meta) if is_owned_by(meta, &self.service.metadata) => Ok(meta.clone()),
            Some(_) => Err(not_owned(kind, &self.key.name)),
        }
    }

    fn status(&self, configuration_ready: ConditionState, route_ready: ConditionState) -> ServiceStatus {
        let meta = &self.service.metadata;
        let configuration = self
            .view
            .get::<Configuration>(self.key)
            .filter(|configuration| is_owned_by(&configuration.metadata, meta));
        let configuration =
            configuration.and_then(|configuration| configuration.status.clone()).unwrap_or_default();
        let route = self.view.get::<Route>(self.key).filter(|route| is_owned_by(&route.metadata, meta));
        let route = route.and_then(|route| route.status.clone()).unwrap_or_default();
        let certificate = Some(ConditionState::stored(Some(&route.common), CERTIFICATE_READY));
        let conditions = Conditions::after(self.service.common(), self.view.now)
            .require("ConfigurationsReady", configuration_ready.clone())
            .require("RoutesReady", route_ready)
            .info_if(DEPENDENCIES_READY, wake_with::condition(self.view, meta))
            .warn_if(CERTIFICATE_READY, certificate.filter(ConditionState::is_failed))
            .warn_if(ACCESS_READY, access::blocked_condition(self.view, meta));
        let (conditions, annotations) =
            stop_status::add_conditions(self.view, meta, self.service.common(), conditions);
        // When a Revision fails, the Route only says that it is missing. The Configuration names the cause, so its
        // condition becomes `Ready`.
        let common = match configuration_ready.is_failed() {
            true => conditions.with_ready(configuration_ready, meta),
            false => conditions.aggregate(meta),
        };
        ServiceStatus {
            common: Status { annotations, ..common },
            latest_created_revision_name: configuration.latest_created_revision_name,
            latest_ready_revision_name: configuration.latest_ready_revision_name,
            url: route.url,
            address: route.address,
            traffic: route.traffic,
        }
    }
}

fn routes_to_latest(route: &Route, configuration: &Configuration) -> bool {
    let latest =
        configuration.status.as_ref().and_then(|status| status.latest_ready_revision_name.as_deref());
    let rollouts = RolloutStates::from_status(route);
    let latest = latest.map(|name| rollouts.replacement_by_hand(name).unwrap_or(name));
    let served = route.status.iter().flat_map(|status| &status.traffic);
    served
        .filter(|target| target.latest_revision == Some(true))
        .all(|target| target.revision_name.as_deref() == latest)
}

fn out_of_date(kind: Kind) -> ConditionState {
    ConditionState::pending("OutOfDate", format!("Waiting for the {kind} to catch up with the Service."))
}
