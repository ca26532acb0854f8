//! Where a command acts: on a cluster, or on a `tidegate run`.

pub mod local;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use std::{env, fmt};

use anyhow::Context;
use tidegate_api::{Summary, names};
use tidegate_core::overview::Overview;
use tidegate_kubernetes::Remote;
use tokio::time::timeout;

const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9090);
const CALL_TAKES: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "place", multiple = false)]
pub struct Args {
    /// The kubeconfig's context to act on [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Act on the `tidegate run` at 127.0.0.1:9090, which is the default without a kubeconfig
    #[arg(long)]
    local: bool,
    /// Act on the `tidegate run` with this --admin-listen
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,
}

pub enum Place {
    Cluster(Box<Remote>),
    Local(SocketAddr),
}

impl Place {
    /// A place that cannot be reached is an error. The other is never tried in its stead.
    pub async fn find(Args { context, local, admin }: Args) -> anyhow::Result<Self> {
        if local || admin.is_some() || context.is_none() && !has_credentials() {
            return Ok(Self::Local(admin.unwrap_or(DEFAULT_ADMIN)));
        }
        Ok(Self::Cluster(Box::new(Remote::connect(context).await?)))
    }

    pub fn namespace(&self) -> &str {
        match self {
            Self::Cluster(cluster) => &cluster.namespace,
            Self::Local(_) => "default",
        }
    }

    pub async fn list(&self, namespace: &str) -> anyhow::Result<Vec<Summary>> {
        match self {
            Self::Cluster(cluster) => self.call(cluster.list(namespace)).await,
            Self::Local(address) => self.call(local::list(*address, namespace)).await,
        }
    }

    pub async fn switch(&self, it: &Summary, off: bool) -> anyhow::Result<()> {
        match self {
            Self::Cluster(cluster) => self.call(cluster.switch(it.kind(), &it.key(), off)).await,
            Self::Local(address) => self.call(local::switch(*address, it, off)).await,
        }
    }

    /// The apps of a namespace or of all, and why live figures are missing, if they are.
    pub async fn overview(
        &self,
        namespace: Option<&str>,
        system: &str,
    ) -> anyhow::Result<(Overview, Option<String>)> {
        match self {
            Self::Cluster(cluster) => self.call(cluster.overview(namespace, system)).await,
            Self::Local(address) => {
                let mut overview = self.call(local::overview(*address)).await?;
                overview.apps.retain(|app| namespace.is_none_or(|namespace| app.namespace == namespace));
                Ok((overview, None))
            }
        }
    }

    async fn call<T, E: Into<anyhow::Error>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        timeout(CALL_TAKES, call)
            .await
            .with_context(|| format!("{self} does not answer"))?
            .map_err(Into::into)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(cluster) => write!(f, "the cluster at {}", cluster.url),
            Self::Local(address) => write!(f, "the local Tidegate at {address}"),
        }
    }
}

/// Reads the value of a flag that names a namespace.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    names::is_label(text).then(|| text.into()).ok_or("expected lower-case letters, digits and dashes")
}

fn has_credentials() -> bool {
    ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"]
        .iter()
        .any(|name| env::var_os(name).is_some_and(|it| !it.is_empty()))
        || env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
}
