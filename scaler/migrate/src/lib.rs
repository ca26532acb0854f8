//! Says, object by object, how Knative's and ingress-nginx's objects would fare under Tidegate, and turns
//! Knative's ConfigMaps into settings. It judges by the rules of admission, and does no I/O.

mod deprecated;
mod domains;
mod ingress;
mod input;
mod objects;
mod report;
mod settings;
mod stored;

#[allow(deprecated)]
pub use deprecated::Standing;
pub use input::Input;
pub use report::{Compatibility, Entry, Remark, Report};

/// Judges each input under the settings that the ConfigMaps of the namespace `knative` come to.
pub fn review(inputs: &[Input], knative: &str) -> Report {
    let config_maps: Vec<_> = inputs.iter().filter(|input| input.is_knatives_config(knative)).collect();
    let converted = settings::convert(&config_maps, inputs.iter().find_map(stored::cluster_domain));
    let children = stored::Children::among(inputs);
    let objects = inputs.iter().filter_map(|input| objects::review(input, &children, &converted.settings));
    Report {
        objects: converted.entries.into_iter().chain(objects).collect(),
        settings: converted.document,
        unread: Vec::new(),
    }
}
