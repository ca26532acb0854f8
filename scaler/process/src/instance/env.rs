//! Builds a container's environment variables by Kubernetes' rules.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, EnvVarSource};

/// Names and their values.
pub(crate) type Values = BTreeMap<String, String>;

/// The ConfigMaps and Secrets in the user's files, by `namespace/name`.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Sources {
    pub config_maps: BTreeMap<String, Values>,
    pub secrets: BTreeMap<String, Values>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SourceKind {
    ConfigMap,
    Secret,
}

/// A reference to a ConfigMap, Secret or key that does not exist.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Missing {
    #[error("{0:?} {1:?} not found: add it to the files that Tidegate runs, in the same namespace")]
    Source(SourceKind, String),
    #[error("{0:?} {1:?} has no key {2:?}: add the key, or mark the reference as optional")]
    Key(SourceKind, String, String),
}

/// What `envFrom` and `valueFrom` are resolved against.
pub(crate) struct Scope<'a> {
    pub namespace: &'a str,
    /// The instance's name.
    pub name: &'a str,
    pub sources: &'a Sources,
}

/// The variables that a container declares. `reserved` can be referred to, but not overridden.
pub(crate) fn build(container: &Container, reserved: &Values, scope: &Scope) -> Result<Values, Missing> {
    let mut env = Values::new();
    for from in container.env_from.iter().flatten() {
        let (kind, name, optional) = match (&from.config_map_ref, &from.secret_ref) {
            (Some(map), _) => (SourceKind::ConfigMap, &map.name, map.optional),
            (_, Some(secret)) => (SourceKind::Secret, &secret.name, secret.optional),
            _ => continue,
        };
        let prefix = from.prefix.as_deref().unwrap_or_default();
        for (key, value) in unless_optional(scope.source(kind, name), optional)?.into_iter().flatten() {
            env.insert(format!("{prefix}{key}"), value.clone());
        }
    }
    env.extend(reserved.clone());
    for var in container.env.iter().flatten() {
        let value = match &var.value_from {
            Some(source) => scope.value(source)?,
            None => Some(expand(var.value.as_deref().unwrap_or_default(), &env)),
        };
        if let Some(value) = value {
            env.insert(var.name.clone(), value);
        }
    }
    Ok(env)
}

/// Replaces each `$(NAME)` that `env` knows, and `$$` with `$`. Anything else stays as written.
pub(crate) fn expand(text: &str, env: &Values) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        if let Some((name, after)) = after.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            expanded.push_str(&env.get(name).cloned().unwrap_or_else(|| format!("$({name})")));
            rest = after;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + rest
}

impl Scope<'_> {
    fn source(&self, kind: SourceKind, name: &str) -> Result<&Values, Missing> {
        let all = match kind {
            SourceKind::ConfigMap => &self.sources.config_maps,
            SourceKind::Secret => &self.sources.secrets,
        };
        all.get(&format!("{}/{name}", self.namespace)).ok_or_else(|| Missing::Source(kind, name.to_owned()))
    }

    fn value(&self, from: &EnvVarSource) -> Result<Option<String>, Missing> {
        let (kind, name, key, optional) = match (&from.config_map_key_ref, &from.secret_key_ref) {
            (Some(map), _) => (SourceKind::ConfigMap, &map.name, &map.key, map.optional),
            (_, Some(secret)) => (SourceKind::Secret, &secret.name, &secret.key, secret.optional),
            _ => return Ok(field(from, self.namespace, self.name)),
        };
        let value = self.source(kind, name).and_then(|values| {
            values.get(key).cloned().ok_or_else(|| Missing::Key(kind, name.clone(), key.clone()))
        });
        unless_optional(value, optional)
    }
}

/// Whether this kind of `valueFrom` can be resolved for a local process.
pub(crate) fn is_known(from: &EnvVarSource) -> bool {
    from.config_map_key_ref.is_some() || from.secret_key_ref.is_some() || field(from, "", "").is_some()
}

/// The pod fields that mean something for a process.
fn field(from: &EnvVarSource, namespace: &str, name: &str) -> Option<String> {
    match from.field_ref.as_ref()?.field_path.as_str() {
        "metadata.name" => Some(name.to_owned()),
        "metadata.namespace" => Some(namespace.to_owned()),
        "status.podIP" | "status.hostIP" => Some(super::LOOPBACK.to_string()),
        _ => None,
    }
}

fn unless_optional<T>(found: Result<T, Missing>, optional: Option<bool>) -> Result<Option<T>, Missing> {
    if optional == Some(true) { Ok(found.ok()) } else { found.map(Some) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn values(pairs: &[(&str, &str)]) -> Values {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    fn built(container: Value) -> Result<Values, Missing> {
        let sources = Sources {
            config_maps: [("ns/map".into(), values(&[("A", "$(PORT)"), ("PORT", "1")]))].into(),
            secrets: [("other/key".into(), values(&[("B", "2")]))].into(),
        };
        let scope = Scope { namespace: "ns", name: "app-1", sources: &sources };
        build(&serde_json::from_value(container).unwrap(), &values(&[("PORT", "80")]), &scope)
    }

    #[test]
    fn expansion_follows_kubernetes() {
        let env = values(&[("A", "1"), ("REF", "$(A)")]);
        for (text, expanded) in [
            ("x$(A)y$(A)", "x1y1"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$1"),
            ("$(NONE) $A ${A} $", "$(NONE) $A ${A} $"),
            ("$(REF)", "$(A)"),
            ("$(A", "$(A"),
            ("$(x$(A))", "$(x$(A))"),
        ] {
            assert_eq!(expand(text, &env), expanded, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn doubling_every_dollar_protects_any_text(text in "[$()Aé]{0,12}") {
            prop_assert_eq!(expand(&text.replace('$', "$$"), &values(&[("A", "1")])), text);
        }
    }

    #[test]
    fn a_value_sees_only_what_came_before_it_and_imports_are_not_expanded() {
        let env = built(json!({
            "envFrom": [{"configMapRef": {"name": "map"}}, {"prefix": "M_", "configMapRef": {"name": "map"}}],
            "env": [{"name": "X", "value": "$(M_PORT) $(PORT) $(Y)"}, {"name": "Y"}],
        }));
        let imported = [("A", "$(PORT)"), ("M_A", "$(PORT)"), ("M_PORT", "1")];
        let declared = [("PORT", "80"), ("X", "1 80 $(Y)"), ("Y", "")];
        assert_eq!(env, Ok(values(&[imported, declared].concat())));
    }

    #[test]
    fn a_missing_source_or_key_fails_unless_optional() {
        let secret = |optional| json!({"envFrom": [{"secretRef": {"name": "key", "optional": optional}}]});
        assert_eq!(built(secret(false)), Err(Missing::Source(SourceKind::Secret, "key".into())));
        assert_eq!(built(secret(true)), Ok(values(&[("PORT", "80")])));

        let key = |optional| {
            let reference = json!({"name": "map", "key": "Z", "optional": optional});
            json!({"env": [{"name": "Z", "valueFrom": {"configMapKeyRef": reference}}]})
        };
        assert_eq!(built(key(false)), Err(Missing::Key(SourceKind::ConfigMap, "map".into(), "Z".into())));
        assert_eq!(built(key(true)), Ok(values(&[("PORT", "80")])));
    }
}
