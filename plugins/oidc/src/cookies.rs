//! Values in encrypted cookies.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::SET_COOKIE;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidegate_plugin::{HeaderName, HeaderValue, Headers, RequestHeader, cookie};

pub(crate) const MIN_SECRET_CHARS: usize = 32;
/// Browsers keep 4,096 bytes of a cookie's name and value, so a longer value is spread over several.
const CHUNK_BYTES: usize = 3800;
const MAX_CHUNKS: usize = 4;

/// The keys of one Plugin. The first encrypts, and all decrypt.
pub(crate) struct Keys(Vec<LessSafeKey>);

/// One cookie of one site.
pub(crate) struct Cookie<'a> {
    pub keys: &'a Keys,
    pub name: String,
    /// What the value is bound to beside the name. With anything else it cannot be decrypted.
    pub binding: &'a str,
    pub attributes: String,
}

pub(crate) fn secrets(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty())
}

impl Keys {
    /// The keys depend on the Plugin, so that two which share a Secret cannot read each other's cookies.
    pub fn derive(text: &str, plugin: &str) -> Self {
        let derive = |secret: &str| {
            let (secret, info) =
                (Salt::new(HKDF_SHA256, b"tidegate oidc").extract(secret.as_bytes()), [plugin.as_bytes()]);
            Some(LessSafeKey::new(secret.expand(&info, &CHACHA20_POLY1305).ok()?.into()))
        };
        Self(secrets(text).filter_map(derive).collect())
    }
}

impl Cookie<'_> {
    /// The lines of `Set-Cookie` that store `value`, or `None` if it is too large.
    pub fn set(&self, value: &impl Serialize, max_age: i64) -> Option<Headers> {
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).ok()?;
        let mut bytes = serde_json::to_vec(value).ok()?;
        self.keys
            .0
            .first()?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), self.aad(), &mut bytes)
            .ok()?;
        let text = BASE64_URL_SAFE_NO_PAD.encode([&nonce, &bytes[..]].concat());
        let count = text.len().div_ceil(CHUNK_BYTES);
        // The count comes first, so that chunks which are left over from a longer value are ignored.
        let text = format!("{count}{text}");
        let chunks = (0..count).map(|index| {
            let start = if index == 0 { 0 } else { 1 + index * CHUNK_BYTES };
            self.line(index, &text[start..text.len().min(1 + (index + 1) * CHUNK_BYTES)], max_age)
        });
        chunks.collect::<Option<_>>().filter(|_| count <= MAX_CHUNKS)
    }

    pub fn get<T: DeserializeOwned>(&self, request: &RequestHeader) -> Option<T> {
        let (count, first) = cookie(request, &self.chunk_name(0))?.split_first()?;
        let mut text = first.to_vec();
        for index in 1..usize::from(count.checked_sub(b'0')?).min(MAX_CHUNKS) {
            text.extend_from_slice(cookie(request, &self.chunk_name(index))?);
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk()?;
        self.keys.0.iter().find_map(|key| {
            let mut bytes = sealed.to_vec();
            serde_json::from_slice(
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), self.aad(), &mut bytes).ok()?,
            )
            .ok()
        })
    }

    /// The lines that remove the chunks which the client has sent, and always the first.
    pub fn remove(&self, request: &RequestHeader) -> Headers {
        let sent =
            (0..MAX_CHUNKS).filter(|&index| index == 0 || cookie(request, &self.chunk_name(index)).is_some());
        sent.filter_map(|index| self.line(index, "", 0)).collect()
    }

    fn aad(&self) -> Aad<String> {
        Aad::from(format!("{}\n{}", self.name, self.binding))
    }

    fn chunk_name(&self, index: usize) -> String {
        format!("{}.{index}", self.name)
    }

    fn line(&self, index: usize, value: &str, max_age: i64) -> Option<(HeaderName, HeaderValue)> {
        let line = format!(
            "{}={value}; Max-Age={max_age}; HttpOnly; SameSite=Lax{}",
            self.chunk_name(index),
            self.attributes
        );
        Some((SET_COOKIE, line.parse().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn session<'a>(keys: &'a Keys, binding: &'a str) -> Cookie<'a> {
        Cookie { keys, name: "session".into(), binding, attributes: String::new() }
    }

    fn request_with(lines: &Headers) -> RequestHeader {
        let mut request = RequestHeader::build("GET", b"/", None).unwrap();
        for (_, line) in lines {
            request.append_header("cookie", line.to_str().unwrap().split(';').next().unwrap()).unwrap();
        }
        request
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn only_the_same_plugin_and_site_read_a_value_of_any_length(length in prop_oneof![2815..2825_usize, 0..11_000_usize]) {
            let value = "x".repeat(length);
            let lines = session(&Keys::derive("old", "a/a"), "site").set(&value, 1).unwrap();
            prop_assert!(lines.iter().all(|(_, line)| line.len() < 4096));
            let read = |secrets, plugin, binding| session(&Keys::derive(secrets, plugin), binding).get(&request_with(&lines));
            prop_assert_eq!(read("new\r\nold\n", "a/a", "site"), Some(value));
            prop_assert_eq!([read("new", "a/a", "site"), read("old", "b/a", "site"), read("old", "a/a", "other")], [None, None, None]);
        }
    }

    #[test]
    fn a_value_that_browsers_would_not_keep_is_refused() {
        assert!(session(&Keys::derive("key", "a/a"), "site").set(&"x".repeat(12_000), 1).is_none());
    }
}
