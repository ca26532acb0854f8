//! Every answer that the gateway gives in an app's place.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use tidegate_proto::{PageId, Reopening, Stop, Unusable};

/// Why a request gets no answer from an app. Callers see all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The HTTP status.
    pub status: StatusCode,
    /// One word for programs, sent as `Tidegate-Reason` and used as a metric label.
    pub reason: &'static str,
    /// A sentence for people.
    pub message: Cow<'static, str>,
    /// When another try is worthwhile.
    pub retry_after: Option<Duration>,
    /// The app that it is about, if its owner may have a page for this refusal.
    pub subject: Option<Arc<Subject>>,
    /// Further headers of the answer.
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

/// What a stop page or a waiting page is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    /// The app's name.
    pub name: String,
    /// When its schedule brings it back.
    pub reopens: Option<Reopening>,
    /// Its owner's page.
    pub page: Option<PageId>,
}

impl Refusal {
    /// The reason of [`Self::stopped`].
    pub const STOPPED: &str = "Stopped";
    /// The reason of [`Self::starting`].
    pub const STARTING: &str = "Starting";

    /// The app has no instance, nothing is known to be wrong with it, and the request may not wake it.
    pub const ASLEEP: Self = Self::new(StatusCode::OK, "Asleep", "The app is asleep.");
    /// The request cannot be understood or forwarded.
    pub const BAD_REQUEST: Self =
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", "The request is malformed.");
    /// The client has not shown who it is.
    pub const UNAUTHORIZED: Self =
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Sign in to use this app.");
    /// An access rule keeps the client out.
    pub const FORBIDDEN: Self = Self::new(StatusCode::FORBIDDEN, "Forbidden", "You may not use this app.");
    /// The request's head is over the limit.
    pub const HEADERS_TOO_LARGE: Self = Self::new(
        StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        "HeadersTooLarge",
        "The request's headers are too large.",
    );
    /// The request's body is over the rule's limit.
    pub const BODY_TOO_LARGE: Self =
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "BodyTooLarge", "The request's body is too large.");
    /// The request came on a TLS connection that was made for another host.
    pub const MISDIRECTED: Self =
        Self::new(StatusCode::MISDIRECTED_REQUEST, "Misdirected", "This host needs a connection of its own.");
    /// The back end has no instance, and is not one that Tidegate scales.
    pub const NO_ENDPOINTS: Self =
        Self::unavailable("NoEndpoints", "The app has no instance that is ready.").retry_in(1);
    /// No rule matches.
    pub const NO_ROUTE: Self =
        Self::new(StatusCode::NOT_FOUND, "NoRoute", "No app is served at this address.");
    /// The gateway has had no route table yet.
    pub const NOT_READY: Self = Self::unavailable("NotReady", "The gateway is starting.").retry_in(1);
    /// The rule leads to no pool.
    pub const NO_BACKEND: Self =
        Self::unavailable("NoBackend", "The app has nothing to serve from.").retry_in(1);
    /// There is no room to hold the request.
    pub const QUEUE_FULL: Self =
        Self::unavailable("QueueFull", "Too many requests are waiting for the app.").retry_in(1);
    /// The request was held for as long as allowed, and never reached the app.
    pub const HOLD_TIMEOUT: Self =
        Self::timeout("HoldTimeout", "The app was not free to take the request in time.").retry_in(5);
    /// The request was still running when its instance's time to drain ran out.
    pub const DRAIN_TIMEOUT: Self =
        Self::unavailable("DrainTimeout", "The app's instance had to shut down.").retry_in(1);
    /// The app dropped the request or answered with something other than HTTP.
    pub const UPSTREAM_ERROR: Self =
        Self::new(StatusCode::BAD_GATEWAY, "UpstreamError", "The app did not give a valid answer.");
    /// `timeoutSeconds` ran out.
    pub const REQUEST_TIMEOUT: Self = Self::timeout("RequestTimeout", "The app did not finish in time.");
    /// `responseStartTimeoutSeconds` ran out.
    pub const RESPONSE_START_TIMEOUT: Self =
        Self::timeout("ResponseStartTimeout", "The app did not start to answer in time.");
    /// `idleTimeoutSeconds` ran out.
    pub const IDLE_TIMEOUT: Self = Self::timeout("IdleTimeout", "The app was silent for too long.");

    /// The rule's time for the whole request ran out.
    pub const ROUTE_TIMEOUT: Self = Self::timeout("RouteTimeout", "The request did not finish in time.");
    /// The rule's timeout for one attempt ran out, or its read or send timeout.
    pub const BACKEND_TIMEOUT: Self = Self::timeout("BackendTimeout", "The app took too long.");

    /// A refusal with a fixed message.
    pub const fn new(status: StatusCode, reason: &'static str, message: &'static str) -> Self {
        Self {
            status,
            reason,
            message: Cow::Borrowed(message),
            retry_after: None,
            subject: None,
            headers: Vec::new(),
        }
    }

    /// The rule serves nobody. Its owner is told why; callers are not.
    pub fn unusable(why: Unusable) -> Self {
        match why {
            Unusable::Blocked => {
                Self::unavailable("Blocked", "The route is closed until its access rules are mended.")
            }
            Unusable::NoBackend => Self::unavailable("BackendMissing", "The route leads to no app."),
            Unusable::Invalid => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InvalidRoute", "The route is not valid.")
            }
        }
    }

    /// The same with a message that is known only at run time, such as one from a config.
    ///
    /// ```
    /// let refusal = tidegate_plugin::Refusal::FORBIDDEN.with_message(format!("Ask {}.", "the help desk"));
    /// assert_eq!((refusal.reason, &*refusal.message), ("Forbidden", "Ask the help desk."));
    /// ```
    pub fn with_message(self, message: impl Into<Cow<'static, str>>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// The same with one more header.
    pub fn with(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Sends the client to `location`. If that cannot be a header's value, the request that it was made from is
    /// malformed, and gets a 400.
    pub fn redirect(status: StatusCode, location: &str) -> Self {
        let moved = Self::new(status, "Redirect", "See the Location header.");
        location.parse().map_or(Self::BAD_REQUEST, |location| moved.with(http::header::LOCATION, location))
    }

    /// The app has been switched off.
    pub fn stopped(stop: &Stop) -> Self {
        let Stop { name, reopens, page, .. } = stop.clone();
        let state = if reopens.is_some() { "closed" } else { "stopped" };
        Self::unavailable(Self::STOPPED, "").about(Subject { name, reopens, page }, state)
    }

    /// The app is starting, and a browser should ask again.
    pub fn starting(name: String, page: Option<PageId>) -> Self {
        Self::unavailable(Self::STARTING, "")
            .retry_in(1)
            .about(Subject { name, reopens: None, page }, "starting")
    }

    /// Another app, without which this one is not woken, has been switched off.
    pub fn dependency_stopped(name: &str) -> Self {
        Self::unavailable("DependencyStopped", "")
            .with_message(format!("The app needs {name}, which is stopped."))
    }

    /// No instance of the app can start.
    pub fn start_failed(cause: &str, retry_after: Duration) -> Self {
        Self {
            message: format!("The app failed to start ({cause}).").into(),
            retry_after: Some(retry_after),
            ..Self::unavailable("StartFailed", "")
        }
    }

    fn about(self, subject: Subject, state: &str) -> Self {
        let name = if subject.name.is_empty() { "The app" } else { &subject.name };
        Self { message: format!("{name} is {state}.").into(), subject: Some(Arc::new(subject)), ..self }
    }

    const fn unavailable(reason: &'static str, message: &'static str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason, message)
    }

    const fn timeout(reason: &'static str, message: &'static str) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, reason, message)
    }

    const fn retry_in(mut self, seconds: u64) -> Self {
        self.retry_after = Some(Duration::from_secs(seconds));
        self
    }
}
