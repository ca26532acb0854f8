//! What a rollout needs to know about the requests that Revisions have served.

use tidegate_proto::PoolId;

use super::responses::ResponseCounts;
use crate::engine::View;

/// The leader's measurements of every Revision. The Revision reconciler keeps them, and itself depends on
/// rollouts, so rollouts read them through this trait.
pub(crate) trait RevisionMetrics {
    /// The Revision's recent load, in its own autoscaling metric, or `None` if that is not known yet.
    fn load(&self, view: &View, pool: &PoolId) -> Option<f64>;

    /// The Revision's responses from the Unix second `since` on.
    fn responses(&self, pool: &PoolId, since: i64) -> ResponseCounts;
}
