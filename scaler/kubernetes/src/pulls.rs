//! When pods get their images. Only Events tell, and only the timing of cold starts cares.

use k8s_openapi::api::core::v1::Event;
use kube::runtime::watcher;
use kube::{Api, Client};
use tidegate_core::Observation;
use tidegate_proto::EndpointId;
use tidegate_scaler::Observer;

use crate::mirror::{self, Change};

/// The kubelet gives this reason for an image that was there already too.
const PULLED: &str = "reason=Pulled,involvedObject.kind=Pod";

pub(crate) async fn follow(client: Client, observer: Observer) {
    let mut is_news = false;
    let config = watcher::Config::default().fields(PULLED);
    mirror::run("image pulls", Api::<Event>::all(client), config, |change| match change {
        Change::Put(event) if is_news => {
            if let Some(pod) = event.involved_object.uid {
                observer.observe(Observation::ImagePulled(EndpointId::new(pod)));
            }
        }
        Change::Listed => is_news = true,
        _ => {}
    })
    .await;
}
