//! The limits on one Revision's requests and instances. Its spec and annotations override the settings.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::value::AnnotationReader;
use crate::{Revision, Settings, keys, value};

/// The counts and deadlines that bound a Revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most requests that one instance serves at once; `None` is unlimited.
    pub container_concurrency: Option<u32>,
    /// How long a whole response may take.
    pub timeout: Duration,
    /// How long the first byte of a response may take.
    pub response_start: Option<Duration>,
    /// How long a response may go without sending data.
    pub idle: Option<Duration>,
    /// The most requests that may wait for an instance.
    pub max_held: u32,
    /// How long a request may wait for an instance.
    pub hold_timeout: Duration,
    /// How long a draining instance may take to finish its requests.
    pub drain_timeout: Duration,
    /// How long an instance may take to start.
    pub progress_deadline: Duration,
}

impl Limits {
    /// Reads a Revision. A value that validation would refuse counts as absent.
    pub fn resolve(revision: &Revision, settings: &Settings) -> Self {
        let spec = &revision.spec;
        let empty = BTreeMap::new();
        let reader = AnnotationReader(revision.metadata.annotations.as_ref().unwrap_or(&empty));
        let seconds = |field| positive(field).map(|seconds| Duration::from_secs(seconds.into()));
        let timeout = seconds(spec.timeout_seconds).unwrap_or(settings.defaults.timeout);
        Self {
            container_concurrency: positive(spec.container_concurrency),
            timeout,
            response_start: seconds(spec.response_start_timeout_seconds),
            idle: seconds(spec.idle_timeout_seconds),
            max_held: reader
                .read(keys::MAX_HELD, |text| value::count_at_least(text, 1))
                .unwrap_or(settings.holding.max_held),
            hold_timeout: reader.read(keys::HOLD_TIMEOUT, value::positive_duration).unwrap_or(timeout),
            drain_timeout: reader.read(keys::DRAIN_TIMEOUT, value::any_duration).unwrap_or(timeout),
            progress_deadline: (reader.read(keys::PROGRESS_DEADLINE, value::deadline))
                .unwrap_or(settings.deployment.progress_deadline),
        }
    }
}

/// Whether the object carries `serving.knative.dev/stopped: "true"`.
pub fn is_stopped(meta: &ObjectMeta) -> bool {
    keys::annotation(meta, keys::STOPPED).is_some_and(|text| value::boolean(text) == Ok(true))
}

fn positive(field: Option<i64>) -> Option<u32> {
    field.filter(|&number| number > 0).map(|number| u32::try_from(number).unwrap_or(u32::MAX))
}
