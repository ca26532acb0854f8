//! What a driver tells its engine at start-up.

use tidegate_api::Key;

use crate::model::GatewayId;

/// What an engine has to know about its surroundings.
#[derive(Clone, Debug)]
pub struct Config {
    /// This scaler's gateway.
    pub gateway: GatewayId,
    /// That is the only one, and in this process. It serves nothing before it is connected, and a report
    /// of its can be late but not lost.
    pub alone: bool,
    /// The Kubernetes Service of the gateways' internal listeners. Without one, Routes get none either.
    pub internal_service: Option<Key>,
}
