//! A chain of plugins in front of pools, and the way of one request through such chains.

use std::any::Any;
use std::sync::Arc;

use tidegate_plugin::chain::{self, LocalReply};
use tidegate_plugin::{
    Admission, AdmissionPermit, AdmissionRequest, Held, Plugin, Refusal, Rejection, RequestHeader,
    RequestState,
};
use tidegate_proto::{Caller, Page, Unusable};
use tidegate_traffic_split::Split;

use crate::pool::UpstreamPool;

/// How many routes one request may pass. Plugins that route in a circle would otherwise never finish.
const MAX_ROUTES: usize = 8;

/// Plugins, and the pools that share the requests which pass them.
///
/// An `Arc<Route>` is also a [`Backend`](tidegate_plugin::Backend), to which a plugin can route or mirror requests.
#[non_exhaustive]
pub struct Route {
    plugins: Vec<Box<dyn Plugin>>,
    pools: Vec<UpstreamPool>,
    split: Option<Split>,
    stop_page: Option<Page>,
}

/// Chooses each request's route.
pub trait Router: Send + Sync {
    /// With `None`, the request is left wholly to the wrapped proxy. Its path has no dot segments.
    fn route(&self, request: &RequestHeader) -> Option<Arc<Route>>;
}

/// The route that a request matched, and then each that a plugin sent it on to.
#[derive(Default)]
pub(crate) struct RouteChain(Vec<Arc<Route>>);

impl Route {
    /// A route with no plugins, whose pools get requests in proportion to their weights.
    pub fn new(pools: impl IntoIterator<Item = (u32, UpstreamPool)>) -> Self {
        let (weights, pools): (Vec<_>, _) = pools.into_iter().unzip();
        Self { plugins: Vec::new(), pools, split: Split::new(&weights), stop_page: None }
    }

    /// The same with one more plugin, which runs after the others.
    pub fn with_plugin(mut self, plugin: Box<dyn Plugin>) -> Self {
        self.plugins.push(plugin);
        self
    }

    /// The same with your own page for a pool that is stopped.
    pub fn with_stop_page(self, page: Page) -> Self {
        Self { stop_page: Some(page), ..self }
    }
}

/// Every request takes this route.
impl Router for Arc<Route> {
    fn route(&self, _request: &RequestHeader) -> Option<Arc<Route>> {
        Some(self.clone())
    }
}

impl<F: Fn(&RequestHeader) -> Option<Arc<Route>> + Send + Sync> Router for F {
    fn route(&self, request: &RequestHeader) -> Option<Arc<Route>> {
        self(request)
    }
}

impl RouteChain {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn plugins(&self) -> impl Iterator<Item = &Box<dyn Plugin>> + Clone {
        self.0.iter().flat_map(|route| &route.plugins)
    }

    pub(crate) fn stop_page(&self) -> Option<&Page> {
        self.0.last()?.stop_page.as_ref()
    }

    /// Runs the plugins of `route` and of each route that they choose, and then picks a pool of the last.
    pub(crate) async fn decide(
        &mut self,
        mut route: Arc<Route>,
        request: &RequestHeader,
        state: &mut RequestState,
    ) -> Result<(), LocalReply> {
        while self.0.len() < MAX_ROUTES {
            self.0.push(route.clone());
            let Some(backend) = chain::decide(&route.plugins, request, state).await? else {
                let split = route.split.as_ref().ok_or(Refusal::NO_BACKEND)?;
                return Ok(split.on_request(request, &mut state.context)?);
            };
            let backend: Arc<dyn Any + Send + Sync> = backend;
            route = backend.downcast().map_err(|_| Refusal::unusable(Unusable::Invalid))?;
        }
        Err(Refusal::unusable(Unusable::Invalid).into())
    }

    /// Asks the pool that [`Self::decide`] picked for a slot.
    pub(crate) fn admit(&self, state: &RequestState) -> Result<Box<dyn AdmissionPermit>, Held> {
        let pool = self.0.last().and_then(|route| route.pools.get(state.context.target?));
        let Some(pool) = pool else {
            return Err(Box::pin(async { Err(Rejection::refused(Refusal::NO_BACKEND)) }));
        };
        let mut request = AdmissionRequest::new(&Caller::default);
        request.passive = state.context.passive;
        request.affinity = state.context.affinity;
        Admission::admit(&*pool.gate, request)
    }
}
