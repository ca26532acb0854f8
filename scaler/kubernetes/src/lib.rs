//! The back end that runs Revisions as Deployments.

mod acme;
mod certificates;
mod cluster_client;
mod cluster_domain;
mod deprecated;
mod doze;
mod election;
mod errors;
mod events;
mod gateway_api_version;
mod gateway_pods;
mod history;
mod image_pulls;
mod informer;
mod knative_check;
mod knative_cleanup;
mod objects;
mod overviews;
mod pages;
mod peers;
mod resync;
mod scalable;
mod settings;
mod sources;
mod start;
mod survey;
mod warnings;
mod webhook;
mod workloads;
mod writer;

pub use cluster_client::{ClusterClient, ClusterError};
#[allow(deprecated)]
pub use deprecated::{Remote, RemoteError};
pub use doze::{AGENT_REPORT_PATH, Agent};
pub use overviews::Overviews;
pub use start::{Config, Running, StartError, start, start_with_plugins};
pub use survey::Survey;
