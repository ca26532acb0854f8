//! Watches and writes the objects that the engine reconciles.

use futures::future::join_all;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, PostParams,
    Preconditions,
};
use kube::core::Request;
use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use tidegate_api::gateway::{self, GatewayClass, GatewayClassSpec};
use tidegate_api::pages::named_by;
use tidegate_api::{Key, Kind, Object};
use tidegate_core::Observation;
use tidegate_scaler::Observer;

use crate::informer::{self, Change};
use crate::pages::Pages;
use crate::workloads::{ExistingWorkloads, Workloads};

/// Starts a watch for every kind, and reports each object to the engine. Returns after all the first listings.
pub(crate) async fn watch(
    client: &Client,
    observer: &Observer,
    workloads: &Workloads,
    existing: &ExistingWorkloads,
    pages: &Pages,
) {
    let watches = Kind::ALL.iter().map(|&kind| {
        let (observer, workloads, pages) = (observer.clone(), workloads.clone(), pages.clone());
        let (existing, client) = (existing.clone(), client.clone());
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource(kind));
        informer::start(format!("{kind}s"), api, watcher::Config::default(), move |change| match change {
            Change::Put(object) => {
                let Some(object) = decode(kind, object) else { return };
                if let Object::Revision(revision) = &object {
                    workloads.revision(revision.clone());
                }
                if let Object::KubeService(service) = &object {
                    existing.service(&object.key(), Some(service));
                }
                if matches!(kind, Kind::Service | Kind::KubeService) {
                    pages.set_references((kind, object.key()), named_by(object.meta()).collect());
                }
                observer.observe(Observation::Object(object));
            }
            Change::Gone(key) => {
                if kind == Kind::Revision {
                    workloads.revision_gone(&key);
                }
                if kind == Kind::KubeService {
                    existing.service(&key, None);
                }
                pages.set_references((kind, key.clone()), Vec::new());
                observer.observe(Observation::ObjectGone(kind, key));
            }
            Change::Listed if kind == Kind::Revision => workloads.revisions_listed(),
            Change::Listed if kind == Kind::GatewayClass => {
                tokio::spawn(ensure_gateway_class(client.clone()));
            }
            Change::Listed => {}
        })
    });
    join_all(watches).await;
}

/// Creates Tidegate's GatewayClass if it is missing. The chart cannot do that, because the Gateway API CRDs may be
/// installed later. Errors are ignored, since another scaler may create it first.
async fn ensure_gateway_class(client: Client) {
    let class = GatewayClass {
        api_version: Kind::GatewayClass.api_version().into(),
        kind: Kind::GatewayClass.name().into(),
        metadata: ObjectMeta { name: Some(gateway::CLASS.into()), ..ObjectMeta::default() },
        spec: GatewayClassSpec { controller_name: gateway::CONTROLLER.into(), ..GatewayClassSpec::default() },
        status: None,
    };
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource(Kind::GatewayClass));
    let Ok(existing) = api.list_metadata(&ListParams::default()).await else { return };
    if existing.iter().all(|other| other.metadata.name != class.metadata.name) {
        let _ = write(&client, Verb::Create, &class.into()).await;
    }
}

/// Decodes one object, or logs why it cannot. Watches use `DynamicObject` and decode each object here, so that one
/// malformed object cannot stall the watch of its whole kind.
pub(crate) fn decode(kind: Kind, mut object: DynamicObject) -> Option<Object> {
    let key = Key::from_meta(&object.metadata);
    // The items of a list may lack `apiVersion` and `kind`.
    object.types =
        Some(kube::core::TypeMeta { api_version: kind.api_version().into(), kind: kind.name().into() });
    let decoded = Object::from_json(serde_json::to_value(object).ok()?);
    decoded.inspect_err(|error| tracing::error!(%error, "ignoring this version of {kind} {key}")).ok()
}

/// What to do with an object.
#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Create,
    Update,
    UpdateStatus,
    Delete,
}

pub(crate) async fn write(client: &Client, verb: Verb, object: &Object) -> kube::Result<()> {
    let Key { namespace, name } = object.key();
    let namespace = object.kind().is_namespaced().then_some(namespace.as_str());
    let collection = Request::new(DynamicObject::url_path(&resource(object.kind()), namespace));
    let post = PostParams { field_manager: Some("tidegate".into()), ..PostParams::default() };
    let body = || serde_json::to_vec(object).map_err(kube::Error::SerdeError);
    let request = match verb {
        Verb::Update if object.kind() == Kind::Configuration => {
            let json = with_stored_spec(client, object).await?;
            collection.replace(&name, &post, json.to_string().into_bytes())
        }
        Verb::Create => collection.create(&post, body()?),
        Verb::Update => collection.replace(&name, &post, body()?),
        Verb::UpdateStatus => collection.replace_subresource("status", &name, &post, body()?),
        Verb::Delete => {
            let meta = object.meta();
            let unchanged =
                Preconditions { resource_version: meta.resource_version.clone(), uid: meta.uid.clone() };
            collection.delete(&name, &DeleteParams::background().preconditions(unchanged))
        }
    };
    // The result arrives by the watch, so the reply is not even parsed.
    client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
    Ok(())
}

/// Serializes `object`, but with the stored JSON of its spec if the two mean the same.
///
/// Knative serializes a template differently, for example with `metadata: {}`. The API server compares the JSON, so
/// writing our form would raise the generation and create a Revision.
async fn with_stored_spec(client: &Client, object: &Object) -> kube::Result<Value> {
    let Key { namespace, name } = object.key();
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource(object.kind()));
    let (stored, mut json) = (api.get(&name).await?, json!(object));
    let stored_spec = stored.data["spec"].clone();
    if decode(object.kind(), stored).is_some_and(|stored| json!(stored)["spec"] == json["spec"]) {
        json["spec"] = stored_spec;
    }
    Ok(json)
}

pub(crate) fn resource(kind: Kind) -> ApiResource {
    let (group, version) = kind.api_version().rsplit_once('/').unwrap_or(("", kind.api_version()));
    let plural = match kind.name().to_ascii_lowercase() {
        name if name.ends_with('s') => name + "es",
        name => name.replace("policy", "policie") + "s",
    };
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind.name()), &plural)
}
