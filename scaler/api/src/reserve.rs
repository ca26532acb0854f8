//! Reserved instances: small pods that a Revision keeps running instead of scaling to zero.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::value::{self, AnnotationReader, Parsed};
use crate::{Class, FeatureGate, Findings, RevisionSpec, Scaling, Settings, keys, names};

/// A resource whose request is reduced in a reserved pod.
struct Resource {
    name: &'static str,
    annotation: &'static str,
    /// What the full-size request is divided by, unless the annotation says otherwise.
    divisor: f64,
    /// The unit that the quotient is rounded up to, and its suffix.
    unit: (f64, &'static str),
}

const RESOURCES: [Resource; 2] = [
    Resource { name: "cpu", annotation: keys::RESERVED_CPU, divisor: 10.0, unit: (1e-3, "m") },
    Resource { name: "memory", annotation: keys::RESERVED_MEMORY, divisor: 2.0, unit: (1024.0, "Ki") },
];

/// The reserved instances that a Revision's annotations ask for.
#[derive(Clone, Copy, Debug)]
pub struct Reserve<'a> {
    /// The number of reserved instances.
    pub replicas: u32,
    annotations: &'a BTreeMap<String, String>,
}

impl<'a> Reserve<'a> {
    /// Returns `None` unless reserved instances are enabled. A value that validation would refuse counts as absent.
    pub fn from_meta(meta: &'a ObjectMeta) -> Option<Self> {
        let annotations = meta.annotations.as_ref()?;
        let reader = AnnotationReader(annotations);
        let replicas = reader.read(keys::RESERVE_REPLICAS, replicas).unwrap_or(1);
        reader.read(keys::RESERVE, switch)?.then_some(Self { replicas, annotations })
    }

    /// Turns a full-size pod into a reserved one. `serving` is the index of the container with the port.
    pub fn shrink(&self, pod: &mut PodSpec, serving: Option<usize>) {
        let regular = pod
            .containers
            .iter_mut()
            .enumerate()
            .map(|(index, container)| (Some(index) == serving, container));
        for (serves, container) in
            regular.chain(pod.init_containers.iter_mut().flatten().map(|container| (false, container)))
        {
            for resource in &RESOURCES {
                let chosen = self.annotations.get(resource.annotation).filter(|_| serves);
                if let Some(request) = resource.request(container, chosen) {
                    let requests =
                        container.resources.get_or_insert_default().requests.get_or_insert_default();
                    requests.insert(resource.name.into(), Quantity(request));
                }
            }
        }
        if let Some(labels) =
            AnnotationReader(self.annotations).read(keys::RESERVED_NODE_SELECTOR, node_selector)
        {
            pod.node_selector.get_or_insert_default().extend(labels);
        }
    }
}

impl Resource {
    /// The container's normal request. As in Kubernetes, the limit applies if no request is set.
    fn full_size(&self, container: &Container) -> Option<f64> {
        let resources = container.resources.as_ref()?;
        let mut maps = [&resources.requests, &resources.limits].into_iter().flatten();
        value::quantity(&maps.find_map(|map| map.get(self.name))?.0).ok()
    }

    /// The reduced request: `chosen` if the user gave one, and otherwise a fraction of the normal request. Returns
    /// `None` to leave the request unchanged, so that a reserved pod never asks for more than a normal one.
    fn request(&self, container: &Container, chosen: Option<&String>) -> Option<String> {
        let full = self.full_size(container);
        if let Some((text, size)) = chosen.and_then(|text| Some((text, value::quantity(text).ok()?))) {
            return full.is_none_or(|full| size <= full).then(|| text.clone());
        }
        let (full, (unit, suffix)) = (full?, self.unit);
        // The margin keeps a floating-point error from rounding an exact quotient up by one unit.
        let units = (full / self.divisor / unit * (1.0 - 1e-12)).ceil();
        (units * unit < full).then(|| format!("{units}{suffix}"))
    }
}

pub(crate) fn switch(text: &str) -> Parsed<bool> {
    match text {
        "enable" => Ok(true),
        "disable" => Ok(false),
        _ => Err("enable or disable".into()),
    }
}

pub(crate) fn replicas(text: &str) -> Parsed<u32> {
    value::count_at_least(text, 1)
}

pub(crate) fn node_selector(text: &str) -> Parsed<BTreeMap<String, String>> {
    let labels = text.split(',').map(|pair| {
        let (key, value) = pair.trim().split_once('=')?;
        (names::is_label_key(key) && (value.is_empty() || names::is_label_word(value)))
            .then(|| (key.into(), value.into()))
    });
    labels.collect::<Option<_>>().ok_or_else(|| "node labels as key=value, separated by commas".into())
}

/// Checks that the annotations at `path` agree with the spec and the settings.
pub(crate) fn validate(
    meta: &ObjectMeta,
    spec: &RevisionSpec,
    parent: &ObjectMeta,
    path: &str,
    settings: &Settings,
    findings: &mut Findings,
) {
    let at = |key: &str| format!("{path}.annotations[{key}]");
    let Some(Reserve { annotations, .. }) = Reserve::from_meta(meta) else {
        let details =
            [keys::RESERVE_REPLICAS, keys::RESERVED_CPU, keys::RESERVED_MEMORY, keys::RESERVED_NODE_SELECTOR];
        let has = |key: &&str| keys::annotation(meta, key).is_some();
        for key in details.into_iter().filter(has).filter(|_| !has(&keys::RESERVE)) {
            findings.warn(
                at(key),
                "has no effect: no instance is reserved",
                format!("add \"{}: enable\"", keys::RESERVE),
            );
        }
        return;
    };
    let scaling = Scaling::resolve(annotations, 0, settings);
    if scaling.class != Class::Kpa {
        findings.warn(
            at(keys::RESERVE),
            "has no effect: another autoscaler decides the scale",
            "remove it, or the class",
        );
    } else if scaling.min > 0 && keys::annotation(parent, keys::WARM_HOURS).is_none()
        || !scaling.scale_to_zero
    {
        findings.warn(
            at(keys::RESERVE),
            "has no effect: the Revision never scales to zero",
            "remove it, or the minimum",
        );
    }
    for resource in &RESOURCES {
        let chosen = AnnotationReader(annotations).read(resource.annotation, value::quantity);
        let full = spec.serving_container().and_then(|container| resource.full_size(container));
        if chosen.zip(full).is_some_and(|(chosen, full)| chosen > full) {
            findings.warn(
                at(resource.annotation),
                "has no effect: a full-size pod asks for less",
                "lower it",
            );
        }
    }
    check_gate(meta, path, settings, findings);
}

/// Refuses `reserved-node-selector` when the settings forbid `nodeSelector`, because it would bypass that setting.
pub(crate) fn check_gate(meta: &ObjectMeta, path: &str, settings: &Settings, findings: &mut Findings) {
    if keys::annotation(meta, keys::RESERVED_NODE_SELECTOR).is_some()
        && !settings.features.allows(FeatureGate::NodeSelector)
    {
        let fix = "remove it, or enable kubernetes.podspec-nodeselector in the settings";
        findings.error(
            format!("{path}.annotations[{}]", keys::RESERVED_NODE_SELECTOR),
            "the settings allow no node selectors",
            fix,
        );
    }
}
