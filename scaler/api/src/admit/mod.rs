//! Admission: the defaulting and validation of each kind.

mod annotations;
mod container;
mod defaults;
mod equivalence;
mod fields;
mod ingress;
mod metadata;
mod plugins;
mod pod;
mod probes;
mod syntax;
mod traffic;
mod volumes;

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub use annotations::known_annotations;

use crate::{
    Configuration, DomainMapping, Findings, Kind, Object, Reserve, Revision, RevisionTemplate, Route,
    Service, Settings, TrafficTarget, capacity, dependencies, keys, names, nginx, reserve, splitting, tcp,
};

/// Defaulting and validation of an object that is created or updated. `old` is the stored object, on an update.
pub trait Admit {
    /// Fills in the fields that the author left out. It is idempotent.
    fn apply_defaults(&mut self, old: Option<&Self>, settings: &Settings);

    /// Checks an object whose defaults have been applied.
    fn validate(&self, old: Option<&Self>, settings: &Settings) -> Findings;
}

impl Admit for Service {
    fn apply_defaults(&mut self, old: Option<&Self>, settings: &Settings) {
        defaults::template(&mut self.spec.template, old.map(|old| &old.spec.template), settings);
        if self.spec.traffic.is_empty() {
            self.spec.traffic.push(TrafficTarget { percent: Some(100), ..Default::default() });
        }
        defaults::traffic(&mut self.spec.traffic);
    }

    fn validate(&self, old: Option<&Self>, settings: &Settings) -> Findings {
        let mut findings = Findings::default();
        metadata::validate(
            &self.metadata,
            old.map(|old| &old.metadata),
            Kind::Service,
            settings,
            &mut findings,
        );
        validate_template(
            &self.spec.template,
            old.map(|old| &old.spec.template),
            &self.metadata,
            settings,
            &mut findings,
        );
        traffic::validate(&self.spec.traffic, Kind::Service, &mut findings);
        capacity::validate(&self.metadata, settings, &mut findings);
        if keys::annotation(&self.metadata, keys::CAPACITY_GROUP).is_some()
            && Reserve::from_meta(&self.spec.template.metadata).is_some()
        {
            findings.warn(
                format!("spec.template.metadata.annotations[{}]", keys::RESERVE),
                "has no effect in a capacity group, since a reserved instance would hold units",
                "remove it",
            );
        }
        nginx::validate(&self.metadata, true, &mut findings);
        if let Some(name) = self.metadata.name.as_deref()
            && dependencies::all(&self.metadata).contains(name)
        {
            let key = dependencies::key_naming(&self.metadata, name);
            let relation = if key == keys::WAKE_AFTER { "after" } else { "with" };
            let message = format!("a Service cannot wake {relation} itself");
            findings.error(format!("metadata.annotations[{key}]"), message, "remove its own name");
        }
        findings
    }
}

impl Admit for Configuration {
    fn apply_defaults(&mut self, old: Option<&Self>, settings: &Settings) {
        defaults::template(&mut self.spec.template, old.map(|old| &old.spec.template), settings);
    }

    fn validate(&self, old: Option<&Self>, settings: &Settings) -> Findings {
        let mut findings = Findings::default();
        metadata::validate(
            &self.metadata,
            old.map(|old| &old.metadata),
            Kind::Configuration,
            settings,
            &mut findings,
        );
        // A Configuration that belongs to a Service copies the Service's annotations, and the Service already got
        // these warnings.
        if keys::label(&self.metadata, keys::SERVICE).is_none() {
            nginx::warn(&self.metadata, "metadata", &mut findings);
        }
        validate_template(
            &self.spec.template,
            old.map(|old| &old.spec.template),
            &self.metadata,
            settings,
            &mut findings,
        );
        findings
    }
}

impl Admit for Revision {
    fn apply_defaults(&mut self, old: Option<&Self>, settings: &Settings) {
        match old {
            None => defaults::revision_spec(&mut self.spec, true, settings),
            Some(old) if equivalence::is_equivalent(&old.spec, &self.spec) => self.spec.clone_from(&old.spec),
            Some(_) => {}
        }
    }

    fn validate(&self, old: Option<&Self>, settings: &Settings) -> Findings {
        let mut findings = Findings::default();
        metadata::validate(
            &self.metadata,
            old.map(|old| &old.metadata),
            Kind::Revision,
            settings,
            &mut findings,
        );
        nginx::warn(&self.metadata, "metadata", &mut findings);
        let selector = |meta| keys::annotation(meta, keys::RESERVED_NODE_SELECTOR);
        if old.is_none_or(|old| selector(&old.metadata) != selector(&self.metadata)) {
            reserve::check_gate(&self.metadata, "metadata", settings, &mut findings);
        }
        match old {
            None => pod::validate(&self.spec, "spec", settings, &mut findings),
            Some(old) if old.spec != self.spec => {
                findings.error(
                    "spec",
                    "Immutable fields changed",
                    "make a new Revision: edit the template that made this one",
                );
            }
            Some(_) => {}
        }
        findings
    }
}

impl Admit for Route {
    fn apply_defaults(&mut self, _: Option<&Self>, _: &Settings) {
        defaults::traffic(&mut self.spec.traffic);
    }

    fn validate(&self, old: Option<&Self>, settings: &Settings) -> Findings {
        let mut findings = Findings::default();
        metadata::validate(
            &self.metadata,
            old.map(|old| &old.metadata),
            Kind::Route,
            settings,
            &mut findings,
        );
        traffic::validate(&self.spec.traffic, Kind::Route, &mut findings);
        nginx::validate(&self.metadata, true, &mut findings);
        findings
    }
}

impl Admit for DomainMapping {
    fn apply_defaults(&mut self, _: Option<&Self>, _: &Settings) {
        if self.spec.ref_.namespace.is_none() {
            self.spec.ref_.namespace = self.metadata.namespace.clone();
        }
    }

    fn validate(&self, old: Option<&Self>, settings: &Settings) -> Findings {
        let mut findings = Findings::default();
        metadata::validate(
            &self.metadata,
            old.map(|old| &old.metadata),
            Kind::DomainMapping,
            settings,
            &mut findings,
        );
        nginx::warn(&self.metadata, "metadata", &mut findings);
        let target = &self.spec.ref_;
        for (field, text, example) in [
            ("apiVersion", &target.api_version, Kind::Service.api_version()),
            ("kind", &target.kind, Kind::Service.name()),
            ("name", &target.name, "hello"),
        ] {
            if text.is_empty() {
                findings.error(
                    format!("spec.ref.{field}"),
                    "missing field",
                    format!("add a line such as \"{field}: {example}\""),
                );
            }
        }
        if let Some(namespace) =
            target.namespace.as_ref().filter(|_| target.namespace != self.metadata.namespace)
        {
            findings.invalid("spec.ref.namespace", namespace, "the DomainMapping's own namespace");
        }
        if let Some(tls) = self.spec.tls.as_ref().filter(|tls| !names::is_subdomain(&tls.secret_name)) {
            findings.invalid(
                "spec.tls.secretName",
                &tls.secret_name,
                "the name of a Secret in this namespace",
            );
        }
        findings
    }
}

fn validate_template(
    template: &RevisionTemplate,
    old: Option<&RevisionTemplate>,
    parent: &ObjectMeta,
    settings: &Settings,
    findings: &mut Findings,
) {
    metadata::validate_template(&template.metadata, parent, settings, findings);
    nginx::warn(&template.metadata, "spec.template.metadata", findings);
    pod::validate(&template.spec, "spec.template.spec", settings, findings);
    reserve::validate(
        &template.metadata,
        &template.spec,
        parent,
        "spec.template.metadata",
        settings,
        findings,
    );
    let is_named = syntax::non_empty(&template.metadata.name).is_some();
    if is_named && old.is_some_and(|old| old.metadata.name == template.metadata.name && old != template) {
        let fix = "give the template a new name, or remove its name to have one generated";
        findings.error("spec.template.metadata.name", "the template changed, but its name did not", fix);
    }
}

/// The object inside `$old`, if it is of the given kind.
macro_rules! same_kind {
    ($kind:ident, $old:expr) => {
        match $old {
            Some(Object::$kind(old)) => Some(&**old),
            _ => None,
        }
    };
}

impl Admit for Object {
    fn apply_defaults(&mut self, old: Option<&Self>, settings: &Settings) {
        match self {
            Self::Service(new) => Arc::make_mut(new).apply_defaults(same_kind!(Service, old), settings),
            Self::Configuration(new) => {
                Arc::make_mut(new).apply_defaults(same_kind!(Configuration, old), settings)
            }
            Self::Revision(new) => Arc::make_mut(new).apply_defaults(same_kind!(Revision, old), settings),
            Self::Route(new) => Arc::make_mut(new).apply_defaults(same_kind!(Route, old), settings),
            Self::DomainMapping(new) => {
                Arc::make_mut(new).apply_defaults(same_kind!(DomainMapping, old), settings)
            }
            _ => {}
        }
    }

    fn validate(&self, old: Option<&Self>, settings: &Settings) -> Findings {
        let mut findings = match self {
            Self::Service(new) => new.validate(same_kind!(Service, old), settings),
            Self::Configuration(new) => new.validate(same_kind!(Configuration, old), settings),
            Self::Revision(new) => new.validate(same_kind!(Revision, old), settings),
            Self::Route(new) => new.validate(same_kind!(Route, old), settings),
            Self::DomainMapping(new) => new.validate(same_kind!(DomainMapping, old), settings),
            Self::ClusterDomainClaim(claim) if !names::is_label(&claim.spec.namespace) => {
                let mut findings = Findings::default();
                findings.invalid("spec.namespace", &claim.spec.namespace, "the name of a namespace");
                findings
            }
            Self::KubeService(service) => {
                let (mut findings, meta) = (Findings::default(), &service.metadata);
                if let Some(all) =
                    meta.annotations.as_ref().filter(|all| all.contains_key(keys::SCALE_TARGET))
                {
                    annotations::validate(
                        all,
                        Kind::KubeService,
                        "metadata.annotations",
                        settings,
                        &mut findings,
                    );
                    capacity::validate(meta, settings, &mut findings);
                }
                tcp::validate(service, &mut findings);
                nginx::warn(meta, "metadata", &mut findings);
                findings
            }
            Self::Ingress(ingress) => ingress::validate(ingress),
            Self::Gateway(_)
            | Self::ListenerSet(_)
            | Self::HttpRoute(_)
            | Self::GrpcRoute(_)
            | Self::TcpRoute(_)
            | Self::TlsRoute(_) => {
                let mut findings = Findings::default();
                nginx::warn(self.meta(), "metadata", &mut findings);
                findings
            }
            Self::Plugin(plugin) => {
                let mut findings = plugins::validate_plugin(plugin, settings);
                nginx::warn_all_ignored(self.meta(), &mut findings);
                findings
            }
            _ => {
                let mut findings = Findings::default();
                nginx::warn_all_ignored(self.meta(), &mut findings);
                findings
            }
        };
        if matches!(self, Self::Ingress(_) | Self::HttpRoute(_) | Self::GrpcRoute(_)) {
            splitting::validate_on_route(self.meta(), &mut findings);
        }
        plugins::validate_references(self, &mut findings);
        findings
    }
}
