//! Which plugins a rule gets, and in what order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tidegate_access::{BodyLimit, Closed, Doorman, PasswordFile, Passwords, SourceRanges, Throttle};
use tidegate_plugin::{Check, Context, Plugin, Refusal, RequestHeader};
use tidegate_proto::{Filter, RouteId, Rule, Unusable};
use tidegate_rewrite::{
    CrossOrigin, Redirector, RequestHeaders, RequireHttps, ResponseHeaders, RewriteHost, RewritePath,
};
use tidegate_stop_page::{Sleeper, StopPage};
use tidegate_traffic_split::{Split, Sticky};
use tokio::sync::Semaphore;

use crate::listener::descriptors;
use crate::router::table::Resources;

type Chain = Vec<Box<dyn Plugin>>;

/// Refusals come before the split, so that a refused request takes no turn.
pub(crate) fn chain(route: &RouteId, rule: &Rule, resources: &mut Resources) -> Chain {
    closed_on_panic(route, || {
        let last = [
            StopPage::for_rule(rule).map(boxed),
            Sleeper::for_rule(rule).map(boxed),
            Split::for_rule(rule).map(boxed),
        ];
        rule.filters.iter().map(|filter| plugin(route, filter, resources)).chain(last).flatten().collect()
    })
}

/// Runs the hooks that decide on a request. If one panics, that request alone is refused.
pub(crate) fn decide(
    plugin: &dyn Plugin,
    request: &RequestHeader,
    context: &mut Context,
) -> Result<Option<Check>, Refusal> {
    let hooks = || plugin.on_request(request, context).map(|()| plugin.check(request, context));
    catch_unwind(AssertUnwindSafe(hooks)).unwrap_or_else(|_| Err(Refusal::unusable(Unusable::Invalid)))
}

/// Plugins are built by the task that applies every update, which must outlive a faulty one.
fn closed_on_panic(route: &RouteId, build: impl FnOnce() -> Chain) -> Chain {
    catch_unwind(AssertUnwindSafe(build)).unwrap_or_else(|_| {
        tracing::error!(%route, "a plugin panicked while it was built, so its rule is closed; please report this");
        vec![boxed(Closed(Unusable::Invalid))]
    })
}

/// A filter that cannot be built closes its rule.
fn plugin(route: &RouteId, filter: &Filter, resources: &mut Resources) -> Option<Box<dyn Plugin>> {
    let built = match filter {
        Filter::Unusable(why) => Some(boxed(Closed(*why))),
        Filter::Sources(sources) => Some(boxed(SourceRanges(sources.clone()))),
        Filter::RateLimit(limit) => Some(boxed(Throttle(limit.clone()))),
        Filter::BodyLimit(bytes) => Some(boxed(BodyLimit(*bytes))),
        Filter::BasicAuth(auth) => Some(boxed(Passwords::from(auth))),
        Filter::PasswordFile { realm, users } => {
            let parse = || Arc::new(PasswordFile::parse(users.text()));
            let file = resources.password_files.get_or_build(users.id().clone(), parse);
            let share = resources.hashing_shares.get_or_build(route.clone(), Arc::default);
            Some(boxed(Passwords::new(realm, file, share)))
        }
        Filter::ForwardAuth(auth) => {
            // One route gets half, so that its slow server leaves room for the others'.
            let total = descriptors::max_auth_requests();
            let [own, all] = [(Some(route.clone()), total / 2), (None, total)].map(|(key, permits)| {
                resources.auth_limits.get_or_build(key, || Arc::new(Semaphore::new(permits)))
            });
            Doorman::new(auth).map(|doorman| boxed(doorman.limited_by(own).limited_by(all)))
        }
        Filter::Cors(cors) => Some(boxed(CrossOrigin(cors.clone()))),
        Filter::RequireHttps => Some(boxed(RequireHttps)),
        Filter::Redirect(to) => Redirector::new(to).map(boxed),
        Filter::RewritePath(edit) => Some(boxed(RewritePath::lazy(edit))),
        Filter::RewriteHost(host) => RewriteHost::new(host).map(boxed),
        Filter::RequestHeaders(edits) => Some(boxed(RequestHeaders::from(edits))),
        Filter::ResponseHeaders(edits) => Some(boxed(ResponseHeaders::from(edits))),
        Filter::Affinity(affinity) => Some(boxed(Sticky(affinity.clone()))),
        // It needs a pool and the request's body, so the gateway sends it.
        Filter::Mirror(_) => return None,
    };
    Some(built.unwrap_or_else(|| boxed(Closed(Unusable::Invalid))))
}

fn boxed(plugin: impl Plugin + 'static) -> Box<dyn Plugin> {
    Box::new(plugin)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Faulty;

    impl Plugin for Faulty {
        fn check(&self, _: &RequestHeader, _: &Context) -> Option<Check> {
            panic!("a fault in a hook")
        }
    }

    #[test]
    fn a_plugin_that_panics_lets_nobody_pass() {
        let request = RequestHeader::build("GET", b"/", None).unwrap();
        let unbuilt = closed_on_panic(&RouteId::new("route"), || panic!("a fault in a factory"));
        for plugin in [&*unbuilt[0], &Faulty] {
            let refusal = decide(plugin, &request, &mut Context::default()).err();
            assert_eq!(refusal, Some(Refusal::unusable(Unusable::Invalid)));
        }
    }
}
