//! Finds the `model` in a request's body.
//!
//! A repeated `model` is refused, because the server might read the other one than the gateway did. Servers that are
//! written in Go match keys in any case, so `Model` counts as a repetition too.

use std::convert::Infallible;
use std::fmt;

use bytes::Bytes;
use futures::{future, stream};
use http::StatusCode;
use multer::Multipart;
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use tidegate_plugin::Refusal;

pub(crate) const MAX_NAME_BYTES: usize = 256;
const FIELD: &str = "model";
/// Bounds the work for one form.
const MAX_PARTS: usize = 256;

pub(crate) const MISSING: Refusal = Refusal::new(
    StatusCode::BAD_REQUEST,
    "ModelMissing",
    "The request names no model. Set `model` in its body.",
);
pub(crate) const REPEATED: Refusal =
    Refusal::new(StatusCode::BAD_REQUEST, "ModelRepeated", "The request has `model` more than once.");

pub(crate) fn from_json(body: &[u8]) -> Result<String, Refusal> {
    if body.is_empty() {
        return Err(MISSING);
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let found = json.deserialize_map(Fields::default()).and_then(|fields| json.end().map(|()| fields));
    // The error's own text may quote the body, which can be large.
    let malformed = |error: serde_json::Error| {
        let (line, column) = (error.line(), error.column());
        Refusal::BAD_REQUEST.with_message(format!(
            "The body must be a JSON object whose `model` is a string. See line {line}, column {column}."
        ))
    };
    found.map_err(malformed)?.into_model()
}

pub(crate) async fn from_multipart(body: Bytes, content_type: String) -> Result<String, Refusal> {
    let malformed = |_| Refusal::BAD_REQUEST.with_message("The body is not a valid multipart form.");
    let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
    let mut form = Multipart::new(stream::once(future::ok::<_, Infallible>(body)), boundary);
    let mut fields = Fields::default();
    for _ in 0..=MAX_PARTS {
        let Some(part) = form.next_field().await.map_err(malformed)? else { return fields.into_model() };
        if fields.is_model(part.name().unwrap_or_default()) {
            fields.model = Some(String::from_utf8_lossy(&part.bytes().await.map_err(malformed)?).into());
        }
    }
    Err(Refusal::BAD_REQUEST.with_message(format!("The form has more than {MAX_PARTS} parts.")))
}

/// What has been seen of a body's top-level fields.
#[derive(Default)]
struct Fields {
    model: Option<String>,
    /// How many are called `model`, in any case.
    count: usize,
}

impl Fields {
    /// Counts a field, and returns whether its value is wanted.
    fn is_model(&mut self, name: &str) -> bool {
        self.count += usize::from(name.eq_ignore_ascii_case(FIELD));
        name == FIELD
    }

    fn into_model(self) -> Result<String, Refusal> {
        if self.count > 1 { Err(REPEATED) } else { self.model.ok_or(MISSING) }
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if self.is_model(&name) {
                self.model = map.next_value()?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn from_form(parts: &[(&str, &str)]) -> Result<String, Refusal> {
        let part = |(name, value): &(&str, &str)| {
            format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
        };
        let body = parts.iter().map(part).collect::<String>() + "--edge--\r\n";
        block_on(from_multipart(body.into(), "multipart/form-data; boundary=edge".into()))
    }

    #[test]
    fn only_a_single_top_level_model_counts() {
        let nested = r#"{"messages": [{"model": "b"}], "mod\u0065l": "a", "x": "\"model\": \"c\""}"#;
        assert_eq!(from_json(nested.as_bytes()).unwrap(), "a");
        for repeated in [r#"{"model": "a", "model": "a"}"#, r#"{"model": "a", "Model": "b"}"#] {
            assert_eq!(from_json(repeated.as_bytes()), Err(REPEATED));
        }
        for missing in ["", "{}", r#"{"model": null}"#, r#"{"MODEL": "a"}"#] {
            assert_eq!(from_json(missing.as_bytes()), Err(MISSING));
        }
        for malformed in ["[]", r#"{"model": 7}"#, r#"{"model": "a"} {"model": "b"}"#, r#"{"model": "a""#] {
            assert_eq!(from_json(malformed.as_bytes()).unwrap_err().reason, "BadRequest", "{malformed}");
        }
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let body = format!(r#"{{"a": {}{}, "model": "m"}}"#, "[".repeat(200_000), "]".repeat(200_000));
        assert_eq!(from_json(body.as_bytes()).unwrap(), "m");
    }

    #[test]
    fn a_form_is_read_to_its_end() {
        assert_eq!(from_form(&[("file", "name=\"model\"\r\n\r\nb"), ("model", "a")]).unwrap(), "a");
        assert_eq!(from_form(&[("model", "a"), ("file", ""), ("model", "b")]), Err(REPEATED));
        assert_eq!(from_form(&[("file", "")]), Err(MISSING));
        assert!(from_form(&[("file", ""); MAX_PARTS + 1]).unwrap_err().message.contains("more than 256"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_name_is_found_and_no_part_of_a_body_passes_for_the_whole(
            name in any::<String>(),
            prompt in any::<String>(),
            cut in any::<prop::sample::Index>(),
        ) {
            let body = json!({"input": prompt, "model": name, "stream": true}).to_string();
            prop_assert_eq!(from_json(body.as_bytes()).unwrap(), name);
            prop_assert!(from_json(&body.as_bytes()[..cut.index(body.len())]).is_err());
        }
    }
}
