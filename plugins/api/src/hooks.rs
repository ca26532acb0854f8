//! The trait that plugins implement.

use std::pin::Pin;

use bytes::Bytes;
use tidegate_proto::{SharedText, Unusable};

use crate::body::BodyFilter;
use crate::decision::{Decision, ErrorPage, ErrorResponse, Outcome};
use crate::head_use::HeadUse;
use crate::refusal::Refusal;
use crate::state::{Context, Headers, RequestState};
use crate::{RequestHeader, ResponseHeader};

/// An access check that takes time. If it passes, it gives headers for the app, which replace the client's in every
/// spelling.
pub type Check = Pin<Box<dyn Future<Output = Result<Headers, Refusal>> + Send>>;

/// A policy of one rule. Its hooks are listed in the order in which they run, and each does nothing by default.
///
/// Hooks run on the gateway's worker threads, so they must not block. One that panics fails its request with
/// a 500 and the reason `InvalidRoute`.
pub trait Plugin: Send + Sync {
    /// Runs before the request is held or counted, so a refusal wakes nothing. It also ends the chain.
    fn on_request(&self, _request: &RequestHeader, _context: &mut Context) -> Result<(), Refusal> {
        Ok(())
    }

    /// Starts an access check. The chain goes on once the check has passed.
    fn check(&self, _request: &RequestHeader, _context: &Context) -> Option<Check> {
        None
    }

    /// May reply in the app's place, choose another back end, or store typed state for later hooks.
    fn decide(&self, _request: &RequestHeader, _state: &mut RequestState) -> Decision {
        Decision::Continue
    }

    /// Edits the copy of the request's head that the app gets. It runs again if the request is retried.
    fn on_forward(&self, _request: &mut RequestHeader, _context: &Context) {}

    /// Runs after every plugin's [`Self::on_forward`], and may return a filter for the request's body.
    ///
    /// If the request has no body, the filter is called once with an empty last chunk, and its output is ignored.
    fn request_body(
        &self,
        _request: &mut RequestHeader,
        _state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        None
    }

    /// May replace an error, except for a stop page or a waiting page. The first plugin that returns a page wins.
    fn error_page(
        &self,
        _request: &RequestHeader,
        _error: ErrorResponse,
        _state: &RequestState,
    ) -> Option<ErrorPage> {
        None
    }

    /// May word an error of the gateway's own as JSON, a stop page included. The status and the headers stay.
    ///
    /// It is asked even if an earlier plugin has refused the request. The first plugin that returns a body wins.
    fn refusal_json(&self, _refusal: &Refusal) -> Option<Bytes> {
        None
    }

    /// Edits the head of the final response, be it the app's or the gateway's.
    fn on_response(&self, _response: &mut ResponseHeader, _context: &Context) {}

    /// Runs after every plugin's [`Self::on_response`] if the response is the app's, and may return a filter for its
    /// body. The filter is not called for a response that cannot have a body, such as one to `HEAD`.
    fn response_body(
        &self,
        _request: &RequestHeader,
        _response: &mut ResponseHeader,
        _state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        None
    }

    /// Runs once when the request has ended in any way, even if an earlier plugin refused it.
    fn on_end(&self, _request: &RequestHeader, _outcome: &Outcome, _state: &mut RequestState) {}

    /// Runs in place of all the hooks above when the rule forwards a TCP connection, before that is held or counted.
    /// The state lasts as long as the connection.
    ///
    /// It refuses by default. A type that implements it must also say so in
    /// [`PluginType::runs_on_tcp`](crate::PluginType::runs_on_tcp).
    fn on_connection(&self, _state: &mut RequestState) -> Result<(), Refusal> {
        Err(Refusal::unusable(Unusable::Blocked))
    }

    /// Says, once when the rule is built, that the plugin decides by the request's body, which may have this many bytes.
    ///
    /// The gateway reads the body once the earlier plugins have passed the request, and refuses a longer one with a 413.
    /// [`Self::decide`] finds it among the state's extensions, as a [`BufferedBody`](crate::BufferedBody).
    fn reads_body_up_to(&self) -> Option<usize> {
        None
    }

    /// Says, once when the rule is built, whose client certificates the plugin wants to see, as bundles of PEM.
    ///
    /// If there are any, TLS handshakes for the rule's hosts ask for a certificate, and requests come with
    /// [`ClientCertificates`](crate::ClientCertificates).
    fn client_authorities(&self) -> Vec<SharedText> {
        Vec::new()
    }

    /// Says, once when the rule is built, how little the other hooks do with heads.
    ///
    /// The gateway forwards headers as the bytes that it has read, and builds Pingora's types only for a rule in which
    /// some plugin needs them. A plugin that declares its edits must still make them in its hooks, for such rules.
    fn head_use(&self) -> HeadUse {
        HeadUse::default()
    }
}
