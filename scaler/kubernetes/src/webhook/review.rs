//! The webhook's two handlers: the mutating one adds defaults, and the validating one accepts or refuses.

use std::collections::HashSet;

use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse};
use serde_json::{Value, json};
use tidegate_api::{Admit, Finding, Kind, Object, Settings, keys};

type Request = AdmissionRequest<DynamicObject>;

/// Limits the errors and warnings in one response, because more would not help the user.
const MAX_REPORTED: usize = 20;

/// Answers with a patch that adds the defaults, and the `creator` and `lastModifier` annotations.
pub(super) fn default(request: &Request, settings: &Settings) -> AdmissionResponse {
    let allowed = AdmissionResponse::from(request);
    let (sent, stored) = (json!(request.object), json!(request.old_object));
    // The schema and `validate` come next, and say what is wrong with an object that cannot be read.
    let Ok(mut object) = Object::from_json(sent.clone()) else { return allowed };
    let old = Object::from_json(stored.clone()).ok();
    if sent["spec"] != stored["spec"] {
        object.apply_defaults(old.as_ref(), settings);
    }
    let is_new_spec = old.as_ref().is_none_or(|old| spec_json(old) != spec_json(&object));
    if object.kind() != Kind::Revision {
        record_authors(
            &mut object,
            old.as_ref(),
            request.user_info.username.as_deref().unwrap_or_default(),
            is_new_spec,
        );
    }
    let mut wanted = sent.clone();
    // If the spec means the same as before, keep its stored JSON. The API server would raise the generation for any
    // other serialization.
    wanted["spec"] = if is_new_spec { spec_json(&object) } else { stored["spec"].clone() };
    if let Some(annotations) = &object.meta().annotations {
        wanted["metadata"]["annotations"] = json!(annotations);
    }
    allowed.clone().with_patch(json_patch::diff(&sent, &wanted)).unwrap_or(allowed)
}

/// Refuses an object that breaks a rule, and warns of what has no effect.
pub(super) fn validate(request: &Request, settings: &Settings) -> AdmissionResponse {
    let mut response = AdmissionResponse::from(request);
    let (sent, stored) = (json!(request.object), json!(request.old_object));
    // A stored object can be invalid, if the settings became stricter or the webhook was down. It must still be
    // possible to stop, label and delete it, so an update that keeps the spec is refused only for new errors.
    let is_same_spec = sent["spec"] == stored["spec"];
    let mut object = match Object::from_json(sent) {
        Ok(object) => object,
        Err(_) if is_same_spec => return response,
        Err(error) => return refuse(response, &error.to_string()),
    };
    let old = Object::from_json(stored).ok();
    // The mutating webhook fails open, so the defaults may be missing.
    if !is_same_spec {
        object.apply_defaults(old.as_ref(), settings);
    }
    let mut findings = object.validate(old.as_ref(), settings);
    if let Some(old) = old.filter(|_| is_same_spec) {
        let known: HashSet<_> = old.validate(Some(&old), settings).errors.into_iter().collect();
        findings.errors.retain(|error| !known.contains(error));
    }
    findings.errors.truncate(MAX_REPORTED);
    // The API server drops a warning that has a line break or another control character.
    let one_line = |Finding { path, message, fix }: &Finding| {
        format!("{path}: {message}; {fix}").replace(char::is_control, " ")
    };
    response.warnings = Some(findings.warnings.iter().take(MAX_REPORTED).map(one_line).collect());
    if findings.is_ok() { response } else { refuse(response, &findings.to_string()) }
}

fn refuse(response: AdmissionResponse, reason: &str) -> AdmissionResponse {
    let mut response = response.deny(format!("validation failed: {reason}"));
    response.result.code = 400;
    response.result.reason = "BadRequest".into();
    response
}

fn spec_json(object: &Object) -> Value {
    json!(object)["spec"].take()
}

/// Records who created the object and who last changed its spec. Values that the client sent are overwritten.
fn record_authors(object: &mut Object, old: Option<&Object>, user: &str, is_new_spec: bool) {
    let stored = |key| keys::annotation(old?.meta(), key);
    let creator = if old.is_none() { Some(user) } else { stored(keys::CREATOR) };
    let modifier = if is_new_spec { Some(user) } else { stored(keys::LAST_MODIFIER) };
    let annotations = object.meta_mut().annotations.get_or_insert_default();
    for (key, author) in [(keys::CREATOR, creator), (keys::LAST_MODIFIER, modifier)] {
        match author {
            Some(author) => annotations.insert(key.into(), author.into()),
            None => annotations.remove(key),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(container: Value) -> Value {
        json!({
            "apiVersion": "serving.knative.dev/v1", "kind": "Service",
            "metadata": {"name": "app", "namespace": "team"},
            "spec": {"template": {"spec": {"containers": [container]}}},
        })
    }

    fn request(user: &str, object: &Value, old: Option<&Value>) -> Request {
        serde_json::from_value(json!({
            "uid": "1", "name": "app", "userInfo": {"username": user}, "object": object, "oldObject": old,
            "operation": if old.is_some() { "UPDATE" } else { "CREATE" }, "dryRun": false,
            "kind": {"group": "serving.knative.dev", "version": "v1", "kind": "Service"},
            "resource": {"group": "serving.knative.dev", "version": "v1", "resource": "services"},
        }))
        .unwrap()
    }

    /// Does what the API server does: gives the object as it would be stored, or the refusal.
    fn admit(user: &str, mut object: Value, old: Option<&Value>) -> Result<Value, String> {
        let patch = default(&request(user, &object, old), &Settings::default()).patch.unwrap();
        json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap())
            .unwrap();
        let response = validate(&request(user, &object, old), &Settings::default());
        if response.allowed { Ok(object) } else { Err(response.result.message) }
    }

    fn authors(object: &Value) -> [&Value; 2] {
        [keys::CREATOR, keys::LAST_MODIFIER].map(|key| &object["metadata"]["annotations"][key])
    }

    #[test]
    fn the_last_modifier_follows_the_spec_and_neither_author_can_be_forged() {
        let created = admit("first", service(json!({"image": "a"})), None).unwrap();
        assert_eq!(authors(&created), ["first", "first"]);
        let mut forged = created.clone();
        forged["metadata"]["annotations"] = json!({keys::CREATOR: "other", keys::LAST_MODIFIER: "other"});
        assert_eq!(admit("second", forged, Some(&created)).unwrap(), created);
        let changed = admit("second", service(json!({"image": "b"})), Some(&created)).unwrap();
        assert_eq!(authors(&changed), ["first", "second"]);
    }

    #[test]
    fn a_round_trip_through_a_go_client_changes_nothing() {
        let written =
            json!({"image": "a", "env": [{"name": "A", "value": ""}], "resources": {"limits": {"cpu": 0.5}}});
        let stored = admit("first", service(written), None).unwrap();
        let mut returned = service(
            json!({"name": "", "image": "a", "env": [{"name": "A"}], "resources": {"limits": {"cpu": "500m"}}}),
        );
        returned["spec"]["template"]["metadata"] = json!({"creationTimestamp": null});
        assert_eq!(admit("second", returned, Some(&stored)).unwrap(), stored);
    }

    #[test]
    fn a_valid_object_is_accepted_even_without_its_defaults() {
        let bare = request("first", &service(json!({"image": "a"})), None);
        assert!(validate(&bare, &Settings::default()).allowed);
    }

    #[test]
    fn a_stored_invalid_object_can_be_annotated_but_not_made_worse() {
        let invalid = service(json!({"image": "a", "tty": true}));
        let annotated = |text: &str| {
            let mut object = invalid.clone();
            object["metadata"]["annotations"] = json!({keys::STOPPED: text});
            admit("first", object, Some(&invalid))
        };
        assert_eq!(annotated("true").unwrap()["spec"]["template"], invalid["spec"]["template"]);
        assert!(annotated("maybe").unwrap_err().contains(keys::STOPPED));
        let edited = admit("first", service(json!({"image": "b", "tty": true})), Some(&invalid));
        assert!(edited.unwrap_err().contains("tty"));
    }
}
