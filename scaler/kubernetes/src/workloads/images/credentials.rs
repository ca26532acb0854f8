//! Pull secrets, and which of their entries apply to an image.

use std::cmp::Reverse;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{PodSpec, Secret, ServiceAccount};
use kube::{Api, Client};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde_json::Value;

#[derive(Default)]
pub(super) struct Keychain {
    entries: Vec<Credential>,
    /// Pull secrets that are named but do not exist. The kubelet, too, carries on without them.
    pub absent: Vec<String>,
}

/// One registry's entry in a pull secret.
pub(super) struct Credential {
    host: String,
    path: String,
    /// The name of the pull secret.
    pub secret: String,
    pub auth: RegistryAuth,
}

impl Keychain {
    pub async fn load(client: Client, namespace: &str, pod: &PodSpec) -> kube::Result<Self> {
        let account =
            pod.service_account_name.as_deref().filter(|name| !name.is_empty()).unwrap_or("default");
        let account = Api::<ServiceAccount>::namespaced(client.clone(), namespace).get_opt(account).await?;
        let inherited = account.and_then(|account| account.image_pull_secrets);
        let secrets = Api::<Secret>::namespaced(client, namespace);
        let mut keychain = Self::default();
        let references = [pod.image_pull_secrets.clone().unwrap_or_default(), inherited.unwrap_or_default()];
        for reference in references.concat() {
            // An invalid name cannot be a Secret's, and must not be put into the request's URL.
            let named = tidegate_api::names::is_subdomain(&reference.name);
            match if named { secrets.get_opt(&reference.name).await? } else { None } {
                Some(secret) => keychain.add(&secret),
                None => keychain.absent.push(reference.name.clone()),
            }
        }
        Ok(keychain)
    }

    /// Reads either of Docker's two formats.
    pub fn add(&mut self, secret: &Secret) {
        let file = |name: &str| serde_json::from_slice::<Value>(&secret.data.as_ref()?.get(name)?.0).ok();
        let auths = file(".dockerconfigjson")
            .and_then(|config| config.get("auths").cloned())
            .or_else(|| file(".dockercfg"));
        for (location, entry) in auths.iter().filter_map(Value::as_object).flatten() {
            let location = location.split_once("://").map_or(location.as_str(), |(_, rest)| rest);
            let (host, path) = location.split_once('/').unwrap_or((location, ""));
            let path = path.trim_end_matches('/');
            let path = if matches!(path, "v1" | "v2") { "" } else { path };
            let secret = secret.metadata.name.clone().unwrap_or_default();
            if let Some(auth) = auth(entry) {
                self.entries.push(Credential {
                    host: canonical(host).into(),
                    path: path.into(),
                    secret,
                    auth,
                });
            }
        }
    }

    /// The credentials to try, the most specific first.
    pub fn matching(&self, image: &Reference) -> Vec<&Credential> {
        let applies = |entry: &&Credential| {
            let rest = image.repository().strip_prefix(&entry.path);
            host_matches(&entry.host, canonical(image.registry()))
                && rest.is_some_and(|rest| entry.path.is_empty() || rest.is_empty() || rest.starts_with('/'))
        };
        let mut entries: Vec<_> = self.entries.iter().filter(applies).collect();
        entries.sort_by_key(|entry| Reverse(entry.path.len()));
        entries
    }
}

fn auth(entry: &Value) -> Option<RegistryAuth> {
    let text = |field: &str| entry[field].as_str().filter(|text| !text.is_empty());
    let joined =
        text("auth").and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
    let pair = joined
        .as_deref()
        .and_then(|joined| joined.split_once(':'))
        .or(text("username").zip(text("password")));
    pair.map(|(user, password)| RegistryAuth::Basic(user.into(), password.into()))
        .or_else(|| text("registrytoken").map(|token| RegistryAuth::Bearer(token.into())))
}

fn canonical(host: &str) -> &str {
    if matches!(host, "index.docker.io" | "registry-1.docker.io") { "docker.io" } else { host }
}

/// A `*` stands for one label, as in `*.example.com`.
fn host_matches(pattern: &str, host: &str) -> bool {
    let (wanted, actual) = (pattern.split('.'), host.split('.'));
    wanted.clone().count() == actual.clone().count()
        && wanted.zip(actual).all(|(wanted, actual)| wanted == "*" || wanted.eq_ignore_ascii_case(actual))
}
