//! Values that many configs have: durations, sizes, address ranges, header names and URLs.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;
use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::error::ConfigError;
use crate::variables;

const SIZE_UNITS: [(&str, u64); 7] = [
    ("", 1),
    ("k", 1_000),
    ("M", 1_000_000),
    ("G", 1_000_000_000),
    ("Ki", 1 << 10),
    ("Mi", 1 << 20),
    ("Gi", 1 << 30),
];

/// A duration as Go writes it, such as `250ms` or `1m30s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GoDuration(pub Duration);

/// A number of bytes, written as a number or as Kubernetes writes sizes, such as `512Ki` or `10M`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ByteSize(pub u64);

/// An address, or a range in CIDR notation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct IpRange(pub IpNet);

/// Passes a valid name of a header, and returns it parsed.
pub fn check_header_name(field: &str, name: &str) -> Result<HeaderName, ConfigError> {
    HeaderName::try_from(name).map_err(|_| {
        ConfigError::new(
            field,
            format!("{name:?} cannot be the name of a header"),
            "use letters, digits and hyphens",
        )
    })
}

/// Passes a host's name or IPv4 address, with no port.
pub fn check_hostname(field: &str, name: &str) -> Result<(), ConfigError> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        let fix = "use one such as app.example.com, with no scheme, port or path";
        return Err(ConfigError::new(field, format!("{name:?} is not a host name"), fix));
    }
    Ok(())
}

/// Passes an HTTP or HTTPS URL, which may have [variables].
pub fn check_url(field: &str, url: &str) -> Result<(), ConfigError> {
    let rest = ["http://", "https://", "$scheme://"].iter().find_map(|scheme| url.strip_prefix(scheme));
    let has_host = rest.is_some_and(|rest| !rest.is_empty() && !rest.starts_with(['/', '?', '#', ':']));
    if !has_host || !url.bytes().all(|byte| byte.is_ascii_graphic()) {
        // The URL is not quoted, since it may hold a token.
        let fix = "start it with http:// or https:// and a host, and percent-encode spaces";
        return Err(ConfigError::new(field, "it is not a URL", fix));
    }
    check_variables(field, url)
}

/// Passes a text whose [variables] are all known.
pub fn check_variables(field: &str, text: &str) -> Result<(), ConfigError> {
    match variables::unknown(text) {
        Some(name) => {
            let fix = "use one that docs/reference/ingress.md lists, such as $host or $request_uri";
            Err(ConfigError::new(field, format!("there is no variable ${name}"), fix))
        }
        None => Ok(()),
    }
}

/// Reads a string or a number through `parse`. YAML makes a number of whatever looks like one.
fn deserialize_scalar<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    parse(&text).ok_or_else(|| Error::invalid_value(Unexpected::Other(&format!("{text:?}")), &expected))
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_scalar(deserializer, "a duration such as 500ms, 10s or 1h30m", |text| match text {
            "0" => Some(Self(Duration::ZERO)),
            _ => text.parse::<SignedDuration>().ok()?.try_into().ok().map(Self),
        })
    }
}

impl Serialize for GoDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let duration = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        serializer.serialize_str(&format!("{duration:#}").replace(' ', ""))
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_scalar(deserializer, "a size such as 4096, 512Ki or 10Mi", |text| {
            let digits = text.trim_end_matches(char::is_alphabetic);
            let (_, unit) = SIZE_UNITS.iter().find(|(suffix, _)| *suffix == &text[digits.len()..])?;
            digits.parse::<u64>().ok()?.checked_mul(*unit).map(Self)
        })
    }
}

impl<'de> Deserialize<'de> for IpRange {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_scalar(deserializer, "an address, or a range such as 10.0.0.0/8", |text| {
            text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)).map(Self)
        })
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "go-duration" })
    }
}

impl JsonSchema for ByteSize {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["integer", "string"], "format": "size" })
    }
}

impl JsonSchema for IpRange {
    fn schema_name() -> Cow<'static, str> {
        "IpRange".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "cidr" })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn durations_are_read_as_go_writes_them_and_survive_a_round_trip() {
        for (text, nanos) in
            [("0", 0), ("1m30s", 90e9 as u64), ("1.5h", 5400e9 as u64), ("333333333ns", 333_333_333)]
        {
            let duration = GoDuration(Duration::from_nanos(nanos));
            assert_eq!(from_value::<GoDuration>(json!(text)).unwrap(), duration);
            assert_eq!(from_value::<GoDuration>(json!(duration)).unwrap(), duration);
        }
        for bad in [json!("-1s"), json!(10), json!("1d"), json!(""), json!([])] {
            assert!(from_value::<GoDuration>(bad.clone()).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes_are_read_as_kubernetes_writes_them() {
        for (value, bytes) in [(json!(12), 12), (json!("2k"), 2000), (json!("3Mi"), 3 << 20)] {
            assert_eq!(from_value::<ByteSize>(value).unwrap().0, bytes);
        }
        // To Kubernetes, nginx's `8m` is eight thousandths of a byte.
        for bad in [json!("8m"), json!(-1), json!("Mi"), json!("1é"), json!("99999999999999Gi")] {
            assert!(from_value::<ByteSize>(bad.clone()).is_err(), "{bad}");
        }
    }
}
