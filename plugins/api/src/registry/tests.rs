//! The registry with a type that takes no care of its own.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::*;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    panics: bool,
    secret_ref: Option<SecretKeyRef>,
    models: BTreeMap<String, BackendRef>,
    limits: Vec<Option<Limit>>,
}

#[derive(Deserialize, JsonSchema)]
struct Limit {
    #[expect(dead_code, reason = "only its parsing is tested")]
    count: u16,
}

struct Careless;

impl Plugin for Careless {}

impl PluginType for Careless {
    const NAME: &str = "careless-type";
    const PHASE: Phase = Phase::Authentication;
    type Config = Config;

    fn secrets(&self, config: &Config) -> Vec<SecretKeyRef> {
        config.secret_ref.iter().cloned().collect()
    }

    fn backends(&self, config: &Config) -> Vec<BackendRef> {
        config.models.values().cloned().collect()
    }

    fn build(&self, config: Config, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        assert!(!config.panics);
        Ok(Box::new(Self))
    }
}

fn validate(config: Value) -> Result<ValidConfig, ConfigError> {
    Registry::default().register(Careless).get(Careless::NAME).unwrap().validate(&config)
}

#[test]
fn an_error_names_the_field_the_cause_and_the_fix() {
    for (config, expected) in [
        (json!({"secret_ref": {}}), "secret_ref: there is no such key; did you mean secretRef?"),
        (json!({"limits": [null, {"size": 1}]}), "limits[1].size: there is no such key; use one of count"),
        (json!({"limits": [{}]}), "limits[0].count: it is required; add it"),
        (
            json!({"limits": [{"count": -1}]}),
            "limits[0].count: invalid value: integer `-1`; use a whole number from 0 to 65535",
        ),
        (json!({"limits": "x"}), "limits: invalid type: string \"x\"; use a list"),
        (
            json!({"models": {"a": {"name": "a", "namespace": "b"}}}),
            "models.a.namespace: there is no such key; use one of group, name, port",
        ),
        (json!(7), "invalid type: integer `7`; use a map"),
    ] {
        assert_eq!(validate(config).unwrap_err().to_string(), expected);
    }
}

#[test]
fn references_are_listed_and_cannot_leave_the_namespace() {
    let valid =
        validate(json!({"secretRef": {"name": "s", "key": "k"}, "models": {"m": {"name": "a", "port": 80}}}));
    let valid = valid.unwrap();
    assert_eq!(valid.secrets, [SecretKeyRef::new("s", "k")]);
    assert_eq!(valid.backends[0].key(), "a:80");
    assert!(valid.spec.is_access_rule() && !valid.spec.may_be_local);
    for config in [
        json!({"secretRef": {"name": "other/s", "key": "k"}}),
        json!({"secretRef": {"name": "..", "key": "k"}}),
        json!({"models": {"m": {"name": "other/a"}}}),
    ] {
        assert!(validate(config).unwrap_err().fix.contains("own namespace"));
    }
}

#[test]
fn an_unknown_type_gets_the_closest_name_or_all_of_them() {
    let registry = Registry::default().register(Careless);
    assert_eq!(registry.get("CarelesType").unwrap_err().fix, "did you mean careless-type?");
    assert_eq!(registry.get("jwt").unwrap_err().fix, "use one of careless-type");
}

#[test]
fn a_factory_that_panics_gives_an_error() {
    let registry = Registry::default().register(Careless);
    let build = |config| registry.build_standalone(Careless::NAME, "id", &config, &Services::default()).err();
    assert_eq!(build(Value::Null), None);
    assert!(build(json!({"panics": true})).unwrap().to_string().contains("careless-type panicked"));
}
