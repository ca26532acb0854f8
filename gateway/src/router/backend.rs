//! Rules as the back ends to which plugins can route requests or send their own.

use std::any::Any;
use std::sync::{Arc, Weak};

use pingora_http::RequestHeader;
use tidegate_plugin::{
    Backend, InternalRoutes, Refusal, Subrequest, SubrequestResponse, authority, without_port,
};
use tidegate_proto::Listener;

use super::live_config::LiveConfig;
use super::rule::Rule;
use crate::host::host_name;
use crate::http::codec::ReceivedRequest;

/// The pipeline implements this. It is a trait because the pipeline is built on the router, and not the reverse.
pub(crate) trait SubrequestSender: Send + Sync {
    fn send(self: Arc<Self>, rule: Arc<Rule>, request: Subrequest) -> SubrequestResponse;
}

pub(crate) struct RuleBackend {
    pub(super) rule: Arc<Rule>,
    /// It is weak because the sender holds the table, which holds this through a plugin.
    pub(super) sender: Weak<dyn SubrequestSender>,
}

/// Lets the plugins' HTTP client reach apps that this gateway serves, and wake them.
pub(crate) struct ClusterLocalRoutes {
    pub(crate) config: Weak<LiveConfig>,
    pub(crate) sender: Weak<dyn SubrequestSender>,
}

impl RuleBackend {
    /// `None` if the plugin has made the back end itself.
    pub(crate) fn rule_behind(backend: &dyn Backend) -> Option<&Arc<Rule>> {
        Some(&(backend as &dyn Any).downcast_ref::<Self>()?.rule)
    }
}

impl Backend for RuleBackend {
    fn send(self: Arc<Self>, request: Subrequest) -> SubrequestResponse {
        match self.sender.upgrade() {
            Some(sender) => sender.send(self.rule.clone(), request),
            None => Box::pin(std::future::ready(Err(Refusal::NO_BACKEND))),
        }
    }
}

impl InternalRoutes for ClusterLocalRoutes {
    fn find(&self, request: &RequestHeader) -> Option<Arc<dyn Backend>> {
        let authority = authority(request)?;
        let host = host_name(authority)?;
        // The table also has `name.namespace`, which a tenant could make look like a public name such as `example.com`.
        if host.split('.').nth(2) != Some("svc") {
            return None;
        }
        let request = ReceivedRequest::new(request.clone());
        let (_, port) = without_port(authority);
        let service_port = format!("{host}:{}", if port.is_empty() { "80" } else { port });
        let table = self.config.upgrade()?.table.load();
        let rule = (table.find(Listener::Internal, &host, &request))
            .or_else(|| table.find(Listener::Subrequests, &service_port, &request))?;
        Some(Arc::new(RuleBackend { rule: rule.clone(), sender: self.sender.clone() }))
    }
}
