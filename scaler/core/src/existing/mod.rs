//! Scaling of a user's existing Deployment or StatefulSet, through the `scale-target` annotation on its Kubernetes
//! Service.

mod alias;
mod virtual_revision;

pub(crate) use self::alias::{inside_names, plan};
pub(crate) use self::virtual_revision::{readdress, stand_in, translate};
