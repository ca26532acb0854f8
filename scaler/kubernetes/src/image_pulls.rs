//! Watches the Events that say when a pod's image was pulled. They are the only source for that time, which is used
//! only to time the phases of cold starts.

use k8s_openapi::api::core::v1::Event;
use kube::runtime::watcher;
use kube::{Api, Client};
use tidegate_core::Observation;
use tidegate_proto::EndpointId;
use tidegate_scaler::Observer;

use crate::informer::{self, Change};

/// The kubelet also reports `Pulled` for an image that was already on the node.
const PULLED: &str = "reason=Pulled,involvedObject.kind=Pod";

pub(crate) async fn watch(client: Client, observer: Observer) {
    // The Events in the first listing are old, so they are skipped.
    let mut is_listed = false;
    let config = watcher::Config::default().fields(PULLED);
    informer::run("image pulls", Api::<Event>::all(client), config, |change| match change {
        Change::Put(event) if is_listed => {
            if let Some(pod) = event.involved_object.uid {
                observer.observe(Observation::ImagePulled(EndpointId::new(pod)));
            }
        }
        Change::Listed => is_listed = true,
        _ => {}
    })
    .await;
}
