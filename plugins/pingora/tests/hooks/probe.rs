//! A plugin that uses every hook, and notes each call.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;
use tidegate_plugin::{
    Backend, BodyFilter, Check, Context, Decision, Outcome, Plugin, Refusal, Reply, RequestHeader,
    RequestState, ResponseHeader,
};

/// The calls so far, such as `outer decide`.
pub type Log = Arc<Mutex<Vec<String>>>;

/// Does what the request's path says, if it has a back end to route to. Otherwise it lets every request pass.
pub struct Probe {
    pub name: &'static str,
    pub log: Log,
    pub backend: Option<Arc<dyn Backend>>,
}

/// Typed state, which is stored after a wait and read at the end.
#[derive(Clone)]
struct Decided;

/// Keeps the body back until its end, and then adds a suffix.
struct Suffix {
    text: String,
    body: Vec<u8>,
    refuses: bool,
    log: Log,
}

impl Probe {
    fn note(&self, hook: &str) {
        self.log.lock().push(format!("{} {hook}", self.name));
    }

    fn is_asked(&self, request: &RequestHeader, path: &str) -> bool {
        self.backend.is_some() && request.uri.path() == path
    }

    fn suffix(&self, direction: &str, refuses: bool) -> Option<Box<dyn BodyFilter>> {
        let text = format!("{} {direction}", self.name);
        Some(Box::new(Suffix { text, body: Vec::new(), refuses, log: self.log.clone() }))
    }
}

impl Plugin for Probe {
    fn on_request(&self, request: &RequestHeader, _: &mut Context) -> Result<(), Refusal> {
        self.note("on_request");
        assert!(!self.is_asked(request, "/panic"));
        if self.is_asked(request, "/refuse") { Err(Refusal::FORBIDDEN) } else { Ok(()) }
    }

    fn check(&self, request: &RequestHeader, _: &Context) -> Option<Check> {
        self.note("check");
        let fails = self.is_asked(request, "/fail-check");
        let user = (HeaderName::from_static("x-user"), HeaderValue::from_static("ann"));
        Some(Box::pin(async move {
            tokio::task::yield_now().await;
            if fails { Err(Refusal::UNAUTHORIZED) } else { Ok(vec![user]) }
        }))
    }

    fn decide(&self, request: &RequestHeader, _: &mut RequestState) -> Decision {
        self.note("decide");
        let decision = match (&self.backend, request.uri.path()) {
            (Some(_), "/reply") => {
                Decision::Reply(Reply::new(StatusCode::ACCEPTED, "Replied").with_body("a reply"))
            }
            (Some(backend), "/route") => Decision::Route(backend.clone()),
            _ => Decision::Continue,
        };
        Decision::Wait(Box::pin(async {
            tokio::task::yield_now().await;
            Decision::Then(Box::new(|state| {
                state.extensions.insert(Decided);
                decision
            }))
        }))
    }

    fn on_forward(&self, request: &mut RequestHeader, _: &Context) {
        self.note("on_forward");
        request.insert_header("x-forwarded-by", self.name).unwrap();
    }

    fn request_body(&self, request: &mut RequestHeader, _: &mut RequestState) -> Option<Box<dyn BodyFilter>> {
        self.note("request_body");
        self.suffix("in", self.is_asked(request, "/refuse-body"))
    }

    fn on_response(&self, response: &mut ResponseHeader, _: &Context) {
        self.note("on_response");
        response.insert_header("x-answered-by", self.name).unwrap();
    }

    fn response_body(
        &self,
        _: &RequestHeader,
        _: &mut ResponseHeader,
        _: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        self.note("response_body");
        self.suffix("out", false)
    }

    fn on_end(&self, _: &RequestHeader, outcome: &Outcome, state: &mut RequestState) {
        let (status, reason) = (outcome.status.map_or(0, u16::from), outcome.reason.unwrap_or("app"));
        let is_decided = state.extensions.get::<Decided>().is_some();
        self.note(&format!("on_end {status} {reason} {is_decided}"));
    }
}

impl BodyFilter for Suffix {
    fn filter(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, Refusal> {
        self.body.extend_from_slice(&chunk);
        if !is_last {
            return Ok(Bytes::new());
        } else if self.refuses {
            return Err(Refusal::BAD_REQUEST);
        }
        self.log.lock().push(format!("{} ended", self.text));
        Ok([&self.body[..], format!("<{}>", self.text).as_bytes()].concat().into())
    }
}
