//! Reports how the objects of Knative, ingress-nginx, Envoy Gateway and Istio would behave under Tidegate, and converts
//! what it can into settings, Plugins and routes. It uses the webhook's validation and the scaler's compilers, and does
//! no I/O.

mod deprecated;
mod domains;
mod envoy;
mod fields;
mod ingress;
mod input;
mod istio;
mod knative_config;
mod nginx_config;
mod objects;
mod plan;
mod policies;
mod proposal;
mod report;
mod settings;
mod stored;

use serde_json::{Map, Value};

pub use deprecated::Standing;
pub use input::Input;
pub use report::{Compatibility, Entry, Remark, Report};

use crate::plan::Plan;

/// The namespace of the Plugins that take the place of ingress-nginx's global rules.
const OWN_NAMESPACE: &str = "tidegate-system";

/// Converts the ConfigMaps of ingress-nginx, and those in the namespace `knative`, into settings, and reviews each
/// input under those settings.
pub fn review(inputs: &[Input], knative: &str) -> Report {
    review_with_settings(inputs, knative, &Map::new())
}

/// Like [`review`], where the keys of the settings document `given` win over the converted ones.
pub fn review_with_settings(inputs: &[Input], knative: &str, given: &Map<String, Value>) -> Report {
    let mut plan = Plan::new(inputs);
    let cluster_domain = inputs.iter().find_map(stored::cluster_domain);
    let mut readings = knative_config::read_all(&plan, knative, cluster_domain);
    readings.extend(nginx_config::read_all(&mut plan, given));
    let (document, settings) = settings::decide(&mut plan, readings, cluster_domain, given);

    istio::convert_routing(&mut plan);
    istio::convert_policies(&mut plan);
    envoy::convert_policies(&mut plan, &settings);
    policies::refuse_unread(&mut plan, &settings);
    objects::review_all(&mut plan, &settings);
    let (objects, manifests) = plan.finish();
    Report { objects, settings: document, manifests, unread: Vec::new(), skipped: Vec::new() }
}
