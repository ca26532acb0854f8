//! The target of the commands that read or change apps: a cluster, or a `tidegate run`.

mod local;
mod objects;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;
use std::{env, fmt};

use anyhow::Context;
use jiff::Timestamp;
use tidegate_api::{Summary, names};
use tidegate_core::overview::{Overview, Routes};
use tidegate_kubernetes::ClusterClient;
use tidegate_proto::SampleRequest;
use tokio::time::timeout;

use self::local::AdminClient;
pub use self::objects::{POLL_INTERVAL, find_by_name, kind_and_name, parse_duration, print_line};

const DEFAULT_ADMIN_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9090);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "target", multiple = false)]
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

#[derive(clap::Args)]
pub struct Installation {
    /// Where in the cluster Tidegate is installed
    #[arg(long, value_name = "NAMESPACE", default_value = "tidegate-system", env = "TIDEGATE_NAMESPACE")]
    #[arg(value_parser = parse_namespace)]
    tidegate_namespace: String,
}

pub enum Target {
    Cluster(Box<ClusterClient>),
    Local(AdminClient),
}

impl Target {
    /// Chooses by the flags and by whether there is a kubeconfig, never by what is reachable. Falling back to
    /// the other target could stop an app of the same name in the wrong place.
    pub async fn from_args(Args { context, local, admin }: Args) -> anyhow::Result<Self> {
        let is_local = local || admin.is_some() || (context.is_none() && !has_cluster_credentials());
        if is_local {
            return Ok(Self::Local(AdminClient::new(admin.unwrap_or(DEFAULT_ADMIN_ADDRESS))?));
        }
        Ok(Self::Cluster(Box::new(ClusterClient::connect(context).await?)))
    }

    pub fn default_namespace(&self) -> &str {
        match self {
            Self::Cluster(cluster) => &cluster.namespace,
            Self::Local(_) => "default",
        }
    }

    pub async fn list(&self, namespace: &str) -> anyhow::Result<Vec<Summary>> {
        match self {
            Self::Cluster(cluster) => self.with_timeout(cluster.list(namespace)).await,
            Self::Local(admin) => self.with_timeout(admin.list(namespace)).await,
        }
    }

    pub async fn set_stopped(&self, object: &Summary, stopped: bool) -> anyhow::Result<()> {
        match self {
            Self::Cluster(cluster) => {
                self.with_timeout(cluster.set_stopped(object.kind(), &object.key(), stopped)).await
            }
            Self::Local(admin) => self.with_timeout(admin.set_stopped(object, stopped)).await,
        }
    }

    pub async fn keep_awake(&self, service: &Summary, until: Timestamp) -> anyhow::Result<()> {
        match self {
            Self::Cluster(cluster) => {
                self.with_timeout(cluster.keep_awake(service.kind(), &service.key(), until)).await
            }
            Self::Local(admin) => self.with_timeout(admin.keep_awake(service, until)).await,
        }
    }

    pub async fn roll_back(&self, service: &Summary, to: &str) -> anyhow::Result<()> {
        match self {
            Self::Cluster(cluster) => self.with_timeout(cluster.roll_back(&service.key(), to)).await,
            Self::Local(admin) => self.with_timeout(admin.roll_back(service, to)).await,
        }
    }

    /// The apps of one namespace, or of all. If the leader's live figures are missing, the string says why.
    pub async fn overview(
        &self,
        namespace: Option<&str>,
        installation: &Installation,
    ) -> anyhow::Result<(Overview, Option<String>)> {
        match self {
            Self::Cluster(cluster) => {
                self.with_timeout(cluster.overview(namespace, &installation.tidegate_namespace)).await
            }
            Self::Local(admin) => {
                let mut overview = self.with_timeout(admin.overview()).await?;
                overview.apps.retain(|app| namespace.is_none_or(|namespace| app.namespace == namespace));
                Ok((overview, None))
            }
        }
    }

    /// The routes of one namespace, or of all. With a request, only those for its host, and what would happen to it.
    pub async fn routes(
        &self,
        namespace: Option<&str>,
        request: Option<SampleRequest>,
        installation: &Installation,
    ) -> anyhow::Result<Routes> {
        match self {
            Self::Cluster(cluster) => {
                self.with_timeout(cluster.routes(namespace, request, &installation.tidegate_namespace)).await
            }
            Self::Local(admin) => {
                let mut routes = self.with_timeout(admin.routes(request)).await?;
                routes.routes.retain(|route| namespace.is_none_or(|namespace| route.namespace == namespace));
                Ok(routes)
            }
        }
    }

    async fn with_timeout<T, E: Into<anyhow::Error>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let result = timeout(CALL_TIMEOUT, call).await.with_context(|| format!("{self} does not answer"))?;
        result.map_err(Into::into)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(cluster) => write!(f, "the cluster at {}", cluster.url),
            Self::Local(admin) => write!(f, "the local Tidegate at {}", admin.address),
        }
    }
}

pub fn parse_namespace(text: &str) -> Result<String, &'static str> {
    if names::is_label(text) {
        Ok(text.into())
    } else {
        Err("expected lower-case letters, digits and dashes")
    }
}

fn has_cluster_credentials() -> bool {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    is_set("KUBECONFIG")
        || is_set("KUBERNETES_SERVICE_HOST")
        || env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
}
