//! The released names, which behave as they did.
//!
//! Their constructors take no registry, yet all their plugins must share one set of buckets, one hashing thread and
//! one HTTP client. So this file alone keeps those in statics. Tidegate itself does not use it.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, LazyLock};

use tidegate_plugin::chain::{self, LocalReply};
use tidegate_plugin::{Check, Context, Plugin, Refusal, Registry, RequestHeader, RequestState, Services};
use tidegate_proto::{BasicAuth, Filter, ForwardAuth, RateLimit, RouteId, Sources, Unusable};
use tidegate_rate_limit::{Buckets, RATE_LIMITED};

static REGISTRY: LazyLock<Registry> = LazyLock::new(tidegate_builtin::registry);
static SERVICES: LazyLock<Services> = LazyLock::new(|| Services::standalone(usize::MAX));
static BUCKETS: LazyLock<Buckets> = LazyLock::new(Buckets::default);

/// Refuses everyone.
#[deprecated(note = "use `tidegate_deny_all::DenyAll`")]
#[derive(Debug)]
pub struct Closed(pub Unusable);

/// Refuses by the client's address.
#[deprecated(note = "use `tidegate_source_ranges::SourceRanges`")]
#[derive(Debug)]
pub struct SourceRanges(pub Sources);

/// Refuses a body that is announced as too long.
#[deprecated(note = "use `tidegate_body_limit::BodyLimit`")]
#[derive(Debug)]
pub struct BodyLimit(pub u64);

/// Refuses a client that is more than its burst ahead of its rate.
#[deprecated(note = "use `tidegate_rate_limit::RateLimitType`")]
#[derive(Debug)]
pub struct Throttle(pub RateLimit);

/// Admits the users whose password is right.
#[deprecated(note = "use `tidegate_basic_auth::BasicAuthType`")]
pub struct Passwords(Option<Box<dyn Plugin>>);

/// Admits the requests that an auth server answers with 2xx.
#[deprecated(note = "use `tidegate_forward_auth::ForwardAuthType`")]
pub struct Doorman(Arc<[Box<dyn Plugin>; 1]>);

impl Plugin for Closed {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        tidegate_deny_all::DenyAll(self.0).on_request(request, context)
    }
}

impl Plugin for SourceRanges {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        tidegate_source_ranges::SourceRanges(self.0.clone()).on_request(request, context)
    }
}

impl Plugin for BodyLimit {
    fn on_request(&self, request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        tidegate_body_limit::BodyLimit(self.0).on_request(request, context)
    }
}

impl Plugin for Throttle {
    fn on_request(&self, _request: &RequestHeader, context: &mut Context) -> Result<(), Refusal> {
        if BUCKETS.admit(&self.0, context.origin.client) {
            return Ok(());
        }
        Err(Refusal { retry_after: Some(self.0.interval), ..RATE_LIMITED })
    }
}

impl From<&BasicAuth> for Passwords {
    fn from(auth: &BasicAuth) -> Self {
        Self(build(&Filter::BasicAuth(auth.clone())))
    }
}

impl Plugin for Passwords {
    fn check(&self, request: &RequestHeader, context: &Context) -> Option<Check> {
        match &self.0 {
            Some(plugin) => plugin.check(request, context),
            None => Some(Box::pin(async { Err(Refusal::unusable(Unusable::Invalid)) })),
        }
    }
}

impl Doorman {
    /// `None` if the method or a header's name is not valid.
    pub fn new(terms: &ForwardAuth) -> Option<Self> {
        build(&Filter::ForwardAuth(terms.clone())).map(|plugin| Self(Arc::new([plugin])))
    }
}

impl Plugin for Doorman {
    fn check(&self, request: &RequestHeader, context: &Context) -> Option<Check> {
        let (plugins, request, mut state) =
            (self.0.clone(), request.clone(), RequestState::new(context.origin));
        Some(Box::pin(async move {
            match chain::decide(&*plugins, &request, &mut state).await {
                Ok(_) => Ok(state.auth_headers),
                Err(LocalReply::Refusal(refusal)) => Err(refusal),
                Err(_) => Err(Refusal::FORBIDDEN),
            }
        }))
    }

    fn on_forward(&self, request: &mut RequestHeader, context: &Context) {
        self.0[0].on_forward(request, context);
    }
}

// The released type had these auto traits, which the boxed plugin would take away.
impl UnwindSafe for Doorman {}
impl RefUnwindSafe for Doorman {}

impl fmt::Debug for Doorman {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Doorman").finish_non_exhaustive()
    }
}

fn build(filter: &Filter) -> Option<Box<dyn Plugin>> {
    // Each plugin has a route of its own, and so its own turn at the hashing thread.
    let route = RouteId::new(rand::random::<u128>().to_string());
    REGISTRY.build(&tidegate_builtin::to_spec(filter), &route, [].into(), &SERVICES).ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tidegate_proto::Private;

    use super::*;

    #[tokio::test]
    async fn the_released_plugins_decide_in_the_released_hooks() {
        let (mut request, mut context) =
            (RequestHeader::build("GET", b"/", None).unwrap(), Context::default());
        let limit =
            RateLimit { zone: "zone".into(), interval: Duration::from_secs(3600), burst: 0, exempt: vec![] };
        assert!(Throttle(limit.clone()).on_request(&request, &mut context).is_ok());
        assert_eq!(Throttle(limit).on_request(&request, &mut context).unwrap_err().status, 503);

        let users = vec![("ann".into(), Private("{SHA}VFjOsO2TUxJmxdSDh1JHautPX5U=".into()))];
        let passwords = Passwords::from(&BasicAuth { realm: String::new(), users });
        assert_eq!(passwords.check(&request, &context).unwrap().await.unwrap_err().status, 401);
        request.insert_header("authorization", "Basic YW5uOmEgdGlkZSBvZiB0d2VudHkgbGV0dGVycw==").unwrap();
        assert!(passwords.check(&request, &context).unwrap().await.is_ok());

        assert!(Doorman::new(&ForwardAuth { method: "a b".into(), ..ForwardAuth::default() }).is_none());
    }
}
