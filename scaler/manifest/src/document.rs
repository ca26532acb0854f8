//! Works out the kind of one document, and decodes it as that kind.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidegate_api::gateway::{
    BackendTlsPolicy, Gateway, GatewayClass, GrpcRoute, HttpRoute, ListenerSet, ReferenceGrant, TcpRoute,
    TlsRoute,
};
use tidegate_api::{
    ClusterDomainClaim, Configuration, DomainMapping, EndpointSlice, Finding, Findings, Ingress,
    IngressClass, Kind, KubeService, Namespace, Object, ObjectError, Plugin, Revision, Route, Service,
    closest, keys, plugins,
};

use crate::node::{Content, Node};
use crate::schema::Schema;

const SERVING_GROUP: &str = "serving.knative.dev/";
const DEFAULT_NAMESPACE: &str = "default";
const SERVER_SET_METADATA: &[&str] = &[
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];
const SERVER_SET_ANNOTATIONS: &[&str] = &[keys::LAST_APPLIED, keys::CREATOR, keys::LAST_MODIFIER];

/// What a document claims to be.
pub(crate) enum DocumentKind {
    Ours(Kind),
    ConfigMap,
    Secret,
    /// A resource that is skipped, with the reason.
    Unrelated(String),
    /// Something with neither `apiVersion` nor `kind`.
    NoResource,
}

/// Adds the document to `into` or, if it is a list such as `kubectl get` prints, each of its items.
fn unpack(root: Node, into: &mut Vec<Node>) {
    let is_list = root.text("kind").is_some_and(|kind| kind.ends_with("List")) && root.get("items").is_some();
    let is_bare_list = root.items().first().is_some_and(|item| item.get("kind").is_some());
    match root.content {
        Content::Map(entries) if is_list => {
            let items = entries.into_iter().filter(|entry| entry.key == "items").map(|entry| entry.value);
            for items in items.filter(|items| !items.is_null()) {
                match items.content {
                    Content::List(items) => unpack_all(items, into),
                    _ => into.push(items),
                }
            }
        }
        Content::List(items) if is_bare_list => unpack_all(items, into),
        _ => into.push(root),
    }
}

/// Calls [`unpack`] on each document.
pub(crate) fn unpack_all(documents: Vec<Node>, into: &mut Vec<Node>) {
    for document in documents {
        unpack(document, into);
    }
}

pub(crate) fn classify(root: &Node) -> Result<DocumentKind, Finding> {
    let (api_version, kind) = match (root.text("apiVersion"), root.text("kind")) {
        (Some(api_version), Some(kind)) => (api_version, kind),
        (None, None) if root.get("metadata").is_none() || root.get("spec").is_none() => {
            return Ok(DocumentKind::NoResource);
        }
        (None, _) => return Err(missing_field(root, "apiVersion", Kind::Service.api_version())),
        (_, None) => return Err(missing_field(root, "kind", Kind::Service.name())),
    };
    let name = root.get("metadata").and_then(|metadata| metadata.text("name")).unwrap_or_default();
    let unrelated =
        |why: &str| Ok(DocumentKind::Unrelated(format!("{kind} {name:?} ({api_version}) is skipped: {why}")));
    if let Some(owner) = serving_owner_kind(root) {
        return unrelated(&format!("its {owner} makes it"));
    }
    let has_template = root.get("spec").is_some_and(|spec| spec.get("template").is_some());
    match (Kind::find(api_version, kind), api_version, kind) {
        (Some(Kind::KubeService), ..) if has_template => Err(wrong_version(api_version, Kind::Service)),
        (Some(ours), ..) => Ok(DocumentKind::Ours(ours)),
        (_, "v1", "ConfigMap") => Ok(DocumentKind::ConfigMap),
        (_, "v1", "Secret") => Ok(DocumentKind::Secret),
        _ => find_typo(api_version, kind).map_or_else(|| unrelated("Tidegate does not read this kind"), Err),
    }
}

fn missing_field(root: &Node, field: &str, example: &str) -> Finding {
    let typed =
        root.entries().iter().find(|entry| entry.key != field && closest(&entry.key, [field]).is_some());
    match typed {
        Some(entry) => Finding::new(&entry.key, "unknown field", format!("did you mean {field:?}?")),
        None => Finding::new(field, "missing field", format!("add a line such as \"{field}: {example}\"")),
    }
}

/// The kind of the Knative Serving object that owns this one, if any does.
fn serving_owner_kind(root: &Node) -> Option<&str> {
    let mut owners = root.get("metadata")?.get("ownerReferences")?.items().iter();
    owners
        .find(|owner| owner.text("apiVersion").is_some_and(|version| version.starts_with(SERVING_GROUP)))?
        .text("kind")
}

/// Detects a typo in `apiVersion` or `kind`. Without this, the document would be skipped as another tool's resource.
fn find_typo(api_version: &str, kind: &str) -> Option<Finding> {
    let misspelt = |suggestion: &str| {
        Finding::new("kind", format!("unknown kind {kind:?}"), format!("did you mean {suggestion:?}?"))
    };
    if api_version == "v1" {
        return closest(kind, ["ConfigMap", "Secret", "Service"]).map(misspelt);
    }
    // This is a real kind of Gateway API, although it is only two letters away from one that we serve.
    if kind == "UDPRoute" {
        return None;
    }
    let siblings = Kind::ALL.iter().filter(|ours| ours.api_version() == api_version);
    if let Some(suggestion) = closest(kind, siblings.map(|ours| ours.name())) {
        return Some(misspelt(suggestion));
    }
    let serving = || Kind::ALL.iter().copied().filter(|kind| kind.api_version().starts_with(SERVING_GROUP));
    let group = api_version.split('/').next().unwrap_or_default();
    if kind == Kind::Plugin.name() && closest(group, [plugins::GROUP, "tidegate"]).is_some() {
        let message = format!("a Plugin is not served as {api_version:?}");
        return Some(Finding::new("apiVersion", message, format!("use {}", Kind::Plugin.api_version())));
    }
    closest(group, [SERVING_GROUP.trim_end_matches('/'), "knative.dev"])?;
    Some(match (serving().find(|ours| ours.name() == kind), closest(kind, serving().map(Kind::name))) {
        (Some(ours), _) => wrong_version(api_version, ours),
        (None, Some(suggestion)) => misspelt(suggestion),
        (None, None) => {
            let fix = format!("use one of {}", serving().map(Kind::name).collect::<Vec<_>>().join(", "));
            Finding::new("kind", format!("unknown kind {kind:?}"), fix)
        }
    })
}

fn wrong_version(api_version: &str, kind: Kind) -> Finding {
    let message = format!("Knative's {kind} is not served as {api_version:?}");
    Finding::new("apiVersion", message, format!("use {}", kind.api_version()))
}

/// Drops what a cluster has added to an exported object.
pub(crate) fn strip(root: &mut Node) {
    root.remove(&[], &["status"]);
    root.remove(&["metadata"], SERVER_SET_METADATA);
    root.remove(&["metadata", "annotations"], SERVER_SET_ANNOTATIONS);
}

macro_rules! schema {
    ($kind:ty) => {{
        static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::for_type::<$kind>);
        &*SCHEMA
    }};
}

pub(crate) fn object(root: &Node, kind: Kind) -> Result<Object, Findings> {
    let schema = match kind {
        Kind::Service => schema!(Service),
        Kind::Configuration => schema!(Configuration),
        Kind::Revision => schema!(Revision),
        Kind::Route => schema!(Route),
        Kind::DomainMapping => schema!(DomainMapping),
        Kind::ClusterDomainClaim => schema!(ClusterDomainClaim),
        Kind::KubeService => schema!(KubeService),
        Kind::EndpointSlice => schema!(EndpointSlice),
        Kind::Namespace => schema!(Namespace),
        Kind::Ingress => schema!(Ingress),
        Kind::IngressClass => schema!(IngressClass),
        Kind::GatewayClass => schema!(GatewayClass),
        Kind::Gateway => schema!(Gateway),
        Kind::HttpRoute => schema!(HttpRoute),
        Kind::GrpcRoute => schema!(GrpcRoute),
        Kind::TcpRoute => schema!(TcpRoute),
        Kind::TlsRoute => schema!(TlsRoute),
        Kind::ListenerSet => schema!(ListenerSet),
        Kind::ReferenceGrant => schema!(ReferenceGrant),
        Kind::BackendTlsPolicy => schema!(BackendTlsPolicy),
        Kind::Plugin => schema!(Plugin),
    };
    Object::from_json(json(root, schema, kind.is_namespaced())?).map_err(|error| match error {
        ObjectError::Malformed { path, source } => malformed(&path, &source),
        ObjectError::UnknownKind { .. } => malformed("kind", &error),
    })
}

pub(crate) fn config_map(root: &Node) -> Result<ConfigMap, Findings> {
    decode(root, schema!(ConfigMap))
}

/// A Secret as a cluster stores it, with `stringData` moved into `data`.
pub(crate) fn secret(root: &Node) -> Result<Secret, Findings> {
    let mut secret: Secret = decode(root, schema!(Secret))?;
    for (key, text) in secret.string_data.take().into_iter().flatten() {
        secret.data.get_or_insert_default().insert(key, k8s_openapi::ByteString(text.into_bytes()));
    }
    Ok(secret)
}

fn decode<T: DeserializeOwned>(root: &Node, schema: &Schema) -> Result<T, Findings> {
    serde_path_to_error::deserialize(json(root, schema, true)?).map_err(|error| {
        let path = error.path().to_string();
        if path.starts_with("data.") || path.starts_with("binaryData.") {
            return refusal(Finding::new(
                path,
                "not base64",
                "encode it, or write a Secret's text under stringData",
            ));
        }
        malformed(&path, error.inner())
    })
}

fn json(root: &Node, schema: &Schema, is_namespaced: bool) -> Result<Value, Findings> {
    let mut findings = Findings::default();
    let mut json = schema.read(root, &mut findings);
    if !findings.is_ok() {
        return Err(findings);
    }
    let namespace = &mut json["metadata"]["namespace"];
    if !is_namespaced {
        *namespace = Value::Null;
    } else if namespace.as_str().is_none_or(str::is_empty) {
        *namespace = DEFAULT_NAMESPACE.into();
    }
    Ok(json)
}

fn malformed(path: &str, error: &dyn std::error::Error) -> Findings {
    refusal(Finding::new(path, error.to_string(), "correct the value"))
}

pub(crate) fn refusal(error: Finding) -> Findings {
    Findings { errors: vec![error], warnings: Vec::new() }
}
