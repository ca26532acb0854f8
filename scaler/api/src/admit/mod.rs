//! Admission: the defaults and the rules of each kind.

mod defaults;

use std::sync::Arc;

use crate::{
    Configuration, DomainMapping, Findings, Object, Revision, Route, Service, Settings, TrafficTarget,
};

/// What happens to an object on its way in. `old` is the stored object that it replaces, if any.
pub trait Admit {
    /// Fills in what the author left out. Doing so twice changes nothing more.
    fn apply_defaults(&mut self, old: Option<&Self>, settings: &Settings);

    /// Checks an object whose defaults have been applied.
    fn validate(&self, _old: Option<&Self>, _settings: &Settings) -> Findings {
        Findings::default()
    }
}

impl Admit for Service {
    fn apply_defaults(&mut self, old: Option<&Self>, settings: &Settings) {
        defaults::template(&mut self.spec.template, old.map(|old| &old.spec.template), settings);
        if self.spec.traffic.is_empty() {
            self.spec.traffic.push(TrafficTarget { percent: Some(100), ..Default::default() });
        }
        defaults::traffic(&mut self.spec.traffic);
    }
}

impl Admit for Configuration {
    fn apply_defaults(&mut self, old: Option<&Self>, settings: &Settings) {
        defaults::template(&mut self.spec.template, old.map(|old| &old.spec.template), settings);
    }
}

impl Admit for Revision {
    fn apply_defaults(&mut self, old: Option<&Self>, settings: &Settings) {
        if old.is_none() {
            defaults::revision_spec(&mut self.spec, true, settings);
        }
    }
}

impl Admit for Route {
    fn apply_defaults(&mut self, _: Option<&Self>, _: &Settings) {
        defaults::traffic(&mut self.spec.traffic);
    }
}

impl Admit for DomainMapping {
    fn apply_defaults(&mut self, _: Option<&Self>, _: &Settings) {
        if self.spec.ref_.namespace.is_none() {
            self.spec.ref_.namespace = self.metadata.namespace.clone();
        }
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
            Self::ClusterDomainClaim(_) | Self::KubeService(_) => {}
        }
    }
}
