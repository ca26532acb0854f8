//! Finds what would change when Tidegate takes over from Knative. Only objects that were stored in a cluster have the
//! status and children that show it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::{Configuration, Key, Object, Settings, keys};

use crate::Compatibility::Different;
use crate::{Input, Remark};

/// The Configurations that Services have made.
pub(crate) struct Children<'a>(BTreeMap<Key, &'a Configuration>);

impl<'a> Children<'a> {
    pub fn from_inputs(inputs: &'a [Input]) -> Self {
        let configurations =
            inputs.iter().filter(|input| input.is_child()).filter_map(|input| match &input.object {
                Some(Ok(Object::Configuration(configuration))) => Some((input.key(), &**configuration)),
                _ => None,
            });
        Self(configurations.collect())
    }

    /// Warns if a takeover would create a Revision. That happens when Knative added defaults to the Configuration
    /// that the stored Service lacks.
    pub fn new_revision(&self, service: &Input) -> Option<Remark> {
        let (Some(Ok(Object::Service(stored))), Some(made)) = (&service.object, self.0.get(&service.key()))
        else {
            return None;
        };
        let note = "its Configuration has another template, so a takeover would make a new Revision; apply the \
                    Service again under Knative first";
        (!service.text("/metadata/uid").is_empty() && stored.spec.template != made.spec.template)
            .then(|| Remark::new(Different, "spec.template", note))
    }
}

/// Reads the cluster's domain from the internal address of a Service or Route, because Knative has no setting for it.
pub(crate) fn cluster_domain(input: &Input) -> Option<&str> {
    let has_address = input.is_serving("Service") || input.is_serving("Route");
    cluster_domain_in_url(input.text("/status/address/url"), &input.key().namespace).filter(|_| has_address)
}

/// The cluster's domain, if this is a URL inside the cluster.
fn cluster_domain_in_url<'a>(url: &'a str, namespace: &str) -> Option<&'a str> {
    let (_, domain) = url.split_once('.')?.1.strip_prefix(namespace)?.split_once(".svc.")?;
    Some(domain)
}

/// Warns if the public URL of a Service or Route would change under the new settings.
pub(crate) fn new_url(input: &Input, meta: &ObjectMeta, settings: &Settings) -> Option<Remark> {
    let (old, Key { namespace, name }) = (input.text("/status/url"), input.key());
    if old.is_empty() {
        return None;
    }
    let (labels, annotations) =
        (meta.labels.clone().unwrap_or_default(), meta.annotations.clone().unwrap_or_default());
    let network = &settings.network;
    let domain = network.domain_for(&labels);
    let is_private = labels.get(keys::VISIBILITY).is_some_and(|visibility| visibility == keys::CLUSTER_LOCAL);
    let note = if is_private || domain.strip_prefix("svc.") == Some(&network.cluster_domain) {
        cluster_domain_in_url(old, &namespace)
            .is_none()
            .then(|| format!("{old} would no longer be public"))?
    } else {
        match network.host(&name, &namespace, None, &labels, &annotations, domain) {
            Ok(host) => {
                let new = format!("{}://{host}", network.default_external_scheme);
                (new != old).then(|| format!("{old} would become {new}"))?
            }
            Err(error) => error.to_string(),
        }
    };
    Some(Remark::new(Different, "status.url", note))
}
