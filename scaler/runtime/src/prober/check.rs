//! Converts a Kubernetes probe into a [`Check`]: what to send, to which port, and how often.

use std::time::Duration;

use http::header::{ACCEPT, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue};
use k8s_openapi::api::core::v1::{Container, HTTPGetAction, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// The port of a container that declares none.
const DEFAULT_PORT: u16 = 8080;

/// One network health check.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub(super) port: u16,
    pub(super) handler: Handler,
    /// The probe's timings.
    pub timing: Timing,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Handler {
    Tcp,
    Http { path: PathAndQuery, headers: HeaderMap, h2c: bool },
    Grpc { service: String },
}

/// The serving port, against which a probe's port is resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ports {
    /// The serving port as the container declares it.
    pub declared: u16,
    /// Where the app really listens. It differs for a local process.
    pub actual: u16,
    /// The serving port speaks cleartext HTTP/2, and perhaps nothing else.
    pub h2c: bool,
}

/// A probe's timings, with Kubernetes' defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// The wait before the first try.
    pub initial_delay: Duration,
    /// The time between tries.
    pub period: Duration,
    /// The limit on one try.
    pub timeout: Duration,
    /// How many passes in a row count as healthy.
    pub successes: u32,
    /// How many failures in a row count as unhealthy.
    pub failures: u32,
}

/// Why a probe cannot be run from here.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    /// It runs a command.
    #[error("it runs a command")]
    Exec,
    /// It needs TLS.
    #[error("it uses HTTPS")]
    Https,
    /// Its port is out of range.
    #[error("{0} is not a port number")]
    Port(i32),
    /// Its path cannot be sent.
    #[error("{0:?} is not a URL path")]
    Path(String),
    /// One of its headers cannot be sent.
    #[error("the header {0:?} has characters that HTTP does not allow")]
    Header(String),
}

impl Check {
    /// Converts a probe. A probe without a handler becomes a TCP check of the serving port.
    pub fn new(probe: &Probe, ports: &Ports) -> Result<Self, Unsupported> {
        let (port, handler) = if probe.exec.is_some() {
            return Err(Unsupported::Exec);
        } else if let Some(get) = &probe.http_get {
            let port = ports.resolve(&get.port)?;
            (port, http_handler(get, ports.h2c && port == ports.actual)?)
        } else if let Some(grpc) = &probe.grpc {
            let service = grpc.service.clone().unwrap_or_default();
            (ports.resolve(&IntOrString::Int(grpc.port))?, Handler::Grpc { service })
        } else if let Some(tcp) = &probe.tcp_socket {
            (ports.resolve(&tcp.port)?, Handler::Tcp)
        } else {
            (ports.actual, Handler::Tcp)
        };
        Ok(Self { port, handler, timing: Timing::from_probe(probe) })
    }

    /// A check that passes when `port` accepts a connection.
    pub fn tcp(port: u16) -> Self {
        Self { port, handler: Handler::Tcp, timing: Timing::from_probe(&Probe::default()) }
    }

    /// The port that it dials.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Ports {
    /// The port that the serving container declares, assuming that the app listens there.
    pub fn from_container(serving: &Container) -> Self {
        let port = serving.ports.iter().flatten().next();
        let number = port.and_then(|port| u16::try_from(port.container_port).ok());
        let declared = number.filter(|&number| number != 0).unwrap_or(DEFAULT_PORT);
        let h2c = port.is_some_and(|port| port.name.as_deref() == Some("h2c"));
        Self { declared, actual: declared, h2c }
    }

    /// The port number to connect to. A Revision has at most one named port, so any name means the serving port, as
    /// do 0 and the declared number.
    pub fn resolve(&self, port: &IntOrString) -> Result<u16, Unsupported> {
        match *port {
            IntOrString::Int(number) if number != 0 && number != i32::from(self.declared) => {
                u16::try_from(number).map_err(|_| Unsupported::Port(number))
            }
            _ => Ok(self.actual),
        }
    }
}

impl Timing {
    /// A probe's timings. Go clients send zero for "unset".
    pub fn from_probe(probe: &Probe) -> Self {
        let set = |field: Option<i32>| field.and_then(|n| u32::try_from(n).ok()).filter(|&n| n > 0);
        let seconds = |field| set(field).map(|n| Duration::from_secs(n.into()));
        Self {
            initial_delay: seconds(probe.initial_delay_seconds).unwrap_or_default(),
            period: seconds(probe.period_seconds).unwrap_or(Duration::from_secs(10)),
            timeout: seconds(probe.timeout_seconds).unwrap_or(Duration::from_secs(1)),
            successes: set(probe.success_threshold).unwrap_or(1),
            failures: set(probe.failure_threshold).unwrap_or(3),
        }
    }
}

/// Fills in the timings of a readiness probe that has no period. Knative runs such a probe as fast as it can, but
/// Kubernetes would run it every 10 s. The timeout is long so that a busy app is not taken out of service.
pub fn readiness_defaults(mut probe: Probe) -> Probe {
    if probe.period_seconds.unwrap_or(0) == 0 {
        probe.period_seconds = Some(1);
        probe.timeout_seconds = probe.timeout_seconds.filter(|&seconds| seconds > 0).or(Some(5));
    }
    probe
}

fn http_handler(get: &HTTPGetAction, h2c: bool) -> Result<Handler, Unsupported> {
    if get.scheme.as_deref().is_some_and(|scheme| scheme.eq_ignore_ascii_case("https")) {
        return Err(Unsupported::Https);
    }
    let written = get.path.as_deref().unwrap_or_default();
    let path = format!("/{}", written.strip_prefix('/').unwrap_or(written)).replace(' ', "%20");
    let path = path.parse().map_err(|_| Unsupported::Path(written.to_owned()))?;

    let mut headers = HeaderMap::new();
    for header in get.http_headers.iter().flatten() {
        let name = HeaderName::try_from(&header.name).ok();
        let value = HeaderValue::try_from(&header.value).ok();
        let (name, value) = name.zip(value).ok_or_else(|| Unsupported::Header(header.name.clone()))?;
        headers.append(name, value);
    }
    // Apps recognise probes by this prefix, and keep them out of their logs.
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("kube-probe/tidegate"));
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    Ok(Handler::Http { path, headers, h2c })
}
