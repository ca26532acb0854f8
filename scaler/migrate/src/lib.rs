//! Reports how each of Knative's and ingress-nginx's objects would behave under Tidegate, and converts Knative's
//! ConfigMaps into settings. It uses the same validation as the webhook, and does no I/O.

mod deprecated;
mod domains;
mod ingress;
mod input;
mod objects;
mod proposal;
mod report;
mod settings;
mod stored;

pub use deprecated::Standing;
pub use input::Input;
pub use report::{Compatibility, Entry, Remark, Report};

/// Converts the ConfigMaps in the namespace `knative` into settings, and reviews each input under those settings.
pub fn review(inputs: &[Input], knative: &str) -> Report {
    let config_maps: Vec<_> = inputs.iter().filter(|input| input.is_knatives_config(knative)).collect();
    let converted = settings::convert(&config_maps, inputs.iter().find_map(stored::cluster_domain));
    let children = stored::Children::from_inputs(inputs);
    let objects = inputs.iter().filter_map(|input| objects::review(input, &children, &converted.settings));
    Report {
        objects: converted.entries.into_iter().chain(objects).collect(),
        settings: converted.document,
        unread: Vec::new(),
    }
}
