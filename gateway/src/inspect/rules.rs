//! Describes a rule: its conditions, and what becomes of each share of its requests.

use std::slice;

use futures::FutureExt;
use http::StatusCode;
use http::header::{HOST, LOCATION};
use pingora_http::RequestHeader;
use tidegate_plugin::chain::{self, LocalReply};
use tidegate_plugin::{Origin, Plugin, Refusal, RequestState};
use tidegate_proto::{
    BackendListing, DEFAULT_ROUTE_HEADER, Match, OwnAnswer, PathMatch, PluginListing, PluginSpec, PoolLabels,
    RuleListing, TAG_HEADER, TextMatch, Unusable, Waiting,
};
use tidegate_stop_page::{Answer, WakePolicy};

use crate::router::{LiveConfig, Rule};

const ALL_BASIS_POINTS: u32 = 10_000;
/// The plugin types that answer by the request's head alone, so that they can be run with no effect.
const PURE_PLUGIN_TYPES: [&str; 5] = ["acme-challenge", "cors", "deny-all", "direct-response", "redirect"];

/// What a rule does with any request, which is taken to be a `GET /` over TLS.
pub(super) fn list(config: &LiveConfig, rule: &Rule) -> RuleListing {
    let mut request = RequestHeader::build("GET", b"/", None).expect("the method and the path are valid");
    // A redirect needs a host to make its URL from. That URL is not listed.
    request.insert_header(HOST, "example.com").expect("the header is valid");
    let origin = Origin { secure: true, ..Origin::default() };
    Walk { config, request: &request, origin, is_sample: false, backends: Vec::new() }.describe(rule)
}

/// What a rule would do with this request, if that passed its access rules.
pub(super) fn predict(
    config: &LiveConfig,
    rule: &Rule,
    request: &RequestHeader,
    origin: Origin,
) -> RuleListing {
    let tag = request.headers.get(TAG_HEADER).and_then(|tag| tag.to_str().ok());
    let chosen = tag.and_then(|tag| rule.branch_with_tag(tag)).map_or(rule, |branch| branch);
    let mut listing =
        Walk { config, request, origin, is_sample: true, backends: Vec::new() }.describe(chosen);
    (listing.path, listing.conditions) = (path(&rule.source.when), conditions(&rule.source.when));
    listing
}

/// Follows a rule through its branches to their back ends.
struct Walk<'a> {
    config: &'a LiveConfig,
    request: &'a RequestHeader,
    origin: Origin,
    /// The request is one that a user has described, and does not merely stand for all.
    is_sample: bool,
    backends: Vec<BackendListing>,
}

impl Walk<'_> {
    fn describe(mut self, rule: &Rule) -> RuleListing {
        let mut whole = BackendListing::default();
        whole.basis_points = Some(ALL_BASIS_POINTS);
        self.visit(rule, whole);
        RuleListing::new(path(&rule.source.when), conditions(&rule.source.when), self.backends)
    }

    /// `so_far` has the share that reaches `rule`, and the plugins that it has passed.
    fn visit(&mut self, rule: &Rule, mut so_far: BackendListing) {
        if !rule.branches.is_empty() {
            return self.visit_branches(rule, &so_far);
        }
        so_far.answer = self.pass_plugins(rule, &mut so_far.plugins);
        if let Some(stop) = &rule.source.stop {
            (so_far.namespace, so_far.service) = (stop.namespace.clone(), stop.name.clone());
            so_far.answer.get_or_insert_with(|| self.own_answer(Refusal::stopped(stop).into()));
        }
        if so_far.answer.is_some() {
            self.backends.push(so_far);
        } else if rule.body_reader.is_some() && !rule.plugin_backends.is_empty() {
            so_far.basis_points = None;
            for backend in &rule.plugin_backends {
                self.visit(backend, so_far.clone());
            }
        } else if rule.pools.is_empty() {
            self.backends.push(so_far);
        } else {
            self.visit_pools(rule, &so_far);
        }
    }

    fn visit_branches(&mut self, rule: &Rule, so_far: &BackendListing) {
        let weights = || rule.source.branches.iter().map(|(weight, _)| *weight);
        let total = weights().map(u64::from).sum();
        for (weight, branch) in weights().zip(&rule.branches) {
            let mut share = with_share(so_far, weight, total);
            if let Some(tag) = branch.source.tag.as_deref().filter(|_| !self.is_sample) {
                (share.basis_points, share.tag) = (None, Some(tag.into()));
            } else if weight == 0 {
                continue;
            }
            self.visit(branch, share);
        }
    }

    fn visit_pools(&mut self, rule: &Rule, so_far: &BackendListing) {
        let mut state = RequestState::default();
        if let Some(policy) = WakePolicy::for_rule(&rule.source).filter(|_| self.is_sample) {
            policy.on_request(self.request, &mut state.context).ok();
        }
        let total = rule.source.split.iter().map(|target| u64::from(target.weight)).sum();
        for (target, pool) in
            rule.source.split.iter().zip(&rule.pools).filter(|(target, _)| target.weight > 0)
        {
            let mut backend = with_share(so_far, target.weight, total);
            let labels = pool.metrics.load().as_ref().map(|metrics| metrics.labels.clone());
            let PoolLabels { namespace, service, revision } = labels.unwrap_or_default();
            (backend.namespace, backend.service, backend.revision) = (namespace, service, revision);
            (backend.ready, backend.starting) = pool.instance_counts();
            backend.unreachable = pool.ejected();
            let waits = state.context.impatient && backend.ready == 0;
            let refusal =
                pool.refusal(state.context.passive).or_else(|| waiting_page(rule).filter(|_| waits));
            backend.answer = refusal.map(|refusal| self.own_answer(refusal.into()));
            self.backends.push(backend);
        }
    }

    /// Adds the rule's plugins to `passed`, up to the first that is sure to answer, and returns that answer.
    fn pass_plugins(&self, rule: &Rule, passed: &mut Vec<PluginListing>) -> Option<OwnAnswer> {
        for (index, (filter, plugin)) in rule.source.filters.iter().zip(&rule.plugins).enumerate() {
            let spec = tidegate_builtin::to_spec(filter);
            if rule.unbuilt_plugin == Some(index) {
                let message =
                    format!("Its {} plugin cannot be built. The gateway's log says why.", spec.type_name);
                return Some(
                    self.own_answer(Refusal::unusable(Unusable::Invalid).with_message(message).into()),
                );
            }
            let mut answer = None;
            if PURE_PLUGIN_TYPES.contains(&spec.type_name.as_str()) {
                let mut state = RequestState::new(self.origin);
                answer = chain::decide(slice::from_ref(plugin), self.request, &mut state)
                    .now_or_never()
                    .and_then(Result::err);
            }
            // A Plugin object's identity is `namespace/name`. That of a rate limit from annotations has a colon too.
            let object = Some(spec.id.clone()).filter(|id| id.contains('/') && !id.contains(':'));
            if object.is_some() || !is_implicit(&spec) {
                passed.push(PluginListing::new(spec.type_name.clone(), object, spec.is_access_rule()));
            }
            if let Some(answer) = answer {
                return Some(self.own_answer(answer));
            }
        }
        None
    }

    fn own_answer(&self, reply: LocalReply) -> OwnAnswer {
        let (status, reason, message, location) = match &reply {
            LocalReply::Reply(reply) => (reply.status, reply.reason, "", reply.headers.get(LOCATION)),
            LocalReply::Refusal(refusal) => {
                let location =
                    refusal.headers.iter().find(|(name, _)| name == LOCATION).map(|(_, value)| value);
                (self.status_of(refusal), refusal.reason, &*refusal.message, location)
            }
            _ => return OwnAnswer::default(),
        };
        let redirect = location
            .filter(|_| self.is_sample)
            .map(|to| format!("It redirects to {}.", String::from_utf8_lossy(to.as_bytes())));
        OwnAnswer::new(Some(status.as_u16()), reason, redirect.unwrap_or_else(|| message.into()))
    }

    /// The request's method and the owner's page can change a refusal's status.
    fn status_of(&self, refusal: &Refusal) -> StatusCode {
        let page = refusal.subject.as_ref().and_then(|subject| self.config.page(subject.page.as_ref()?));
        Answer::new(refusal, self.request, page.as_deref()).head.status
    }
}

fn waiting_page(rule: &Rule) -> Option<Refusal> {
    let sleep = rule.source.sleep.as_ref()?;
    let Waiting { after, page } = sleep.waiting.clone()?;
    let message =
        format!("A browser wakes the app, and gets this waiting page unless it is ready within {after:?}.");
    Some(Refusal::starting(sleep.name.clone(), page).with_message(message))
}

/// Whether the scaler has added a plugin unasked: to close a rule, or to set Knative's tag headers.
fn is_implicit(spec: &PluginSpec) -> bool {
    spec.type_name == "deny-all"
        || spec.type_name == "headers" && spec.config.to_string().contains(DEFAULT_ROUTE_HEADER)
}

fn with_share(whole: &BackendListing, weight: u32, total: u64) -> BackendListing {
    let mut part = whole.clone();
    let share = |points: u32| (u64::from(points) * u64::from(weight) + total / 2) / total.max(1);
    part.basis_points = whole.basis_points.map(|points| share(points) as u32);
    part
}

fn path(when: &Match) -> String {
    match &when.path {
        None => "*".into(),
        Some(PathMatch::Exact(path)) => format!("= {path}"),
        Some(PathMatch::Prefix(path)) => path.clone(),
        Some(PathMatch::Start(start) | PathMatch::StartAnyCase(start, _)) => format!("{start}*"),
        Some(PathMatch::Pattern(pattern, _)) => format!("~ {pattern}"),
    }
}

fn conditions(when: &Match) -> Vec<String> {
    let describe = |kind: &str, (name, test): &(String, TextMatch)| match test {
        TextMatch::Exact(value) => format!("{kind} {name} = {value}"),
        TextMatch::Pattern(pattern) => format!("{kind} {name} ~ {pattern}"),
    };
    let method = when.method.iter().map(|method| format!("method {method}"));
    let headers = when.headers.iter().map(|condition| describe("header", condition));
    method.chain(headers).chain(when.query.iter().map(|condition| describe("query", condition))).collect()
}
