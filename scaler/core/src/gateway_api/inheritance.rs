//! Copies the settings of the Service `tidegate` to a Gateway's Service, and keeps them in step as either changes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::ServiceSpec;
use serde::{Deserialize, Serialize};
use tidegate_api::gateway::Gateway;
use tidegate_api::{KubeService, Settings, keys};

use super::service_annotations;
use crate::object::metadata::StringMap;

/// Annotation: the [`Managed`] of a Gateway's Service, as JSON.
const MANAGED: &str = "tidegate.dev/managed-keys";
const LOAD_BALANCER: &str = "LoadBalancer";

/// The keys and fields that Tidegate has set. Only these are removed when they are no longer wanted, so that whatever
/// other controllers have set stays.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Managed {
    annotations: BTreeSet<String>,
    labels: BTreeSet<String>,
    source_ranges: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    addresses: bool,
}

/// Brings everything but the ports of the Gateway's `service` up to date. `public` is the Service `tidegate`.
pub(super) fn apply(
    service: &mut KubeService,
    public: &KubeService,
    gateway: &Gateway,
    static_addresses: &[IpAddr],
    settings: &Settings,
) {
    let mut before = Managed::read(service);
    let merged = service_annotations::merge(public, gateway, settings);
    // A Service without the `MANAGED` annotation may still carry keys that are now rejected, so remove those too.
    before.annotations.extend(merged.rejected);
    let public = public.spec.clone().unwrap_or_default();
    let managed = Managed {
        source_ranges: public.load_balancer_source_ranges.is_some(),
        addresses: !static_addresses.is_empty(),
        ..Managed::default()
    };
    let spec = service.spec.get_or_insert_default();
    if before.addresses || managed.addresses {
        set_addresses(spec, static_addresses, is_load_balancer(&public));
    }
    copy_spec(spec, public, before.source_ranges);
    managed.write(service, &before, gateway.spec.infrastructure.labels.clone(), merged.annotations);
}

/// Sets these labels and annotations, and removes those that an earlier call set and this one does not.
pub(super) fn set_metadata(service: &mut KubeService, labels: StringMap, annotations: StringMap) {
    let before = Managed::read(service);
    Managed::default().write(service, &before, labels, annotations);
}

impl Managed {
    fn read(service: &KubeService) -> Self {
        let record = keys::annotation(&service.metadata, MANAGED);
        record.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    fn write(
        mut self,
        service: &mut KubeService,
        before: &Self,
        labels: StringMap,
        mut annotations: StringMap,
    ) {
        self.annotations = annotations.keys().cloned().collect();
        self.labels = labels.keys().cloned().collect();
        annotations.insert(MANAGED.into(), serde_json::json!(self).to_string());
        replace(&mut service.metadata.annotations, &before.annotations, annotations);
        replace(&mut service.metadata.labels, &before.labels, labels);
    }
}

/// Whether the Service must be deleted and created again, because `loadBalancerClass` is immutable.
pub(super) fn has_wrong_class(service: &KubeService, public: &KubeService) -> bool {
    let (Some(own), Some(public)) = (&service.spec, &public.spec) else { return false };
    is_load_balancer(own)
        && public.load_balancer_class.is_some()
        && own.load_balancer_class != public.load_balancer_class
}

fn copy_spec(spec: &mut ServiceSpec, public: ServiceSpec, manages_source_ranges: bool) {
    // A cloud's webhook may have given the Service a class that `public` lacks. It stays for as long as the type does.
    if spec.type_ != public.type_ {
        spec.load_balancer_class = public.load_balancer_class.clone();
    }
    // Source ranges that someone set by hand protect the Gateway, so they stay unless `public` has its own.
    if manages_source_ranges || public.load_balancer_source_ranges.is_some() || !is_load_balancer(&public) {
        spec.load_balancer_source_ranges = public.load_balancer_source_ranges;
    }
    // The API server releases the node ports that a new type or policy has no use for.
    spec.type_ = public.type_;
    // The API server gives a Service with external IPs a policy of its own accord.
    if public.external_traffic_policy.is_some() || spec.external_ips.is_none() {
        spec.external_traffic_policy = public.external_traffic_policy;
    }
    spec.allocate_load_balancer_node_ports = public.allocate_load_balancer_node_ports;
    spec.ip_family_policy = public.ip_family_policy;
    spec.selector = public.selector;
}

/// A load balancer's source ranges do not apply to `externalIPs`, so it is asked for the address itself.
fn set_addresses(spec: &mut ServiceSpec, addresses: &[IpAddr], is_load_balancer: bool) {
    let addresses = Vec::from_iter(addresses.iter().map(IpAddr::to_string));
    spec.load_balancer_ip = addresses.first().filter(|_| is_load_balancer).cloned();
    spec.external_ips = Some(addresses).filter(|all| !all.is_empty() && !is_load_balancer);
}

pub(super) fn is_load_balancer(spec: &ServiceSpec) -> bool {
    spec.type_.as_deref() == Some(LOAD_BALANCER)
}

fn replace(map: &mut Option<StringMap>, old_keys: &BTreeSet<String>, new: StringMap) {
    let mut entries = map.take().unwrap_or_default();
    entries.retain(|key, _| !old_keys.contains(key));
    entries.extend(new);
    // The API server stores an empty map as none.
    *map = (!entries.is_empty()).then_some(entries);
}
