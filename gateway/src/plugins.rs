//! Which plugins a rule gets, and in what order.

use tidegate_access::{BodyLimit, Closed, Doorman, Passwords, SourceRanges, Throttle};
use tidegate_plugin::Plugin;
use tidegate_proto::{Filter, Rule, Unusable};
use tidegate_rewrite::{
    CrossOrigin, Redirector, RequestHeaders, RequireHttps, ResponseHeaders, RewriteHost, RewritePath,
};
use tidegate_stop_page::{Sleeper, StopPage};
use tidegate_traffic_split::{Split, Sticky};

/// Refusals come before the split, so that a refused request takes no turn.
pub(crate) fn chain(rule: &Rule) -> Vec<Box<dyn Plugin>> {
    let last = [
        StopPage::for_rule(rule).map(boxed),
        Sleeper::for_rule(rule).map(boxed),
        Split::for_rule(rule).map(boxed),
    ];
    rule.filters.iter().map(plugin).chain(last).flatten().collect()
}

/// A filter that cannot be built closes its rule.
fn plugin(filter: &Filter) -> Option<Box<dyn Plugin>> {
    let built = match filter {
        Filter::Unusable(why) => Some(boxed(Closed(*why))),
        Filter::Sources(sources) => Some(boxed(SourceRanges(sources.clone()))),
        Filter::RateLimit(limit) => Some(boxed(Throttle(limit.clone()))),
        Filter::BodyLimit(bytes) => Some(boxed(BodyLimit(*bytes))),
        Filter::BasicAuth(auth) => Some(boxed(Passwords::from(auth))),
        Filter::ForwardAuth(auth) => Doorman::new(auth).map(boxed),
        Filter::Cors(cors) => Some(boxed(CrossOrigin(cors.clone()))),
        Filter::RequireHttps => Some(boxed(RequireHttps)),
        Filter::Redirect(to) => Redirector::new(to).map(boxed),
        Filter::RewritePath(edit) => RewritePath::new(edit).map(boxed),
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
