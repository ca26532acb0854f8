//! Each target takes any text, and panics only if it has found a fault.

use std::sync::LazyLock;

use jiff::Timestamp;
use serde_json::json;
use tidegate_api::{Admit, Object, Schedule, Settings, duration, known_annotations, nginx};
use tidegate_plugin::{Origin, RequestHeader, path, variables};

static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);
static ANNOTATIONS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let nginx = nginx::known().map(|name| format!("nginx.ingress.kubernetes.io/{name}"));
    known_annotations().map(String::from).chain(nginx).collect()
});

/// No app finds a dot segment in what is forwarded.
pub fn path(text: &str) {
    let raw = format!("/{text}");
    let Ok(resolved) = path::resolve(&raw) else { return };
    let forwarded = resolved.unwrap_or(raw);
    assert_eq!(path::resolve(&forwarded), Ok(None));
    let seen = path::plain(&forwarded);
    assert!(seen.split('/').all(|segment| segment != "." && segment != ".."), "{seen}");
    assert_eq!(path::plain(&path::escape(&seen)), seen);
}

/// The lines are a template, a target, and a header's value. No request can break the template's line.
pub fn variables(text: &str) {
    let [template, target, value] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    let Ok(mut request) = RequestHeader::build("GET", target.as_bytes(), None) else { return };
    if ["host", "cookie"].into_iter().all(|name| request.insert_header(name, value).is_ok()) {
        variables::unknown(template);
        assert!(!variables::expand(template, &request, &Origin::default()).contains('\n'));
    }
}

/// The first character chooses the annotation. What is refused says how to mend it.
pub fn annotation(text: &str) {
    let Some((key, value)) = choose(&ANNOTATIONS, text) else { return };
    let template =
        json!({"metadata": {"annotations": {key: value}}, "spec": {"containers": [{"image": "app"}]}});
    let metadata = json!({"name": "app", "namespace": "default", "annotations": {key: value}});
    let service = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": metadata, "spec": {"template": template}});
    let Ok(mut service) = Object::from_json(service) else { panic!("any text is an annotation") };
    service.apply_defaults(None, &SETTINGS);
    assert!(service.validate(None, &SETTINGS).errors.iter().all(|error| !error.fix.is_empty()));

    nginx::review(service.meta());
    let now = Timestamp::UNIX_EPOCH;
    assert!(Schedule::from_meta(service.meta()).is_none_or(|hours| hours.next_boundary(now) > now));
    if let Some(span) = duration::parse(value) {
        assert!(duration::parse(&duration::format(span)).is_some());
    }
}

/// The first character chooses the key.
pub fn setting(text: &str) {
    let keys = Vec::from_iter(Settings::keys());
    let Some((key, value)) = choose(&keys, text) else { return };
    if let Err(findings) = Settings::from_document(&[((*key).into(), value.into())].into_iter().collect()) {
        assert!(!findings.errors.is_empty());
    }
}

/// Whatever is refused is refused with its file's name.
pub fn manifest(text: &str) {
    if let Err(diagnostics) = tidegate_manifest::parse(text, "app.yaml", &SETTINGS) {
        assert!(diagnostics.to_string().contains("app.yaml:"));
    }
}

fn choose<'a, T>(choices: &'a [T], text: &'a str) -> Option<(&'a T, &'a str)> {
    let mut characters = text.chars();
    Some((&choices[characters.next()? as usize % choices.len()], characters.as_str()))
}
