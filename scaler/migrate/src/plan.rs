//! The migration as it is worked out: the remarks on each input, and the objects that Tidegate would serve.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidegate_api::plugins::ValidPlugin;
use tidegate_api::{Key, Kind, Object, PluginTypes, Settings, keys, names};

use crate::Compatibility::{Different, Refused};
use crate::fields::items;
use crate::{Compatibility, Entry, Input, Remark};

/// The position of an input.
pub(crate) type InputId = usize;
pub(crate) type ObjectId = (Kind, Key);

pub(crate) struct Plan<'a> {
    pub inputs: &'a [Input],
    /// An input is in the report if it has an entry here, even an empty one.
    remarks: BTreeMap<InputId, Vec<Remark>>,
    pub objects: BTreeMap<ObjectId, Planned>,
    types: PluginTypes,
}

pub(crate) struct Planned {
    pub json: Value,
    /// The input that it is, or was converted from.
    pub origin: InputId,
    /// Whether it is new or changed, and so has to be applied.
    pub is_printed: bool,
    /// Whether a protection of it cannot be carried over. It is then not printed, since it would be open.
    is_exposed: bool,
}

/// A Plugin that has no name or namespace yet.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Draft {
    pub type_name: &'static str,
    pub config: Value,
}

impl Draft {
    /// Keys whose value is null are left out.
    pub fn new(type_name: &'static str, config: Value) -> Self {
        Self { type_name, config: crate::fields::without_nulls(config) }
    }

    /// Admits whoever one of the alternatives admits.
    pub fn any_of(mut alternatives: Vec<Self>) -> Self {
        match alternatives.len() {
            0 => Self::new("deny-all", json!({})),
            1 => alternatives.remove(0),
            _ => {
                let plugins = alternatives
                    .into_iter()
                    .map(|draft| json!({"type": draft.type_name, "config": draft.config}));
                Self::new("any-of", json!({"plugins": plugins.collect::<Value>()}))
            }
        }
    }
}

impl<'a> Plan<'a> {
    pub fn new(inputs: &'a [Input]) -> Self {
        let mut objects = BTreeMap::new();
        for (origin, input) in inputs.iter().enumerate() {
            if let Some(Ok(object)) = &input.object {
                let planned =
                    Planned { json: input.json.clone(), origin, is_printed: false, is_exposed: false };
                objects.insert((object.kind(), input.placed_key()), planned);
            }
        }
        Self { inputs, remarks: BTreeMap::new(), objects, types: PluginTypes::default() }
    }

    /// The inputs of this kind, in any version of this group.
    pub fn of_kind(&self, group: &str, kind: &str) -> Vec<(InputId, &'a Input)> {
        self.inputs
            .iter()
            .enumerate()
            .filter(|(_, input)| input.group() == group && input.text("/kind") == kind)
            .collect()
    }

    /// Puts an input into the report, with these remarks.
    pub fn report(&mut self, input: InputId, remarks: impl IntoIterator<Item = Remark>) {
        let known = self.remarks.entry(input).or_default();
        for remark in remarks {
            if !known.contains(&remark) {
                known.push(remark);
            }
        }
    }

    pub fn remark(
        &mut self,
        input: InputId,
        standing: Compatibility,
        subject: &str,
        note: impl Into<String>,
    ) {
        self.report(input, [Remark::new(standing, subject, note)]);
    }

    /// Adds an object to print. Its name is made unique.
    pub fn add(&mut self, origin: InputId, kind: Kind, wanted: &Key, spec: Value) -> Key {
        let numbered = (2..)
            .map(|number| Key::new(&wanted.namespace, names::child(&wanted.name, &format!("-{number}"))));
        let is_fit =
            |key: &Key| self.objects.get(&(kind, key.clone())).is_none_or(|other| other.json["spec"] == spec);
        let key = std::iter::once(wanted.clone()).chain(numbered).find(is_fit).unwrap_or_default();
        let metadata = json!({"name": key.name, "namespace": key.namespace});
        let json = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec});
        self.objects.entry((kind, key.clone())).or_insert(Planned {
            json,
            origin,
            is_printed: true,
            is_exposed: false,
        });
        key
    }

    /// Fails, with the cause and the fix, if Tidegate would not accept the Plugin.
    pub fn check(&self, draft: &Draft) -> Result<(), String> {
        let spec = json!({"type": draft.type_name, "config": draft.config});
        let plugin = serde_json::from_value(json!({"metadata": {}, "spec": spec}))
            .map_err(|error| error.to_string())?;
        let valid = ValidPlugin::new(&plugin, &self.types.registry);
        valid.map(drop).map_err(|finding| format!("it gives no valid {} Plugin: {finding}", draft.type_name))
    }

    /// Adds a Plugin that is named after the input which it comes from.
    pub fn add_plugin(&mut self, origin: InputId, namespace: &str, draft: &Draft) -> Key {
        let name = names::child(&self.inputs[origin].key().name, &format!("-{}", draft.type_name));
        self.add(
            origin,
            Kind::Plugin,
            &Key::new(namespace, name),
            json!({"type": draft.type_name, "config": draft.config}),
        )
    }

    /// Puts the Plugins that `policy` has become on `target`.
    pub fn protect(&mut self, policy: InputId, target: &ObjectId, drafts: &[Draft]) {
        let names: Vec<_> =
            drafts.iter().map(|draft| self.add_plugin(policy, &target.1.namespace, draft).name).collect();
        let Some(planned) = self.objects.get_mut(target).filter(|_| !names.is_empty()) else { return };
        let mut listed: Vec<_> = planned.json["metadata"]["annotations"][keys::PLUGINS]
            .as_str()
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .collect();
        let missing: Vec<_> =
            names.iter().map(String::as_str).filter(|name| !listed.contains(name)).collect();
        let (origin, described) = (planned.origin, self.inputs[policy].describe());
        if !missing.is_empty() {
            listed.extend(missing);
            planned.json["metadata"]["annotations"][keys::PLUGINS] = listed.join(", ").into();
            planned.is_printed = true;
            let note = format!(
                "{described} protects it, which Tidegate does not read; apply the printed version, with its Plugins"
            );
            self.remark(origin, Different, "", note);
        }
        self.remark(
            policy,
            Different,
            "",
            format!("on {} {} it becomes the Plugins {}", target.0, target.1, names.join(", ")),
        );
    }

    /// Records that what `policy` does for `target` would be lost. On a Gateway, that goes for its routes too.
    pub fn expose(&mut self, policy: InputId, target: &ObjectId) {
        let routes = if target.0 == Kind::Gateway { self.routes_of(&target.1) } else { Vec::new() };
        for id in routes.iter().chain([target]) {
            let Some(planned) = self.objects.get_mut(id) else { continue };
            planned.is_exposed = true;
            let (origin, described) = (planned.origin, self.inputs[policy].describe());
            self.remark(
                origin,
                Refused,
                "",
                format!("{described} applies to it and cannot be carried over; write a Plugin in its place"),
            );
        }
    }

    pub fn routes(&self) -> impl Iterator<Item = (&ObjectId, &Value)> {
        let routes = self.objects.iter().filter(|((kind, _), _)| kind.is_gateway_route());
        routes.map(|(id, planned)| (id, &planned.json))
    }

    pub fn routes_of(&self, gateway: &Key) -> Vec<ObjectId> {
        let is_attached = |((_, key), route): &(&ObjectId, &Value)| {
            items(&route["spec"]["parentRefs"])
                .any(|parent| crate::fields::referent(parent, &key.namespace) == *gateway)
        };
        self.routes().filter(is_attached).map(|(id, _)| id.clone()).collect()
    }

    /// The objects that Tidegate would serve, each with its origin, in the order of the input.
    pub fn decoded(&self) -> Vec<(InputId, Result<Object, String>)> {
        let decode = |planned: &Planned| match &self.inputs[planned.origin].object {
            Some(Ok(object)) if !planned.is_printed => (planned.origin, Ok(object.clone())),
            _ => (planned.origin, load(&as_manifest(planned.json.clone()))),
        };
        let mut decoded: Vec<_> = self.objects.values().map(decode).collect();
        decoded.sort_by_key(|(origin, _)| *origin);
        decoded
    }

    /// The entries, with ConfigMaps first, and the objects to apply, with Plugins first.
    pub fn finish(self) -> (Vec<Entry>, Vec<Value>) {
        let mut entries: Vec<_> =
            self.remarks.into_iter().map(|(input, remarks)| self.inputs[input].entry(remarks)).collect();
        entries.sort_by_key(|entry| entry.kind != "ConfigMap");
        let mut printed: Vec<_> = self
            .objects
            .into_iter()
            .filter(|(_, planned)| planned.is_printed && !planned.is_exposed)
            .collect();
        printed.sort_by_key(|((kind, _), _)| *kind != Kind::Plugin);
        (entries, printed.into_iter().map(|(_, planned)| as_manifest(planned.json)).collect())
    }
}

/// Reads an object that is to be printed as `tidegate check` would.
fn load(manifest: &Value) -> Result<Object, String> {
    let loaded = tidegate_manifest::parse(&manifest.to_string(), "", &Settings::default());
    let loaded = loaded.map_err(|refused| {
        Vec::from_iter(refused.errors.iter().map(|error| error.finding.to_string())).join("; ")
    })?;
    loaded
        .objects
        .into_iter()
        .next()
        .map(|loaded| loaded.object)
        .ok_or_else(|| "it is of no known kind".into())
}

/// Leaves out what a cluster has added.
fn as_manifest(mut json: Value) -> Value {
    let meta = &mut json["metadata"];
    if let Some(annotations) = meta["annotations"].as_object_mut() {
        annotations.remove(keys::LAST_APPLIED);
    }
    let metadata = ["name", "namespace", "labels", "annotations"].map(|field| (field, meta[field].take()));
    let metadata = crate::fields::without_nulls(metadata.into_iter().collect());
    json!({"apiVersion": json["apiVersion"], "kind": json["kind"], "metadata": metadata, "spec": json["spec"]})
}
