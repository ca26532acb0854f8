//! The certificate authority that all scalers share in a Secret, and this pod's certificate from it.
//!
//! A renewed authority keeps its key and name, so pods that have not seen the renewal yet are still trusted.
//! Deleting the Secret changes the key.

mod authority;
mod bundle;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;

pub(crate) use authority::CertificateAuthority;
pub use bundle::Bundle;

use crate::resync::Resync;

const SECRET: &str = "tidegate-certificates";
/// Renewal is due a year before expiry, so a daily check is enough.
const RESYNC_PERIOD: Duration = Duration::from_hours(24);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot read or write the Secret {SECRET}: {0}")]
    Secret(#[from] Box<kube::Error>),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot use the certificate: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot trust the authority: {0}")]
    Trust(#[from] rustls::server::VerifierBuilderError),
}

/// Returns once this pod has a certificate. The receiver gets a new bundle whenever the authority changes.
pub async fn start(client: &Client, namespace: &str) -> watch::Receiver<Arc<Bundle>> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let mut resync = Resync::new("the certificates", RESYNC_PERIOD).watching(secrets.clone(), SECRET);
    let namespace = namespace.to_owned();
    let first = resync.retry(|| ensure_bundle(&secrets, &namespace)).await;
    let (sender, receiver) = watch::channel(Arc::new(first));
    tokio::spawn(async move {
        loop {
            resync.wait_until_due().await;
            let bundle = resync.retry(|| ensure_bundle(&secrets, &namespace)).await;
            if bundle.authority_pem != sender.borrow().authority_pem {
                tracing::info!("the certificate authority has changed");
                sender.send_replace(Arc::new(bundle));
            }
        }
    });
    receiver
}

/// Reads the authority, creates or renews it if necessary, and issues this pod's certificate from it.
async fn ensure_bundle(secrets: &Api<Secret>, namespace: &str) -> Result<Bundle, Error> {
    loop {
        let stored = secrets.get_opt(SECRET).await.map_err(Box::new)?;
        let now = Timestamp::now();
        let authority = match stored.as_ref().and_then(CertificateAuthority::from_secret) {
            Some(authority) if !authority.needs_renewal(now) => return Bundle::issue(&authority, namespace),
            Some(expiring) => expiring.renew(now)?,
            None => CertificateAuthority::generate(now)?,
        };
        // Either write fails with a conflict if another pod wrote first. The loop then reads that pod's authority.
        let written = match stored {
            Some(stored) => {
                secrets.replace(SECRET, &PostParams::default(), &authority.store_in(stored)).await
            }
            None => secrets.create(&PostParams::default(), &authority.store_in(empty_secret())).await,
        };
        match written {
            Ok(_) => return Bundle::issue(&authority, namespace),
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            Err(error) => return Err(Box::new(error).into()),
        }
    }
}

fn empty_secret() -> Secret {
    let mut secret = Secret::default();
    secret.metadata.name = Some(SECRET.into());
    secret.metadata.labels = Some([("app.kubernetes.io/name".into(), "tidegate".into())].into());
    secret
}
