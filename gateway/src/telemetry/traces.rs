//! Traces, sent to an OpenTelemetry collector over OTLP.
//!
//! The SDK reads the standard `OTEL_*` variables. The settings take precedence over them for the endpoint alone.

use std::env;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{
    ExporterBuildError, OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, SpanExporter,
    WithExportConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracer, SdkTracerProvider, Span,
};
use pingora_http::RequestHeader;
use tidegate_proto::{PoolLabels, Tracing};

use super::record::RequestRecord;

/// The SDK's own default of 5 s would make a trace slow to appear.
const EXPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// The spans of one sampled request.
pub(crate) struct Trace {
    tracer: SdkTracer,
    started: SystemTime,
    request: Span,
    forward: Option<Span>,
}

struct Headers<'a>(&'a HeaderMap);

impl Tracer {
    /// Returns `None` if neither the settings nor the environment ask for traces.
    pub(crate) fn start(settings: Option<&Tracing>) -> Option<Self> {
        let has_endpoint = settings.is_some()
            || is_set(OTEL_EXPORTER_OTLP_ENDPOINT)
            || is_set(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT);
        if !has_endpoint
            || has_value("OTEL_SDK_DISABLED", "true")
            || has_value("OTEL_TRACES_EXPORTER", "none")
        {
            return None;
        }
        match provider(settings) {
            Ok(provider) => Some(Self { tracer: provider.tracer("tidegate"), provider }),
            Err(error) => {
                tracing::warn!(%error, "no traces are sent; check tracing-endpoint and the OTEL_* variables");
                None
            }
        }
    }

    /// Returns `None` unless the request is sampled.
    pub(crate) fn begin(&self, request: &RequestHeader) -> Option<Box<Trace>> {
        let caller =
            TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(&request.headers));
        let started = SystemTime::now();
        let builder = self.tracer.span_builder(request.method.to_string());
        let span = builder
            .with_kind(SpanKind::Server)
            .with_start_time(started)
            .start_with_context(&self.tracer, &caller);
        let is_sampled = span.span_context().is_sampled();
        is_sampled
            .then(|| Box::new(Trace { tracer: self.tracer.clone(), started, request: span, forward: None }))
    }

    /// Sends the spans that are still queued. It blocks for up to five seconds.
    pub(crate) fn shutdown(&self) {
        if let Err(error) = self.provider.shutdown() {
            tracing::warn!(%error, "the last spans were not sent");
        }
    }
}

impl Trace {
    /// Starts the `forward` span, and returns the `traceparent` that puts the app's spans under it.
    pub(crate) fn forward(&mut self, after: Duration) -> String {
        let span =
            self.forward.take().unwrap_or_else(|| self.start_child("forward", SpanKind::Client, after));
        let ids = self.forward.insert(span).span_context();
        format!("00-{}-{}-01", ids.trace_id(), ids.span_id())
    }

    pub(crate) fn end(&mut self, record: &RequestRecord, labels: &PoolLabels) {
        let RequestRecord { request, outcome, .. } = record;
        for (key, text) in [
            ("http.request.method", Some(request.method().as_str())),
            ("server.address", request.authority()),
            ("url.path", Some(record.path)),
            ("k8s.namespace.name", Some(labels.namespace.as_str())),
            ("kn.service.name", Some(labels.service.as_str())),
            ("kn.revision.name", Some(labels.revision.as_str())),
            ("tidegate.request.id", Some(record.id)),
            ("tidegate.reason", outcome.reason),
        ] {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                self.request.set_attribute(KeyValue::new(key, text.to_owned()));
            }
        }
        if let Some(status) = outcome.status {
            self.request
                .set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
            if status.as_u16() >= 500 {
                self.request.set_status(Status::error(""));
            }
        }
        if let Some(held_for) = record.held_for {
            self.start_child("hold", SpanKind::Internal, Duration::ZERO)
                .end_with_timestamp(self.started + held_for);
        }
        let ended = self.started + outcome.duration;
        if let Some(forward) = &mut self.forward {
            forward.end_with_timestamp(ended);
        }
        self.request.end_with_timestamp(ended);
    }

    fn start_child(&self, name: &'static str, kind: SpanKind, after: Duration) -> Span {
        let parent = Context::new().with_remote_span_context(self.request.span_context().clone());
        let builder = self.tracer.span_builder(name).with_kind(kind).with_start_time(self.started + after);
        builder.start_with_context(&self.tracer, &parent)
    }
}

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}

/// The exporter sends JSON unless `OTEL_EXPORTER_OTLP_PROTOCOL` asks for protobuf.
fn provider(settings: Option<&Tracing>) -> Result<SdkTracerProvider, ExporterBuildError> {
    let mut exporter = SpanExporter::builder().with_http();
    let mut provider = SdkTracerProvider::builder();
    if let Some(Tracing { endpoint, per_million }) = settings {
        exporter = exporter.with_endpoint(endpoint);
        if !is_set("OTEL_TRACES_SAMPLER") {
            let new_traces = Sampler::TraceIdRatioBased(f64::from(*per_million) / 1e6);
            provider = provider.with_sampler(Sampler::ParentBased(Box::new(new_traces)));
        }
    }
    let mut batches = BatchConfigBuilder::default();
    if !is_set("OTEL_BSP_SCHEDULE_DELAY") {
        batches = batches.with_scheduled_delay(EXPORT_INTERVAL);
    }
    let mut resource = Resource::builder();
    let is_named = is_set("OTEL_SERVICE_NAME")
        || env::var("OTEL_RESOURCE_ATTRIBUTES").is_ok_and(|attributes| attributes.contains("service.name="));
    if !is_named {
        resource = resource.with_service_name("tidegate");
    }
    let processor = BatchSpanProcessor::builder(exporter.build()?).with_batch_config(batches.build()).build();
    Ok(provider.with_span_processor(processor).with_resource(resource.build()).build())
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn has_value(variable: &str, expected: &str) -> bool {
    env::var(variable).is_ok_and(|value| value.eq_ignore_ascii_case(expected))
}
