//! Compiles the `matches` of HTTPRoutes and GRPCRoutes.

use std::collections::BTreeSet;

use serde::Serialize;
use tidegate_api::gateway::{GrpcMatch, HttpMatch, MethodMatch, TcpMatch, TlsMatch, ValueMatch};
use tidegate_api::nginx;
use tidegate_proto::{Match, PathMatch, Protocol, TextMatch};

use crate::routing::blocked;
use crate::routing::size_limit::SizeLimit;

const PATTERN: &str = "RegularExpression";

/// The match type of a kind of route. The defaults are for the kinds that forward connections, which have no matches.
pub(crate) trait Matching: Clone + Default + Serialize + 'static {
    const IS_HTTP: bool = false;
    /// The protocol that this kind of route forces on its back ends, whatever their `appProtocol` says.
    const PROTOCOL: Option<Protocol> = None;

    /// The error says what is wrong, and what to do.
    fn compile(&self, _size_limit: &SizeLimit) -> Result<Match, String> {
        Ok(Match::default())
    }

    /// A match for every path that this one could have matched. It blocks those paths when compiling fails.
    fn widest_path(&self, _is_guarded: bool) -> PathMatch {
        PathMatch::Prefix("/".into())
    }
}

impl Matching for TcpMatch {}

impl Matching for TlsMatch {}

impl Matching for HttpMatch {
    const IS_HTTP: bool = true;

    fn compile(&self, size_limit: &SizeLimit) -> Result<Match, String> {
        let ValueMatch { type_, value, .. } = self.path.clone().unwrap_or_default();
        let text = value.unwrap_or_else(|| "/".into());
        let path = match type_.as_deref().unwrap_or("PathPrefix") {
            "PathPrefix" => PathMatch::Prefix(text),
            "Exact" => PathMatch::Exact(text),
            PATTERN => PathMatch::Pattern(anchor(&text, size_limit)?, text.len()),
            other => return Err(unknown(other)),
        };
        Ok(Match {
            path: Some(path),
            method: self.method.clone(),
            headers: values(&self.headers, str::to_ascii_lowercase, size_limit)?,
            query: values(&self.query_params, str::to_owned, size_limit)?,
            section: None,
        })
    }

    fn widest_path(&self, is_guarded: bool) -> PathMatch {
        let ValueMatch { type_, value, .. } = self.path.clone().unwrap_or_default();
        let text = value.unwrap_or_else(|| "/".into());
        match type_.as_deref().unwrap_or("PathPrefix") {
            "PathPrefix" => PathMatch::Prefix(text),
            "Exact" => PathMatch::Exact(text),
            _ => blocked::covering(&text, is_guarded),
        }
    }
}

impl Matching for GrpcMatch {
    const IS_HTTP: bool = true;
    const PROTOCOL: Option<Protocol> = Some(Protocol::H2c);

    fn compile(&self, size_limit: &SizeLimit) -> Result<Match, String> {
        let MethodMatch { type_, service, method } = self.method.clone().unwrap_or_default();
        let literal = match type_.as_deref().unwrap_or("Exact") {
            "Exact" => true,
            PATTERN => false,
            other => return Err(unknown(other)),
        };
        let part = |name: &Option<String>| match name {
            Some(name) if literal => regex::escape(name),
            Some(pattern) => format!("(?:{pattern})"),
            None => "[^/]+".into(),
        };
        let path = match (&service, &method) {
            (Some(service), Some(method)) if literal => PathMatch::Exact(format!("/{service}/{method}")),
            (Some(service), None) if literal => PathMatch::Prefix(format!("/{service}")),
            (None, None) => PathMatch::Prefix("/".into()),
            // Gateway API ranks by the length of the service before that of the method, so only the service sets the
            // rank.
            _ => PathMatch::Pattern(
                anchor(&format!("/{}/{}", part(&service), part(&method)), size_limit)?,
                service.map_or(0, |service| service.len()) + 2,
            ),
        };
        Ok(Match {
            path: Some(path),
            headers: values(&self.headers, str::to_ascii_lowercase, size_limit)?,
            ..Match::default()
        })
    }

    fn widest_path(&self, is_guarded: bool) -> PathMatch {
        let MethodMatch { type_, service, .. } = self.method.clone().unwrap_or_default();
        let path = format!("/{}", service.unwrap_or_default());
        if type_.is_none_or(|type_| type_ == "Exact") {
            PathMatch::Prefix(path)
        } else {
            blocked::covering(&path, is_guarded)
        }
    }
}

/// Compiles header or query matches. Gateway API says that only the first match for each name counts.
fn values(
    matches: &[ValueMatch],
    normal: fn(&str) -> String,
    size_limit: &SizeLimit,
) -> Result<Vec<(String, TextMatch)>, String> {
    let mut seen = BTreeSet::new();
    let firsts = matches.iter().filter(|entry| seen.insert(normal(&entry.name)));
    let compiled = firsts.map(|entry| {
        let text = entry.value.clone().unwrap_or_default();
        match entry.type_.as_deref().unwrap_or("Exact") {
            "Exact" => Ok((normal(&entry.name), TextMatch::Exact(text))),
            PATTERN => Ok((normal(&entry.name), TextMatch::Pattern(anchor(&text, size_limit)?))),
            other => Err(unknown(other)),
        }
    });
    compiled.collect()
}

/// Anchors a regular expression at both ends, and checks that it compiles.
fn anchor(pattern: &str, size_limit: &SizeLimit) -> Result<String, String> {
    let anchored = format!("^(?:{pattern})$");
    match size_limit.check_pattern(&anchored) {
        Ok(()) => Ok(anchored),
        Err(error) => Err(format!("{pattern:?} is not valid; use {}", nginx::simpler_pattern(&error))),
    }
}

fn unknown(type_: &str) -> String {
    format!("a match has the unknown type {type_:?}; correct it")
}
