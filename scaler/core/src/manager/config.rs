//! What a driver tells its engine at start-up.

use tidegate_api::Key;

use crate::model::GatewayId;

/// The deployment that an engine runs in.
#[derive(Clone, Debug)]
pub struct Config {
    /// This scaler's gateway.
    pub gateway: GatewayId,
    /// Whether that gateway is the only one, and runs in this process. It then serves nothing before it has
    /// connected, and its reports can be late but never lost.
    pub alone: bool,
    /// The Kubernetes Service of the gateways' internal listeners. It is `None` without a cluster, and Routes then
    /// get no aliases.
    pub internal_service: Option<Key>,
}
