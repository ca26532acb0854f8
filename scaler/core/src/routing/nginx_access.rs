//! Compiles the access rules in ingress-nginx's annotations into filters.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use tidegate_api::nginx::{Access, ClientCertificate};
use tidegate_api::{Key, SecretData, Source, names};
use tidegate_plugin::variables;
use tidegate_proto::{Filter, RateLimit, Sources, is_framing_header};

use super::builtin;
use crate::engine::View;

/// Why the route is blocked. It is `None` while a Secret or a ConfigMap is merely on its way.
pub(crate) type Blocked = Option<String>;

/// The checks that need no credentials, and then those that do.
pub(super) fn filters(view: &View, meta: &ObjectMeta, access: &Access) -> Result<[Vec<Filter>; 2], Blocked> {
    let namespace = meta.namespace.as_deref().unwrap_or_default();
    // All are compiled before any is judged, so that the back end fetches their Secrets at once.
    let [certificate, password, auth_server] = [
        client_certificate(view, namespace, &access.client_certificate),
        basic_auth(view, namespace, access),
        forward_auth(view, namespace, access),
    ];
    let mut sources = source_ranges(view, access);
    let mut credentials: Vec<_> = password?.into_iter().chain(auth_server?).collect();
    if access.satisfy_any && !credentials.is_empty() {
        credentials = vec![any_of(view, allowed_sources(view, access).into_iter().chain(credentials))];
        sources = None;
    }
    Ok([
        sources.into_iter().chain(limits(view, meta, access)).collect(),
        certificate?.into_iter().chain(credentials).collect(),
    ])
}

/// The key of a Secret or a ConfigMap that an annotation names. One in another namespace has blocked the route already.
pub(crate) fn own_key(namespace: &str, reference: &str) -> Key {
    Key::new(namespace, reference.rsplit('/').next().unwrap_or(reference))
}

/// Reads a Secret or a ConfigMap without which the route cannot be served.
pub(crate) fn read<'s, T>(
    view: &View<'s>,
    source: &Source,
    read: impl FnOnce(&'s SecretData) -> Result<T, String>,
) -> Result<T, Blocked> {
    read(view.secret_data(source).ok_or(None)?)
        .map_err(|why| Some(format!("The route is blocked: {source} {why}.")))
}

/// The headers that a ConfigMap lists.
pub(crate) fn headers_in(data: &SecretData) -> Result<Vec<(String, String)>, String> {
    let headers = data.entries()?.iter().map(|(name, value)| (name.clone(), value.trim().to_owned()));
    let check = |(name, value): (String, String)| {
        if names::is_header(&name, &value) && !is_framing_header(&name) {
            return Ok((name, value));
        }
        Err(format!("has the key {name}, which cannot be set as a header; remove it"))
    };
    headers.map(check).collect()
}

/// In nginx, an allow list ends with `deny all`, so a snippet's rules after it are never reached.
pub(crate) fn source_ranges(view: &View, access: &Access) -> Option<Filter> {
    if access.source_rules.is_empty() || !access.sources.allow.is_empty() {
        return (access.sources != Sources::default()).then(|| Filter::Sources(access.sources.clone()));
    }
    Some(builtin::filter(view, "source-ranges", json!({"rules": ordered_rules(access)})))
}

/// With `satisfy: any`, only a range that is allowed by name spares a client the other checks.
fn allowed_sources(view: &View, access: &Access) -> Option<Filter> {
    if !access.sources.allow.is_empty() {
        return Some(Filter::Sources(access.sources.clone()));
    }
    let config = json!({"rules": ordered_rules(access), "deny": ["0.0.0.0/0", "::/0"]});
    (!access.source_rules.is_empty()).then(|| builtin::filter(view, "source-ranges", config))
}

fn ordered_rules(access: &Access) -> Value {
    let rules =
        access.sources.deny.iter().map(|range| (*range, false)).chain(access.source_rules.iter().copied());
    rules.map(|(range, allow)| json!({"range": range, "allow": allow})).collect()
}

fn limits(view: &View, meta: &ObjectMeta, access: &Access) -> Vec<Filter> {
    let (uid, mut filters) = (meta.uid.as_deref().unwrap_or_default(), Vec::new());
    for &(count, period) in access.rates.iter().filter(|(count, _)| *count > 0) {
        filters.push(Filter::RateLimit(RateLimit {
            zone: format!("{uid}:{}", period.as_secs()),
            interval: period / count,
            burst: count.saturating_mul(access.burst_multiplier),
            exempt: access.unlimited.clone(),
        }));
    }
    if access.max_requests_at_once > 0 {
        let config = json!({"requests": access.max_requests_at_once, "exempt": access.unlimited});
        filters.push(builtin::filter_with(view, "concurrency-limit", config, |mut spec| {
            spec.id = format!("zone:{uid}");
            spec
        }));
    }
    filters
}

fn client_certificate(
    view: &View,
    namespace: &str,
    wanted: &ClientCertificate,
) -> Result<Option<Filter>, Blocked> {
    let Some(secret) = wanted.secret.as_ref().filter(|_| wanted.is_asked_for()) else { return Ok(None) };
    let source = Source::Secret(own_key(namespace, secret));
    let (authorities, revoked) = read(view, &source, |data| {
        Ok((data.shared_authorities(&source)?, data.shared_entry(&source, "ca.crl").ok()))
    })?;
    let config = json!({
        "caRef": {"name": "ca", "key": "ca.crt"},
        "crlRef": revoked.as_ref().map(|_| json!({"name": "ca", "key": "ca.crl"})),
        "mode": match wanted.mode {
            Some("optional") => "Optional",
            Some("optional_no_ca") => "OptionalAnyAuthority",
            _ => "Required",
        },
        "depth": wanted.depth.unwrap_or(1),
        "subjectPattern": wanted.subject_pattern,
        "errorUrl": wanted.error_page,
        "forwardCertificate": wanted.is_forwarded,
    });
    Ok(Some(builtin::filter_with(view, "client-certificate", config, |spec| {
        let spec = spec.with_secret("ca", "ca.crt", authorities);
        revoked.into_iter().fold(spec, |spec, list| spec.with_secret("ca", "ca.crl", list))
    })))
}

fn basic_auth(view: &View, namespace: &str, access: &Access) -> Result<Option<Filter>, Blocked> {
    let Some(secret) = &access.secret else { return Ok(None) };
    let source = Source::Secret(own_key(namespace, secret));
    let users = read(view, &source, |data| data.passwords(&source, access.secret_is_map))?;
    let config = json!({"realm": access.realm, "secretRef": {"name": "users", "key": "auth"}, "hideCredentials": true});
    Ok(Some(builtin::filter_with(view, "basic-auth", config, |spec| {
        spec.with_secret("users", "auth", users)
    })))
}

fn forward_auth(view: &View, namespace: &str, access: &Access) -> Result<Option<Filter>, Blocked> {
    let (auth, options) = (&access.forward, &access.forward_options);
    if auth.url.is_empty() {
        return Ok(None);
    }
    let mut headers = vec![("X-Sent-From".to_owned(), "nginx-ingress-controller".to_owned())];
    if let Some(config_map) = &options.headers_config_map {
        headers.extend(read(view, &Source::ConfigMap(own_key(namespace, config_map)), |data| {
            let listed = headers_in(data)?;
            match listed.iter().find_map(|(_, value)| variables::unknown(value)) {
                Some(name) => {
                    Err(format!("has the variable ${name}; use those that docs/reference/ingress.md lists"))
                }
                None => Ok(listed),
            }
        })?);
    }
    headers.extend(options.request_headers.iter().cloned());
    let config = json!({
        "url": auth.url,
        "method": auth.method,
        "signInUrl": auth.sign_in,
        "signInParameter": options.sign_in_parameter.as_deref().unwrap_or("rd"),
        "requestHeaders": BTreeMap::from_iter(headers.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value))),
        "allowedResponseHeaders": Vec::from_iter(auth.response_headers.iter().filter(|name| *name != "*")),
        "renamedResponseHeaders": BTreeMap::from_iter(options.renamed_headers.iter().cloned()),
        "alwaysSetCookie": options.always_sets_cookie,
    });
    Ok(Some(builtin::filter(view, "forward-auth", config)))
}

fn any_of(view: &View, alternatives: impl Iterator<Item = Filter>) -> Filter {
    let specs: Vec<_> = alternatives.map(|filter| tidegate_builtin::to_spec(&filter)).collect();
    let plugins: Value =
        specs.iter().map(|spec| json!({"type": spec.type_name, "config": spec.config})).collect();
    builtin::filter_with(view, "any-of", json!({"plugins": plugins}), |mut whole| {
        whole.secrets.extend(specs.iter().flat_map(|spec| spec.secrets.clone()));
        whole
    })
}
