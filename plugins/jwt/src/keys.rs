//! A JSON Web Key Set, and the check of a token against it.

use http::Method;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use serde::Deserialize;
use serde_json::Value;
use tidegate_plugin::{HttpClient, HttpRequest};

use crate::claims::Claims;
use crate::fetched::describe;

/// A token that names no key is tried against each, so their number is limited.
const MAX_KEYS: usize = 32;

pub(crate) struct KeySet(Vec<Key>);

struct Key {
    id: Option<String>,
    /// The only algorithm that it may be used with, if it names one.
    algorithm: Option<String>,
    key: DecodingKey,
}

/// Why a token is refused.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Rejected {
    /// No key of the set has signed it. A newer set may have one.
    UnknownKey,
    Invalid,
}

impl KeySet {
    /// Keys that are for encryption, or of an unknown type, are skipped.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        // The error is not passed on, since it may quote a key.
        let set: Set = serde_json::from_slice(json).map_err(|_| "it is not JSON with a list called keys")?;
        let usable = set.keys.into_iter().filter_map(|key| {
            let algorithm = key["alg"].as_str().map(String::from);
            let jwk: Jwk = serde_json::from_value(key).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok()?;
            (jwk.common.public_key_use != Some(PublicKeyUse::Encryption)).then_some(Key {
                id: jwk.common.key_id,
                algorithm,
                key,
            })
        });
        match usable.take(MAX_KEYS).collect::<Vec<_>>() {
            keys if keys.is_empty() => Err("it has no key for signatures".into()),
            keys => Ok(Self(keys)),
        }
    }

    /// Fetches the set from `url` or, without one, from where the issuer's discovery document says.
    pub async fn fetch(client: &HttpClient, issuer: &str, url: Option<&str>) -> Result<Self, String> {
        let discovered;
        let url = match url {
            Some(url) => url,
            None => {
                let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
                discovered = serde_json::from_slice::<Value>(&get(client, &url).await?).unwrap_or_default();
                discovered["jwks_uri"].as_str().ok_or("the discovery document has no jwks_uri")?
            }
        };
        let mut set = Self::parse(&get(client, url).await?)
            .map_err(|cause| format!("the key set cannot be used: {cause}"))?;
        // Whoever can read a shared key can sign with it.
        set.0.retain(|key| key.key.family() != AlgorithmFamily::Hmac);
        Ok(set)
    }

    pub fn verify(&self, token: &str, header: &Header, validation: &Validation) -> Result<Claims, Rejected> {
        let mut validation = validation.clone();
        validation.algorithms = vec![header.alg];
        let algorithm = format!("{:?}", header.alg);
        let candidates = self.0.iter().filter(|key| {
            (header.kid.is_none() || key.id.is_none() || key.id == header.kid)
                && key.key.family() == header.alg.family()
                && key.algorithm.as_ref().is_none_or(|only| *only == algorithm)
        });
        for Key { key, .. } in candidates {
            match jsonwebtoken::decode(token, key, &validation) {
                Ok(token) => return Ok(token.claims),
                Err(error) if is_about_the_key(error.kind()) => {}
                Err(_) => return Err(Rejected::Invalid),
            }
        }
        Err(Rejected::UnknownKey)
    }
}

fn is_about_the_key(error: &jsonwebtoken::errors::ErrorKind) -> bool {
    use jsonwebtoken::errors::ErrorKind::{
        InvalidEcdsaKey, InvalidEddsaKey, InvalidKeyFormat, InvalidSignature,
    };
    matches!(error, InvalidSignature | InvalidEcdsaKey | InvalidEddsaKey | InvalidKeyFormat)
}

async fn get(client: &HttpClient, url: &str) -> Result<tidegate_plugin::Bytes, String> {
    let response = client.send(HttpRequest::new(Method::GET, url)).await.map_err(|error| describe(&error))?;
    if !response.status().is_success() {
        return Err(format!("the provider answered with {}", response.status()));
    }
    Ok(response.into_body())
}
