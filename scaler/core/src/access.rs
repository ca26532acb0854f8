//! Access rules and certificates: the parts of a route that need Secrets.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_api::nginx::{Access, Policy, Standing};
use tidegate_api::{Key, Material, Source};
use tidegate_proto::{BasicAuth, Certificate, Filter, ForwardAuth, Listener, Private, RateLimit, Unusable};

use crate::conditions::Verdict;
use crate::view::View;

const HASH_PREFIXES: [&str; 8] = ["$apr1$", "$1$", "$2a$", "$2b$", "$2y$", "$5$", "$6$", "{SHA}"];

/// The filters of an object's access rules. CORS goes between the two, since a preflight has no credentials.
#[derive(Clone, Default)]
pub(crate) struct Guards {
    pub by_address: Vec<Filter>,
    pub by_identity: Vec<Filter>,
    /// Why the route is closed, where the annotations themselves are sound.
    pub fault: Option<String>,
}

impl Guards {
    pub fn of(view: &View, meta: &ObjectMeta, policy: &Policy) -> Self {
        let closed =
            |fault| Self { by_address: vec![Filter::Unusable(Unusable::Blocked)], fault, ..Self::default() };
        if policy.is_blocked() {
            return closed(None);
        }
        let (access, key, mut guards) = (&policy.access, Key::of(meta), Self::default());
        if access.sources != Default::default() {
            guards.by_address.push(Filter::Sources(access.sources.clone()));
        }
        guards.by_address.extend(access.rates.iter().filter(|(count, _)| *count > 0).map(
            |&(count, period)| {
                Filter::RateLimit(RateLimit {
                    zone: format!("{}/{}", meta.uid.as_deref().unwrap_or_default(), period.as_secs()),
                    interval: period / count,
                    burst: count.saturating_mul(access.burst_multiplier),
                    exempt: access.unlimited.clone(),
                })
            },
        ));
        if let Some(secret) = &access.secret {
            let source = Source::Secret(Key::new(key.namespace, secret.rsplit('/').next().unwrap_or(secret)));
            match view.material(&source).map(|material| users(material, access)) {
                Some(Ok(users)) => guards
                    .by_identity
                    .push(Filter::BasicAuth(BasicAuth { realm: access.realm.clone(), users })),
                Some(Err(why)) => return closed(Some(format!("The route is blocked: {source} {why}."))),
                None => return closed(None),
            }
        }
        if !access.forward.url.is_empty() {
            let may_be_local = view.home().is_none();
            guards
                .by_identity
                .push(Filter::ForwardAuth(ForwardAuth { may_be_local, ..access.forward.clone() }));
        }
        guards
    }
}

/// Why a Knative Service is closed, if it is.
pub(crate) fn fault(view: &View, meta: &ObjectMeta) -> Option<Verdict> {
    let policy = Policy::of(meta);
    let blocking = policy.remarks.iter().find(|remark| remark.standing == Standing::Blocks);
    let message = blocking.and_then(|it| Some(format!("{} {}.", it.annotation, it.complaint()?)));
    Some(Verdict::failed("RouteBlocked", message.or_else(|| Guards::of(view, meta, &policy).fault)?))
}

fn users(material: &Material, access: &Access) -> Result<Vec<(String, Private)>, String> {
    let users: Vec<(&str, &str)> = if access.secret_is_map {
        material.entries()?.iter().map(|(name, hash)| (name.as_str(), hash.trim())).collect()
    } else {
        let lines = material
            .entry("auth")?
            .lines()
            .map(str::trim)
            .filter(|it| !it.is_empty() && !it.starts_with('#'));
        lines
            .map(|line| line.split(':'))
            .map(|mut it| (it.next().unwrap_or_default(), it.next().unwrap_or_default()))
            .collect()
    };
    match users.iter().position(|(_, hash)| !HASH_PREFIXES.iter().any(|prefix| hash.starts_with(prefix))) {
        Some(at) => Err(format!(
            "has no password hash that Tidegate knows for user {}; make it with htpasswd -B",
            at + 1
        )),
        None => Ok(users.into_iter().map(|(name, hash)| (name.into(), Private(hash.into()))).collect()),
    }
}

pub(crate) fn certificate(
    view: &View,
    source: &Source,
    listener: Listener,
    names: Vec<String>,
) -> Certificate {
    let pem = view.material(source).and_then(|material| material.certificate().ok()).cloned();
    Certificate { listener, names, source: source.name(), pem }
}

/// Why a source gives no certificate, once that is known.
pub(crate) fn certificate_fault(view: &View, source: &Source) -> Option<String> {
    let why = view.material(source)?.certificate().err()?;
    Some(format!(
        "{source} {why}. Meanwhile a gateway goes on with the last good certificate, if it has had one."
    ))
}
