//! Logs the URLs at which apps can be reached, and the engine's events.

use std::collections::BTreeMap;

use tidegate_api::{ConditionStatus, Kind, Object, STOPPED, Status, TrafficTarget};
use tidegate_core::Event;
use tracing::{debug, info, warn};

use crate::output::headline;
use crate::store::{Id, id};

/// The ports that the gateway listens on.
#[derive(Clone, Copy, Debug)]
pub struct GatewayPorts {
    /// The port of the public listener.
    pub public: u16,
    /// The port of the internal listener, which serves cluster-local Services, if there is one.
    pub internal: Option<u16>,
}

impl GatewayPorts {
    /// Rewrites a URL from an object's status to use the local port. Returns `None` for a cluster-local URL if there
    /// is no internal listener.
    pub fn url(self, url: &str, cluster_local: bool) -> Option<String> {
        Some(with_port(url, if cluster_local { self.internal? } else { self.public }))
    }
}

pub(crate) struct StatusLogger {
    ports: GatewayPorts,
    /// The last line that was logged for each object, so that it is not repeated.
    last_logged: BTreeMap<Id, String>,
}

impl StatusLogger {
    pub fn new(ports: GatewayPorts) -> Self {
        Self { ports, last_logged: BTreeMap::new() }
    }

    /// Logs an object's URLs when it becomes ready or is stopped, and again when its traffic moves.
    pub fn log_status(&mut self, object: &Object) {
        let Some((status, url, address, traffic)) = routing_status(object) else { return };
        let is_current = status.observed_generation == object.meta().generation;
        let stopped = status.condition(STOPPED).is_some();
        match status.condition("Ready").map(|ready| ready.status) {
            _ if !is_current => return,
            _ if stopped => {}
            Some(ConditionStatus::True) => {}
            Some(ConditionStatus::False) => return self.forget(&id(object)),
            _ => return,
        }
        let is_cluster_local = object.kind() != Kind::DomainMapping && url == address;
        let port = if is_cluster_local { self.ports.internal } else { Some(self.ports.public) };
        let location = match port {
            Some(port) => {
                let targets =
                    traffic.iter().map(|target| describe(target, port)).collect::<Vec<_>>().join(", ");
                let targets = if targets.is_empty() { targets } else { format!(" ({targets})") };
                format!("at {}{targets}", with_port(url, port))
            }
            None => "but cluster-local: pass --internal-listen to serve it".to_owned(),
        };
        let state = if stopped { "stopped" } else { "ready" };
        let line = format!("{} {} is {state} {location}", object.kind(), object.key());
        if self.last_logged.get(&id(object)) != Some(&line) {
            info!("{line}");
            self.last_logged.insert(id(object), line);
        }
    }

    pub fn forget(&mut self, id: &Id) {
        self.last_logged.remove(id);
    }
}

pub(crate) fn log_event(Event { about, warning, reason, message }: Event) {
    let line = format!("{} {}: {} ({reason})", about.kind(), about.key(), headline(&message));
    if warning {
        warn!("{line}");
    } else if reason == "Ready" {
        // `StatusLogger` logs readiness together with the URL.
        debug!("{line}");
    } else {
        info!("{line}");
    }
}

/// The status, URL, in-cluster URL and traffic of an object that users address.
fn routing_status(object: &Object) -> Option<(&Status, &str, &str, &[TrafficTarget])> {
    let (status, url, address, traffic) = match object {
        Object::Service(service) => {
            let status = service.status.as_ref()?;
            (&status.common, &status.url, &status.address, &status.traffic[..])
        }
        Object::Route(route) if route.metadata.owner_references.is_none() => {
            let status = route.status.as_ref()?;
            (&status.common, &status.url, &status.address, &status.traffic[..])
        }
        Object::DomainMapping(mapping) => {
            let status = mapping.status.as_ref()?;
            (&status.common, &status.url, &status.address, &[][..])
        }
        _ => return None,
    };
    let address = address.as_ref().and_then(|address| address.url.as_deref());
    Some((status, url.as_deref()?, address.unwrap_or_default(), traffic))
}

fn describe(target: &TrafficTarget, port: u16) -> String {
    let tag = target.url.as_ref().map(|url| format!(" at {}", with_port(url, port))).unwrap_or_default();
    format!("{}% {}{tag}", target.percent.unwrap_or(0), target.revision_name.as_deref().unwrap_or_default())
}

fn with_port(url: &str, port: u16) -> String {
    let host = url.split_once("://").map_or(url, |(_, host)| host);
    if port == 80 { format!("http://{host}") } else { format!("http://{host}:{port}") }
}
