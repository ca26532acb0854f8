//! The annotations about connections that are forwarded as TCP.

use k8s_openapi::api::core::v1::ServicePort;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tidegate_proto::{ProxyProtocol, TcpOptions};

use crate::value::{Parsed, items};
use crate::{Findings, KubeService, keys, names, sleep};

/// Each takes one of a limited number of ports in the gateways' pods.
const MAX_PORTS: usize = 16;

/// What the annotations of a back end ask for. An app that expects a PROXY protocol header would believe its client's
/// if the gateway sent none, so an invalid value is an error and does not count as absent.
pub fn options(meta: &ObjectMeta) -> Result<TcpOptions, Findings> {
    let (mut options, mut findings) = (TcpOptions::default(), Findings::default());
    options.idle_after = read(meta, keys::TCP_IDLE_AFTER, sleep::period, &mut findings);
    options.proxy_protocol = read(meta, keys::TCP_PROXY_PROTOCOL, proxy_protocol, &mut findings);
    if findings.is_ok() { Ok(options) } else { Err(findings) }
}

/// The ports that the Service's `tcp-ports` names, and that it has.
pub fn ports(service: &KubeService) -> Vec<&ServicePort> {
    listed(service).into_iter().filter_map(|item| find_port(service, item)).collect()
}

/// Checks what the table of annotations does not: a Service with no `scale-target`, and whether the ports exist.
pub(crate) fn validate(service: &KubeService, findings: &mut Findings) {
    let (meta, at) = (&service.metadata, path(keys::TCP_PORTS));
    if keys::annotation(meta, keys::SCALE_TARGET).is_none() {
        findings.errors.extend(options(meta).err().into_iter().flat_map(|invalid| invalid.errors));
        if keys::annotation(meta, keys::TCP_PORTS).is_some() {
            findings.warn(
                &at,
                format!("wakes nothing without {}", keys::SCALE_TARGET),
                "add that, or remove this",
            );
        }
    }
    for item in listed(service).into_iter().filter(|item| find_port(service, item).is_none()) {
        findings.error(&at, format!("the Service has no TCP port {item}"), "list ports from its spec.ports");
    }
}

pub(crate) fn port_list(text: &str) -> Parsed<Vec<&str>> {
    let listed = Vec::from_iter(items(text));
    if (1..=MAX_PORTS).contains(&listed.len()) && listed.iter().all(|item| names::is_label(item)) {
        return Ok(listed);
    }
    Err(format!("up to {MAX_PORTS} of the Service's ports, by number or name, such as 5432, ssh"))
}

pub(crate) fn proxy_protocol(text: &str) -> Parsed<ProxyProtocol> {
    match text {
        "v1" => Ok(ProxyProtocol::V1),
        "v2" => Ok(ProxyProtocol::V2),
        _ => Err("v1 or v2".into()),
    }
}

fn listed(service: &KubeService) -> Vec<&str> {
    keys::annotation(&service.metadata, keys::TCP_PORTS)
        .and_then(|text| port_list(text).ok())
        .unwrap_or_default()
}

fn find_port<'s>(service: &'s KubeService, item: &str) -> Option<&'s ServicePort> {
    service.spec.as_ref()?.ports.iter().flatten().find(|port| {
        let is_named = item.parse() == Ok(port.port) || port.name.as_deref() == Some(item);
        is_named && port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
    })
}

fn read<T>(meta: &ObjectMeta, key: &str, parse: fn(&str) -> Parsed<T>, findings: &mut Findings) -> Option<T> {
    let text = keys::annotation(meta, key)?;
    parse(text).inspect_err(|expected| findings.invalid(path(key), text, expected)).ok()
}

fn path(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}
