//! The edits that plugins have declared as fixed, which the gateway makes itself as it writes a head.

use http::{HeaderName, HeaderValue};
use tidegate_plugin::{HeaderEdits, ReservedHeaders};

use crate::http::codec::{Field, Fields};

/// One plugin's edits of one direction.
pub(crate) struct FieldEdits {
    reserved: ReservedHeaders,
    edits: HeaderEdits,
}

impl FieldEdits {
    /// The edits of a rule's plugins, in order. `None` if one of them needs its hooks called.
    pub(super) fn for_requests(declared: impl Iterator<Item = Option<HeaderEdits>>) -> Option<Box<[Self]>> {
        let mut all = Self::for_responses(declared)?;
        for Self { reserved, edits } in &mut all {
            *reserved = ReservedHeaders::for_edits(edits);
        }
        Some(all)
    }

    /// The same for responses, whose other spellings of a name stay.
    pub(super) fn for_responses(declared: impl Iterator<Item = Option<HeaderEdits>>) -> Option<Box<[Self]>> {
        let declared = declared.filter(|edits| edits.as_ref() != Some(&HeaderEdits::default()));
        declared
            .map(|edits| {
                Some(Self { reserved: ReservedHeaders::default(), edits: edits.filter(is_safe_to_write)? })
            })
            .collect()
    }

    pub(crate) fn apply<'a>(&'a self, fields: &mut Fields<'a>) {
        let HeaderEdits { remove, set, add } = &self.edits;
        let is_named = |field: &Field, name: &str| field.name.eq_ignore_ascii_case(name.as_bytes());
        fields.remove_if(|field| {
            self.reserved.contains(field.name) || remove.iter().any(|name| is_named(field, name))
        });
        for (name, value) in set {
            fields.remove_if(|field| is_named(field, name));
            fields.append(name, value.as_bytes());
        }
        for (name, value) in add {
            fields.append(name, value.as_bytes());
        }
    }
}

/// Lines are written as they are, so a plugin's text must not be able to end one. A length is left to the hooks too,
/// after which the gateway checks it.
fn is_safe_to_write(edits: &HeaderEdits) -> bool {
    edits.set.iter().chain(&edits.add).all(|(name, value)| {
        HeaderName::try_from(name).is_ok_and(|name| name != "content-length")
            && HeaderValue::try_from(value).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use pingora_http::{RequestHeader, ResponseHeader};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tidegate_headers::{RequestHeaders, ResponseHeaders};
    use tidegate_plugin::{Context, Plugin};

    use super::*;

    const NAME: &str = "[xX][-_.][aAb]";

    fn lines() -> impl Strategy<Value = Vec<(String, String)>> {
        prop::collection::vec((NAME, "[0-9]"), 0..4)
    }

    /// By name. The lines of one name stay in their order.
    fn sorted(fields: &Fields) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut lines: Vec<_> =
            fields.iter().map(|field| (field.name.to_vec(), field.value.to_vec())).collect();
        lines.sort_by_key(|(name, _)| name.to_ascii_lowercase());
        lines
    }

    fn edited(fields: Fields, edits: Option<Box<[FieldEdits]>>) -> Vec<(Vec<u8>, Vec<u8>)> {
        let edits = edits.unwrap();
        let mut fields = fields;
        for edits in &edits {
            edits.apply(&mut fields);
        }
        sorted(&fields)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn fixed_edits_do_what_the_hooks_do(
            (sent, set, add) in (lines(), lines(), lines()),
            remove in prop::collection::vec(NAME, 0..3),
        ) {
            let edits = HeaderEdits { remove, set, add };
            let declared = || [Some(edits.clone())].into_iter();
            let mut request = RequestHeader::build("GET", b"/", None).unwrap();
            let mut response = ResponseHeader::build(200, None).unwrap();
            for (name, value) in sent {
                request.append_header(name.clone(), &value).unwrap();
                response.append_header(name, value).unwrap();
            }
            let fixed_request = edited((&request).into(), FieldEdits::for_requests(declared()));
            let fixed_response = edited((&response).into(), FieldEdits::for_responses(declared()));
            RequestHeaders::from(&edits).on_forward(&mut request, &Context::default());
            ResponseHeaders::from(&edits).on_response(&mut response, &Context::default());
            prop_assert_eq!(fixed_request, sorted(&(&request).into()));
            prop_assert_eq!(fixed_response, sorted(&(&response).into()));
        }
    }

    #[test]
    fn an_edit_that_could_break_a_head_is_left_to_the_hooks() {
        for (name, value) in [("X-A", "1\r\nX-B: 2"), ("X-A: 1\r\nX-B", "2"), ("Content-Length", "1")] {
            let edits = HeaderEdits { add: vec![(name.into(), value.into())], ..HeaderEdits::default() };
            assert!(FieldEdits::for_responses([Some(edits)].into_iter()).is_none(), "{name}");
        }
    }
}
