//! The plugins `jwt`, `api-key` and `any-of`.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};

use super::*;
use crate::gateway::kit::Mock;
use crate::harness::{Reply, body, open};

const ISSUER: &str = "https://id.test";

struct SigningKey {
    id: &'static str,
    pair: EcdsaKeyPair,
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl SigningKey {
    fn new(id: &'static str) -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let der = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        Self { id, pair: EcdsaKeyPair::from_pkcs8(algorithm, der.as_ref(), &random).unwrap() }
    }

    fn jwks(&self) -> String {
        let (x, y) = self.pair.public_key().as_ref()[1..].split_at(32);
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": self.id, "x": encode(x), "y": encode(y)}]})
            .to_string()
    }

    /// A good token, except for `changes`, in which null removes a claim.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({"iss": ISSUER, "aud": ["other", "shop"], "sub": "ada", "exp": 4_000_000_000_u64, "realm": {"roles": ["staff"]}});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let signed = format!(
            "{}.{}",
            encode(json!({"alg": "ES256", "kid": self.id}).to_string()),
            encode(claims.to_string())
        );
        format!("{signed}.{}", encode(self.pair.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }
}

fn bearing(token: &str) -> http::request::Builder {
    request("GET", "shop", "/").header("authorization", format!("Bearer {token}"))
}

fn shop() -> Value {
    with_plugins(app("shop").0, "guard")
}

#[tokio::test]
async fn only_a_token_that_is_right_in_every_way_wakes_the_app() {
    let key = SigningKey::new("one");
    let config = json!({
        "issuer": ISSUER, "audiences": ["shop"], "jwks": key.jwks(), "requiredClaims": {"realm.roles": ["staff"]},
        "claimHeaders": {"sub": "X-User", "email": "X-Email"},
    });
    let tidegate = serve(Setup::new(), &[&shop(), &plugin("guard", "jwt", config)]).await;
    let refused = wait_responder(tidegate.address, "401", || request("GET", "shop", "/")).await;
    assert!(refused.header("www-authenticate").unwrap().starts_with("Bearer"));
    let good = key.token(json!({}));
    let unsigned = format!("{}.{}.", encode(r#"{"alg":"none"}"#), good.split('.').nth(1).unwrap());
    for (token, status) in [
        (key.token(json!({"exp": 1_000_000_000})), 401),
        (key.token(json!({"exp": null})), 401),
        (key.token(json!({"nbf": 3_900_000_000_u64})), 401),
        (key.token(json!({"iss": "https://other.test"})), 401),
        (key.token(json!({"iss": null})), 401),
        (key.token(json!({"aud": "other"})), 401),
        (key.token(json!({"aud": null})), 401),
        (SigningKey::new("one").token(json!({})), 401),
        (unsigned, 401),
        ("..".into(), 401),
        (key.token(json!({"realm": {"roles": ["guest"]}})), 403),
    ] {
        assert_eq!(send(tidegate.address, bearing(&token)).await.status, status, "{token}");
    }
    assert_asleep(&tidegate, "shop");
    let forged = bearing(&good).header("x-user", "eve").header("x_email", "eve@example.com");
    let seen = send(tidegate.address, forged).await.json()["headers"].take();
    assert!(seen["x-user"] == "ada" && !seen.to_string().contains("eve@"), "{seen}");
    let hostile = send(tidegate.address, bearing(&key.token(json!({"sub": "a\r\nX-Admin: yes"})))).await;
    assert_eq!((responder(&hostile).as_str(), &hostile.json()["headers"]["x-admin"]), ("shop", &Value::Null));
}

#[tokio::test]
async fn keys_are_fetched_once_and_again_when_they_rotate() {
    let (server, old, new) = (Mock::new().await, SigningKey::new("old"), SigningKey::new("new"));
    let config = json!({"issuer": ISSUER, "jwksUri": format!("http://{}/keys", server.address())});
    let tidegate = serve(Setup::new(), &[&shop(), &plugin("guard", "jwt", config)]).await;
    let published = [old.jwks(), new.jwks()];
    tokio::spawn(async move {
        for jwks in published {
            let mut connection = server.accept().await;
            connection.head().await;
            connection
                .send(format!(
                    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{jwks}",
                    jwks.len()
                ))
                .await;
        }
    });
    let [old, new] = [old, new].map(|key| key.token(json!({})));
    wait_responder(tidegate.address, "shop", || bearing(&old)).await;
    assert_eq!(responder(&send(tidegate.address, bearing(&old)).await), "shop");
    wait_responder(tidegate.address, "shop", || bearing(&new)).await;
    assert_eq!(send(tidegate.address, bearing(&old)).await.status, 401);
}

#[tokio::test]
#[ignore = "needs node on PATH, and npm ci in tests/e2e/sign_in/provider"]
async fn a_real_providers_token_is_checked_with_the_keys_that_discovery_names() {
    let provider = Provider::start(600, "http://unused.localhost/").await;
    let config = json!({"issuer": provider.issuer(), "audiences": ["urn:shop"], "claimHeaders": {"client_id": "X-Client"}});
    let tidegate = serve(Setup::new(), &[&shop(), &plugin("guard", "jwt", config)]).await;
    for (audience, expected) in [("urn:other", "401"), ("urn:shop", "shop")] {
        let asked = http::Request::post("/token")
            .header("host", provider.address.to_string())
            .header("content-type", "application/x-www-form-urlencoded")
            .header(
                "authorization",
                format!("Basic {}", BASE64_STANDARD.encode(format!("apps:{CLIENT_SECRET}"))),
            )
            .body(body(format!("grant_type=client_credentials&resource={audience}")));
        let granted = Reply::read(open(provider.address, asked.unwrap()).await.unwrap()).await.json();
        wait_responder(tidegate.address, expected, || bearing(granted["access_token"].as_str().unwrap()))
            .await;
    }
}

#[tokio::test]
async fn an_api_key_or_a_token_admits_and_a_removed_key_does_not() {
    let key = SigningKey::new("one");
    let alternatives = json!([
        {"type": "api-key", "config": {"secretRefs": [{"name": "keys", "key": "billing"}], "clientHeader": "X-Client"}},
        {"type": "jwt", "config": {"issuer": ISSUER, "jwks": key.jwks(), "claimHeaders": {"sub": "X-User"}}},
    ]);
    let setup = Setup::new().file(
        "apps/keys.yaml",
        secret("keys", json!({"billing": "the-old-key-0123456789\r\nthe-new-key-0123456789\n"})),
    );
    let tidegate =
        serve(setup, &[&shop(), &plugin("guard", "any-of", json!({"plugins": alternatives}))]).await;
    let with_key = |key: &str| request("GET", "shop", "/").header("x-api-key", key).header("x-user", "eve");
    for wrong in ["", "the-old-key", "the-old-key-0123456789x"] {
        wait_responder(tidegate.address, "401", || with_key(wrong)).await;
    }
    assert_asleep(&tidegate, "shop");
    let seen = send(tidegate.address, with_key("the-old-key-0123456789")).await.json()["headers"].take();
    assert_eq!(
        ["x-client", "x-api-key", "x-user"].map(|name| seen[name].as_str()),
        [Some("billing"), None, None]
    );
    let seen = send(tidegate.address, bearing(&key.token(json!({}))).header("x-client", "billing"))
        .await
        .json()["headers"]
        .take();
    assert_eq!(["x-client", "x-user"].map(|name| seen[name].as_str()), [None, Some("ada")]);

    tidegate.write("apps/keys.yaml", secret("keys", json!({"billing": "the-new-key-0123456789"})));
    wait_responder(tidegate.address, "401", || with_key("the-old-key-0123456789")).await;
    assert_eq!(responder(&send(tidegate.address, with_key("the-new-key-0123456789")).await), "shop");
}
