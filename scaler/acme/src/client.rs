//! The conversation with the CA.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::RETRY_AFTER;
use http_body_util::{BodyExt, Limited};
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, Error, HttpClient, Identifier,
    Key, NewOrder, Order, OrderStatus, RetryPolicy,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tidegate_api::{AcmeSettings, acme};

use crate::Entries;
use crate::record::Certificate;

const ACCOUNT_KEY: &str = "key";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(90));
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// What the CA says goes into Events and conditions.
const MAX_MESSAGE_CHARS: usize = 500;
/// No limit of Let's Encrypt's lasts longer.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct Client {
    account: Account,
    http: Http,
}

#[derive(Clone)]
struct Http {
    client: reqwest::Client,
    /// The latest time that a refusal has named in `Retry-After`, which `instant-acme` does not pass on.
    retry_after: Arc<Mutex<Option<Timestamp>>>,
}

/// The record of a new account. One key serves for every directory, so the gateways need only one thumbprint.
pub(crate) fn new_account() -> Result<Entries, Error> {
    let (_, key) = Key::generate_pkcs8()?;
    let pair = EcdsaKeyPair::from_pkcs8(
        &ECDSA_P256_SHA256_FIXED_SIGNING,
        key.secret_pkcs8_der(),
        &SystemRandom::new(),
    );
    let pair = pair.map_err(|_| Error::KeyRejected)?;
    // The public key is a tag and two coordinates. RFC 7638 prescribes the text that is hashed.
    let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
    let [x, y] = [x, y].map(|coordinate| BASE64_URL_SAFE_NO_PAD.encode(coordinate));
    let jwk = format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#);
    Ok(Entries::from([
        (ACCOUNT_KEY.into(), BASE64_STANDARD.encode(key.secret_pkcs8_der())),
        (acme::THUMBPRINT.into(), BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, jwk.as_bytes()))),
    ]))
}

impl Client {
    /// Finds the account at the directory, or registers it.
    pub async fn connect(settings: &AcmeSettings, directory: &str, account: &Entries) -> Result<Self, Error> {
        let der = account.get(ACCOUNT_KEY).and_then(|text| BASE64_STANDARD.decode(text).ok());
        let der = PrivatePkcs8KeyDer::from(der.ok_or(Error::KeyRejected)?);
        let key = (Key::from_pkcs8_der(der.clone_key())?, der.into());
        let http = Http::new(&settings.ca_certificates).await?;
        let (account, _) =
            Account::builder_with_http(Box::new(http.clone())).create_from_key(key, directory.into()).await?;
        if let Some(email) = &settings.email {
            account.update_contacts(&[&format!("mailto:{email}")]).await?;
        }
        Ok(Self { account, http })
    }

    pub async fn order(&self, host: &str) -> Result<Certificate, Error> {
        let mut order = self.account.new_order(&NewOrder::new(&[Identifier::Dns(host.into())])).await?;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                authorization
                    .challenge(ChallengeType::Http01)
                    .ok_or(Error::Unsupported("HTTP-01"))?
                    .set_ready()
                    .await?;
            }
        }
        match order.poll_ready(&POLLING).await {
            Ok(OrderStatus::Ready) => {}
            other => {
                return Err(challenge_error(&mut order)
                    .await
                    .or(other.err())
                    .unwrap_or("a valid order".into()));
            }
        }
        let key = order.finalize().await?;
        let chain = order.poll_certificate(&POLLING).await?;
        let expires = expiry(&chain).filter(|expires| *expires > Timestamp::now());
        Ok(Certificate { expires: expires.ok_or("a certificate that has not expired")?, chain, key })
    }

    pub fn retry_after(&self) -> Option<Timestamp> {
        *self.http.retry_after.lock()
    }
}

/// An error with its causes, for the owner of a host.
pub(crate) fn describe(error: &Error) -> String {
    if let Error::Api(problem) = error
        && let Some(detail) = &problem.detail
    {
        return format!("the CA says: {}", detail.chars().take(MAX_MESSAGE_CHARS).collect::<String>());
    }
    let causes =
        std::iter::successors(error.source(), |cause| (*cause).source()).map(|cause| format!(": {cause}"));
    format!("{error}{}", causes.collect::<String>()).chars().take(MAX_MESSAGE_CHARS).collect()
}

/// An order only says that it is invalid. Its challenge says why.
async fn challenge_error(order: &mut Order) -> Option<Error> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|challenge| challenge.error.clone()).map(Error::Api)
}

fn expiry(chain: &str) -> Option<Timestamp> {
    let der = CertificateDer::from_pem_slice(chain.as_bytes()).ok()?;
    let (_, leaf) = x509_parser::parse_x509_certificate(&der).ok()?;
    Timestamp::from_second(leaf.validity().not_after.timestamp()).ok()
}

impl Http {
    async fn new(authorities: &str) -> Result<Self, Error> {
        let roots = reqwest::Certificate::from_pem_bundle(authorities.as_bytes()).map_err(other)?;
        let builder = reqwest::Client::builder()
            .user_agent(concat!("tidegate/", env!("CARGO_PKG_VERSION")))
            .timeout(REQUEST_TIMEOUT)
            .tls_certs_merge(roots);
        // Building the client reads the system's certificates from disk, which blocks.
        let client = tokio::task::spawn_blocking(|| builder.build()).await.map_err(other)?.map_err(other)?;
        Ok(Self { client, retry_after: Arc::default() })
    }

    async fn send(self, request: http::Request<BodyWrapper<Bytes>>) -> Result<BytesResponse, Error> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(other)?.to_bytes();
        let request = http::Request::from_parts(head, body).try_into().map_err(other)?;
        let response = http::Response::from(self.client.execute(request).await.map_err(other)?);
        if !response.status().is_success()
            && let Some(wait) =
                response.headers().get(RETRY_AFTER).and_then(|value| delay(value.to_str().ok()?))
        {
            let mut latest = self.retry_after.lock();
            *latest = (*latest).max(Some(Timestamp::now() + wait.min(MAX_RETRY_AFTER)));
        }
        Ok(response.map(|body| Limited::new(body, MAX_RESPONSE_BYTES)).into())
    }
}

impl HttpClient for Http {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        Box::pin(self.clone().send(request))
    }
}

/// `Retry-After` is a number of seconds or a date.
fn delay(value: &str) -> Option<Duration> {
    let until_date =
        || httpdate::parse_http_date(value).ok()?.duration_since(std::time::SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until_date)
}

fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Other(error.into())
}
