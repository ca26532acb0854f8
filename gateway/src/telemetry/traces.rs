//! Traces, sent to an OpenTelemetry collector as OTLP in JSON.
//!
//! A request's spans are all made when it ends, from times that it keeps anyway, so no SDK is needed.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::CONTENT_TYPE;
use pingora_http::RequestHeader;
use reqwest::Client;
use serde_json::{Value, json};
use tidegate_plugin::authority;
use tidegate_proto::{PoolLabels, Tracing};
use tokio::sync::mpsc;

/// Spans beyond this many are dropped, so that a collector which is away costs no more.
const BACKLOG: usize = 4096;
const BATCH: usize = 512;
const PAUSE: Duration = Duration::from_millis(200);
const SENDING_TAKES: Duration = Duration::from_secs(5);
/// OTLP's numbers for the kinds of span.
const INTERNAL: u8 = 1;
const SERVER: u8 = 2;
const CLIENT: u8 = 3;

pub(crate) struct Exporter {
    per_million: u32,
    spans: mpsc::Sender<Value>,
}

/// A request that is being traced.
pub(crate) struct Trace {
    exporter: Arc<Exporter>,
    id: u128,
    parent: Option<u64>,
    /// The first of the ids of its three spans.
    span: u64,
    began: Duration,
}

/// What became of a request. Times count from its arrival.
pub(crate) struct SpanData<'a> {
    pub(crate) request: &'a RequestHeader,
    pub(crate) id: &'a str,
    pub(crate) labels: &'a PoolLabels,
    pub(crate) status: Option<u16>,
    pub(crate) reason: Option<&'a str>,
    pub(crate) held: Option<Duration>,
    pub(crate) forwarded: Option<Duration>,
    pub(crate) took: Duration,
}

impl Exporter {
    /// It sends until the last handle on it is dropped.
    pub(crate) fn start(Tracing { endpoint, per_million }: Tracing) -> Option<Arc<Self>> {
        let builder = || Client::builder().no_proxy().timeout(SENDING_TAKES);
        // A system without authorities can still send over plain HTTP.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build()).ok()?;
        let (spans, waiting) = mpsc::channel(BACKLOG);
        tokio::spawn(send(client, endpoint, waiting));
        Some(Arc::new(Self { per_million, spans }))
    }

    pub(crate) fn begin(self: &Arc<Self>, request: &RequestHeader) -> Option<Trace> {
        let (id, parent) = match request.headers.get("traceparent").and_then(|it| caller(it.to_str().ok()?)) {
            Some((id, parent, is_sampled)) => is_sampled.then_some((id, Some(parent)))?,
            None => (rand::random_range(0..1_000_000) < self.per_million).then(|| (rand::random(), None))?,
        };
        let began = SystemTime::UNIX_EPOCH.elapsed().ok()?;
        Some(Trace { exporter: self.clone(), id, parent, span: rand::random_range(1..u64::MAX - 2), began })
    }
}

impl Trace {
    pub(crate) fn parent_for_app(&self) -> String {
        format!("00-{:032x}-{:016x}-01", self.id, self.span + 2)
    }

    pub(crate) fn end(&self, story: &SpanData) {
        let SpanData { request, labels, status, took, .. } = *story;
        let texts = [
            ("http.request.method", Some(request.method.as_str())),
            ("server.address", authority(request)),
            ("url.path", Some(request.uri.path())),
            ("k8s.namespace.name", Some(labels.namespace.as_str())),
            ("kn.service.name", Some(labels.service.as_str())),
            ("kn.revision.name", Some(labels.revision.as_str())),
            ("tidegate.request.id", Some(story.id)),
            ("tidegate.reason", story.reason),
        ];
        let texts = texts
            .into_iter()
            .filter_map(|(key, text)| Some(attribute(key, text.filter(|it| !it.is_empty())?)));
        let code =
            status.map(|code| json!({"key": "http.response.status_code", "value": {"intValue": code}}));

        let mut whole = self.span(0, request.method.as_str(), SERVER, Duration::ZERO..took);
        whole["attributes"] = texts.chain(code).collect();
        whole["status"] = json!({"code": if status >= Some(500) { 2 } else { 0 }});
        let hold = story.held.map(|held| self.span(1, "hold", INTERNAL, Duration::ZERO..held));
        let forward = story.forwarded.map(|from| self.span(2, "forward", CLIENT, from..took));
        for span in [Some(whole), hold, forward].into_iter().flatten() {
            self.exporter.spans.try_send(span).ok();
        }
    }

    fn span(&self, number: u64, name: &str, kind: u8, time: std::ops::Range<Duration>) -> Value {
        let parent = if number == 0 { self.parent } else { Some(self.span) };
        let [start, end] = [time.start, time.end].map(|at| (self.began + at).as_nanos().to_string());
        json!({
            "traceId": format!("{:032x}", self.id),
            "spanId": format!("{:016x}", self.span + number),
            "parentSpanId": parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
            "name": name,
            "kind": kind,
            "startTimeUnixNano": start,
            "endTimeUnixNano": end,
        })
    }
}

/// The trace, the span and the choice to sample that a W3C `traceparent` gives.
fn caller(header: &str) -> Option<(u128, u64, bool)> {
    let ["00", trace, span, flags] = header.split('-').collect::<Vec<_>>()[..] else { return None };
    let trace = u128::from_str_radix(trace, 16).ok().filter(|&id| id != 0 && trace.len() == 32)?;
    let span = u64::from_str_radix(span, 16).ok().filter(|&id| id != 0 && span.len() == 16)?;
    Some((trace, span, u8::from_str_radix(flags, 16).ok()? & 1 == 1))
}

fn attribute(key: &str, text: &str) -> Value {
    json!({"key": key, "value": {"stringValue": text}})
}

async fn send(client: Client, endpoint: String, mut waiting: mpsc::Receiver<Value>) {
    let (mut spans, mut is_failing) = (Vec::new(), false);
    while waiting.recv_many(&mut spans, BATCH).await > 0 {
        let is_behind = spans.len() == BATCH;
        let body = json!({"resourceSpans": [{
            "resource": {"attributes": [attribute("service.name", "tidegate")]},
            "scopeSpans": [{"scope": {"name": "tidegate"}, "spans": std::mem::take(&mut spans)}],
        }]});
        let request = client.post(&endpoint).header(CONTENT_TYPE, "application/json").body(body.to_string());
        let error = request.send().await.and_then(reqwest::Response::error_for_status).err();
        if let Some(error) = error.as_ref().filter(|_| !is_failing) {
            tracing::warn!(%error, "traces are being dropped; check tracing-endpoint in the settings");
        }
        is_failing = error.is_some();
        if !is_behind {
            tokio::time::sleep(PAUSE).await;
        }
    }
}
