//! Scaling of a user's existing Deployment or StatefulSet, through the `scale-target` annotation on its Kubernetes
//! Service.

mod alias;
pub(crate) mod tcp_ports;
mod virtual_revision;

pub(crate) use self::alias::{cluster_hosts, reconcile};
pub(crate) use self::virtual_revision::{redirect_event, redirect_writes, virtual_revision};
