use std::fs;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::secrets::RegistryAuth;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::*;

/// The user `ada`, whose password is `open-sesame`.
const HTPASSWD: &str = "ada:$2b$04$abcdefghijklmnopqrstuuXcjcm5avyCiJoD2uS24xa2lb6fjMB3G\n";

fn keychain(auths: Value) -> Keychain {
    let config = BASE64_STANDARD.encode(json!({"auths": auths}).to_string());
    let mut keychain = Keychain::default();
    keychain.add(&serde_json::from_value(json!({"data": {".dockerconfigjson": config}})).unwrap());
    keychain
}

fn pod(image: &str) -> PodSpec {
    serde_json::from_value(json!({"containers": [{"name": "app", "image": image}]})).unwrap()
}

#[test]
fn credentials_go_only_to_their_own_registry_the_most_specific_first() {
    let user = |name: &str| json!({"username": name, "password": "p"});
    let keychain = keychain(json!({
        "https://index.docker.io/v1/": {"auth": BASE64_STANDARD.encode("hub:p:q")},
        "r.example.com": user("host"),
        "r.example.com/team": user("team"),
        "*.example.org": user("wild"),
    }));
    let users = |image: &str| -> Vec<_> {
        let found = keychain.matching(&image.parse().unwrap()).into_iter();
        found
            .filter_map(|entry| {
                if let RegistryAuth::Basic(user, _) = &entry.auth { Some(user.clone()) } else { None }
            })
            .collect()
    };
    assert_eq!(users("nginx"), ["hub"]);
    assert_eq!(users("r.example.com/team/app"), ["team", "host"]);
    assert_eq!(users("r.example.com/teammate/app"), ["host"]);
    assert_eq!(users("a.example.org/app"), ["wild"]);
    for other in ["r.example.com:5000/app", "r.example.com.test/app", "a.b.example.org/app"] {
        assert!(users(other).is_empty(), "{other}");
    }
}

#[test]
fn a_registry_is_not_asked_for_what_is_known_or_skipped() {
    let pinned = format!("r.example.com/app@sha256:{}", "a".repeat(64));
    let without_registry = |image: &str, deployed: Option<&str>, status: Option<&str>| {
        let mut revision = Revision::default();
        revision.spec.pod = pod(image);
        let statuses =
            status.map(|digest| json!({"containerStatuses": [{"name": "app", "imageDigest": digest}]}));
        revision.status = statuses.map(|status| serde_json::from_value(status).unwrap());
        let found = PinnedImages::without_registry(
            &revision,
            deployed.map(|image| json!(pod(image))),
            &Default::default(),
        );
        found.map(|found| found.containers[0].image_digest.clone())
    };
    assert_eq!(without_registry("r.example.com/app:1", None, None), None);
    assert_eq!(without_registry("dev.local/app:1", None, None).unwrap(), "");
    assert_eq!(without_registry(&pinned, None, None).unwrap(), pinned);
    assert_eq!(without_registry("r.example.com/app:1", Some(&pinned), None).unwrap(), pinned);
    assert_eq!(
        without_registry("r.example.com/app:1", Some("other@sha256:b"), Some(&pinned)).unwrap(),
        pinned
    );
}

/// Debian's `docker-registry` on loopback, asking for a password and holding `team/app:1`.
struct Registry {
    host: String,
    pinned: String,
    _process: Child,
    _dir: tempfile::TempDir,
}

impl Registry {
    async fn start(tls: Option<&rcgen::CertifiedKey<rcgen::KeyPair>>) -> Self {
        #[expect(deprecated, reason = "the provider that the binary installs")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let dir = tempfile::tempdir().unwrap();
        let file = |name: &str, text: &str| {
            fs::write(dir.path().join(name), text).unwrap();
            dir.path().join(name)
        };
        let mut config = json!({
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": "127.0.0.1:0"},
            "auth": {"htpasswd": {"realm": "test", "path": file("htpasswd", HTPASSWD)}},
        });
        if let Some(tls) = tls {
            let key = file("key", &tls.signing_key.serialize_pem());
            config["http"]["tls"] = json!({"certificate": file("cert", &tls.cert.pem()), "key": key});
        }
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(file("config.yml", &config.to_string())).kill_on_drop(true);
        let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
        let host = loop {
            if let Some((_, rest)) = log.next_line().await.unwrap().unwrap().split_once("listening on ") {
                break rest.split(['"', ',']).next().unwrap().to_owned();
            }
        };
        tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });

        let protocol = if tls.is_some() { ClientProtocol::Https } else { ClientProtocol::Http };
        let client = oci_client::Client::new(ClientConfig {
            protocol,
            accept_invalid_certificates: true,
            ..Default::default()
        });
        let image = format!("{host}/team/app:1").parse().unwrap();
        let auth = RegistryAuth::Basic("ada".into(), "open-sesame".into());
        let layers = [ImageLayer::oci_v1(b"layer".to_vec(), None)];
        client.push(&image, &layers, Config::oci_v1(b"{}".to_vec(), None), &auth, None).await.unwrap();
        let accepted = [oci_client::manifest::OCI_IMAGE_MEDIA_TYPE];
        let (manifest, _) = client.pull_manifest_raw(&image, &auth, &accepted).await.unwrap();
        let hex: String = Sha256::digest(manifest).iter().map(|byte| format!("{byte:02x}")).collect();
        Self { pinned: format!("{host}/team/app@sha256:{hex}"), host, _process: process, _dir: dir }
    }

    async fn pin(
        &self,
        tag: &str,
        password: Option<&str>,
        settings: &DeploymentSettings,
    ) -> Result<String, String> {
        let mut auths = json!({format!("{}/team", self.host): {"username": "ada", "password": "stale"}});
        auths[&self.host] = json!({"username": "ada", "password": password});
        let found =
            pin_with(&pod(&format!("{}/team/app:{tag}", self.host)), &keychain(auths), settings).await;
        found
            .map(|found| found.containers[0].image_digest.clone())
            .map_err(|fault| format!("{}: {}", fault.reason, fault.message))
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_tag_is_pinned_with_whichever_pull_secret_works() {
    let registry = Registry::start(None).await;
    let settings = DeploymentSettings {
        registries_using_plain_http: [registry.host.clone()].into(),
        ..Default::default()
    };
    assert_eq!(registry.pin("1", Some("open-sesame"), &settings).await, Ok(registry.pinned.clone()));

    let denied = registry.pin("1", None, &settings).await.unwrap_err();
    let opening = format!("ContainerMissing: Unable to fetch image \"{}/team/app:1\"", registry.host);
    assert!(denied.starts_with(&opening) && denied.contains("imagePullSecrets"), "{denied}");
    let unknown = registry.pin("2", Some("open-sesame"), &settings).await.unwrap_err();
    assert!(unknown.contains("manifest unknown"), "{unknown}");
    let plain = registry.pin("1", Some("open-sesame"), &Default::default()).await.unwrap_err();
    assert!(plain.contains("registries-using-plain-http"), "{plain}");
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_private_authority_is_trusted_only_once_it_is_configured() {
    let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let registry = Registry::start(Some(&tls)).await;
    let untrusted = registry.pin("1", Some("open-sesame"), &Default::default()).await.unwrap_err();
    assert!(untrusted.contains("invalid peer certificate"), "{untrusted}");
    let settings = DeploymentSettings { registry_ca_certificates: tls.cert.pem(), ..Default::default() };
    assert_eq!(registry.pin("1", Some("open-sesame"), &settings).await, Ok(registry.pinned.clone()));
}

#[tokio::test]
async fn a_silent_registry_is_given_up() {
    #[expect(deprecated, reason = "the provider that the binary installs")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let pod = pod(&format!("{}/app:1", listener.local_addr().unwrap()));
    let fault = pin_with(&pod, &Keychain::default(), &Default::default()).await.unwrap_err();
    assert!(fault.message.ends_with("no answer within 10s"), "{fault:?}");
}
