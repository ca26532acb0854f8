//! Matches a request that nobody has sent.

use std::cmp::Reverse;
use std::net::Ipv4Addr;

use http::header::HOST;
use http::{HeaderName, Uri};
use pingora_http::RequestHeader;
use tidegate_plugin::{Origin, Refusal};
use tidegate_proto::{HostListing, Listener, OwnAnswer, RouteId, SampleRequest};

use super::{Inspector, rules};
use crate::host::host_name;
use crate::http::codec::ReceivedRequest;
use crate::pipeline::{ConnectionInfo, find_without_effect};
use crate::router::TlsUse;

pub(super) struct Sample {
    request: Box<ReceivedRequest>,
    pub(super) host: String,
    is_tls: bool,
    port: u16,
}

impl Sample {
    pub(super) fn parse(
        SampleRequest { method, url, headers, .. }: &SampleRequest,
    ) -> Result<Self, OwnAnswer> {
        let parse = || {
            let url: Uri = url.parse().ok()?;
            let target = url.path_and_query().map_or("/", |target| target.as_str());
            let mut head = RequestHeader::build(method.as_str(), target.as_bytes(), None).ok()?;
            for (name, value) in headers {
                head.append_header(HeaderName::try_from(name).ok()?, value).ok()?;
            }
            if !head.headers.contains_key(HOST) {
                head.insert_header(HOST, url.authority()?.as_str()).ok()?;
            }
            let (request, is_tls) = (ReceivedRequest::new(head), url.scheme_str()? == "https");
            let host = host_name(request.authority()?)?.into_owned();
            Some(Self {
                request,
                host,
                is_tls,
                port: url.port_u16().unwrap_or(if is_tls { 443 } else { 80 }),
            })
        };
        parse().ok_or_else(|| {
            refusal(&Refusal::BAD_REQUEST, "Its host, method or one of its headers is not valid.")
        })
    }
}

impl Inspector<'_> {
    /// The rule that the request meets, under the name by which it meets it.
    pub(super) fn try_request(&self, mut sample: Sample) -> Result<(RouteId, HostListing), OwnAnswer> {
        let (listener, host) = (self.listener_for(&sample), sample.host.as_str());
        let peer = Ipv4Addr::UNSPECIFIED.into();
        let mut connection = ConnectionInfo::plain(listener, peer);
        if sample.is_tls {
            let validation = match self.table.tls_use(listener, host) {
                TlsUse::Tcp(listener, _) => return self.try_connection(listener, host),
                TlsUse::Https(validation) => validation,
            };
            if self.certificates.describe(listener, host).is_none() {
                let message = format!(
                    "The TLS handshake fails, because no certificate is offered for {host}. Name a valid Secret in its \
                     route or Gateway, or use the setting acme-directory or default-certificate."
                );
                return Err(OwnAnswer::new(None, "NoCertificate", message));
            }
            connection = ConnectionInfo::tls(
                listener,
                peer,
                Some(host.into()),
                None,
                validation.map(|(port, _)| port),
            );
        }

        let https_port = self.config.settings.load().edge.https_port;
        let mut origin = Origin { secure: sample.is_tls, https_port, ..Origin::default() };
        let rule = find_without_effect(self.table, &mut sample.request, &connection, &mut origin)
            .map_err(|refused| self.explain(&refused, listener, &sample))?;
        let name = rule.owner.host_for(|| Some(host)).map_or(host, |own| &own.name);
        let mut listing = self.describe_host(listener, host);
        listing.host = name.into();
        listing.certificate = listing.certificate.filter(|_| sample.is_tls);
        listing.rules = vec![rules::predict(self.config, &rule, sample.request.header(), origin)];
        Ok((rule.owner.route.clone(), listing))
    }

    fn try_connection(&self, listener: Listener, host: &str) -> Result<(RouteId, HostListing), OwnAnswer> {
        let closed =
            || OwnAnswer::new(None, Refusal::NO_ROUTE.reason, format!("No TLSRoute has the host {host}."));
        let rule = self.table.find_tcp(listener, host).ok_or_else(closed)?;
        let mut listing = self.describe_host(listener, host);
        listing.rules = vec![rules::list(self.config, rule)];
        Ok((rule.owner.route.clone(), listing))
    }

    /// DNS decides which listener a real request reaches. This takes the one that has the closest host, among the
    /// Gateways with the URL's port, the public listener and the internal one.
    fn listener_for(&self, Sample { host, is_tls, port, .. }: &Sample) -> Listener {
        let ports = self.table.ports.values().filter(|own| own.public == *port && own.tls == *is_tls);
        let mut candidates = Vec::from_iter(
            ports.filter(|own| !own.shared && !own.internal).map(|own| Listener::Own(own.number)),
        );
        if candidates.is_empty() || [80, 443].contains(port) {
            candidates.insert(0, Listener::Public);
            candidates.extend((!is_tls).then_some(Listener::Internal));
        }
        let closeness = |listener: &Listener| {
            let shared = self.table.shared_with(*listener, *is_tls, host);
            let forwarded =
                if let Listener::Own(number) = listener { Some(Listener::Tcp(*number)) } else { None };
            let tables = [Some(*listener), shared, forwarded].into_iter().flatten();
            Reverse(tables.filter_map(|table| self.table.closest_host(table, host)).map(str::len).max())
        };
        candidates.into_iter().min_by_key(closeness).unwrap_or(Listener::Public)
    }

    fn explain(
        &self,
        refused: &Refusal,
        listener: Listener,
        Sample { request, host, is_tls, port }: &Sample,
    ) -> OwnAnswer {
        if *refused == Refusal::BAD_REQUEST {
            return refusal(
                refused,
                "Servers disagree on what its path means, so it could get around an access rule.",
            );
        } else if *refused != Refusal::NO_ROUTE {
            return refusal(refused, &refused.message);
        }
        let mut tables = self.table.shared_with(listener, *is_tls, host).into_iter().chain([listener]);
        let message = if tables.any(|table| self.table.closest_host(table, host).is_some()) {
            let wider = if self.table.hides_wider_host(listener, host) {
                " Only the closest host counts, so the rules of a wildcard or a default back end are not tried."
            } else {
                ""
            };
            format!("{host} has rules, but none takes {} {}.{wider}", request.method(), request.uri().path())
        } else {
            format!("No route serves {host} over {} on port {port}.", if *is_tls { "HTTPS" } else { "HTTP" })
        };
        refusal(refused, &message)
    }
}

fn refusal(refusal: &Refusal, message: &str) -> OwnAnswer {
    OwnAnswer::new(Some(refusal.status.as_u16()), refusal.reason, message)
}
