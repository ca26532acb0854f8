//! What the factories of one gateway share: HTTP clients, metrics and background tasks.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{IntCounterVec, Opts};
use tidegate_proto::RouteId;
use tokio::task::AbortHandle;

use crate::RequestHeader;
use crate::backend::{Backend, InternalRoutes};
use crate::config::ConfigError;
use crate::http_client::{HttpClient, Transport};

const DEFAULT_MAX_HTTP_REQUESTS: usize = 1024;

/// What factories share. Clones are cheap. The default is [`Self::standalone`], with 1,024 HTTP requests.
#[derive(Clone)]
#[non_exhaustive]
pub struct Services {
    metrics: prometheus::Registry,
    /// Prometheus refuses to register a name twice, and a factory runs once for each rule.
    collectors: Arc<Mutex<HashMap<String, Box<dyn Any + Send>>>>,
    transport: Arc<Transport>,
}

/// A running task. Dropping this ends it, so a plugin keeps it in a field.
#[derive(Debug)]
#[must_use = "dropping it ends the task"]
#[non_exhaustive]
pub struct BackgroundTask(AbortHandle);

struct NoRoutes;

impl Services {
    /// Plugins may have `max_http_requests` HTTP requests in flight, and those of one route half as many.
    pub fn new(
        metrics: prometheus::Registry,
        max_http_requests: usize,
        routes: Arc<dyn InternalRoutes>,
    ) -> Self {
        let transport = Arc::new(Transport::new(max_http_requests, routes));
        Self { metrics, collectors: Arc::default(), transport }
    }

    /// Services for a proxy that has no internal routes and exports no metrics of plugins.
    pub fn standalone(max_http_requests: usize) -> Self {
        Self::new(prometheus::Registry::new(), max_http_requests, Arc::new(NoRoutes))
    }

    /// The counter of this name, which is registered at the first call.
    pub fn counter(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec, ConfigError> {
        let counter = self.metric(name, || IntCounterVec::new(Opts::new(name, help), labels))?;
        // With other labels than it has, counting would panic.
        if counter.desc().iter().any(|description| description.variable_labels != labels) {
            return Err(metric_error(name, "it exists with other labels"));
        }
        Ok(counter)
    }

    /// A metric of any kind. At the first call for `name`, it is made by `create` and registered.
    pub fn metric<M: Collector + Clone + 'static>(
        &self,
        name: &str,
        create: impl FnOnce() -> prometheus::Result<M>,
    ) -> Result<M, ConfigError> {
        let mut collectors = self.collectors.lock();
        if let Some(known) = collectors.get(name) {
            return known
                .downcast_ref()
                .cloned()
                .ok_or_else(|| metric_error(name, "it exists as another kind"));
        }
        let metric = create().map_err(|error| metric_error(name, error))?;
        self.metrics.register(Box::new(metric.clone())).map_err(|error| metric_error(name, error))?;
        collectors.insert(name.into(), Box::new(metric.clone()));
        Ok(metric)
    }

    /// Runs `task` on the current Tokio runtime until it ends or the result is dropped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> BackgroundTask {
        BackgroundTask(tokio::spawn(task).abort_handle())
    }

    /// Tells [`BuildContext::external_http_client`](crate::BuildContext::external_http_client) what to refuse.
    pub fn set_gateway_addresses(&self, addresses: Vec<IpAddr>) {
        self.transport.set_gateway_addresses(addresses);
    }

    pub(crate) fn http_client(&self, route: &RouteId, may_be_local: bool) -> HttpClient {
        HttpClient::new(self.transport.clone(), route, may_be_local)
    }
}

impl Default for Services {
    fn default() -> Self {
        Self::standalone(DEFAULT_MAX_HTTP_REQUESTS)
    }
}

impl fmt::Debug for Services {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Services").finish_non_exhaustive()
    }
}

impl Drop for BackgroundTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl InternalRoutes for NoRoutes {
    fn find(&self, _request: &RequestHeader) -> Option<Arc<dyn Backend>> {
        None
    }
}

fn metric_error(name: &str, cause: impl fmt::Display) -> ConfigError {
    let cause = format!("the metric {name} cannot be registered ({cause})");
    ConfigError::new("", cause, "have the plugin's type use another name")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_rules_share_one_counter_and_a_clash_is_an_error() {
        let metrics = prometheus::Registry::new();
        let services = Services::new(metrics.clone(), 2, Arc::new(NoRoutes));
        for _ in 0..3 {
            services.counter("hits_total", "Hits.", &["kind"]).unwrap().with_label_values(&["a"]).inc();
        }
        assert_eq!(metrics.gather()[0].get_metric()[0].get_counter().get_value(), 3.0);
        assert!(services.counter("hits_total", "Hits.", &[]).is_err());
        assert!(services.metric("hits_total", || prometheus::IntGauge::new("hits_total", "Hits.")).is_err());
    }

    #[tokio::test]
    async fn a_task_ends_when_its_handle_is_dropped() {
        let (alive, ended) = tokio::sync::oneshot::channel::<()>();
        let task = Services::default().spawn(async move {
            let _alive = alive;
            std::future::pending().await
        });
        drop(task);
        assert!(ended.await.is_err());
    }
}
