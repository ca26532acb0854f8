//! The `mirror` plugin, which sends copies of requests to another Service. A copy that would have to wait, wake its
//! Service or use much memory is not sent.

mod config;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::{EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{Method, Version};
use tidegate_plugin::config::BackendRef;
use tidegate_plugin::{
    Backend, BodyFilter, BuildContext, ConfigError, HeadUse, Origin, Phase, Plugin, PluginType, Refusal,
    RequestHeader, RequestState, Subrequest, authority,
};
use tidegate_traffic_split::Split;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use config::{Config, Fraction};

const MAX_BODY_BYTES: usize = 256 << 10;
/// How many copies may be in the course of being recorded or sent, over all rules.
const MAX_COPIES: usize = 256;
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// The plugin type `mirror`.
#[derive(Debug)]
#[non_exhaustive]
pub struct MirrorType {
    copies: Arc<Semaphore>,
    next_id: AtomicU64,
}

struct Mirror {
    /// Tells the mirrors of one rule apart in a request's state.
    id: u64,
    backend: Arc<dyn Backend>,
    /// Its first weight is that of the requests that are copied.
    sampler: Option<Split>,
    copies: Arc<Semaphore>,
}

/// For each mirror that has seen the request, whether it still owes a copy.
///
/// A retried request passes each mirror again. This keeps it from being sampled again or copied twice.
#[derive(Clone, Default)]
struct OwedCopies(BTreeMap<u64, Arc<AtomicBool>>);

/// Records a body as it passes. It is `None` once the copy has been sent or given up.
struct Recorder(Option<MirroredRequest>);

struct MirroredRequest {
    backend: Arc<dyn Backend>,
    head: RequestHeader,
    body: BytesMut,
    origin: Origin,
    is_owed: Arc<AtomicBool>,
    permit: OwnedSemaphorePermit,
}

impl Default for MirrorType {
    fn default() -> Self {
        Self { copies: Arc::new(Semaphore::new(MAX_COPIES)), next_id: AtomicU64::new(0) }
    }
}

impl PluginType for MirrorType {
    const NAME: &str = "mirror";
    const PHASE: Phase = Phase::Transform;
    type Config = Config;

    fn validate(&self, config: &Config) -> Result<(), ConfigError> {
        config.share()?;
        config.backend_ref.validate("backendRef")
    }

    fn backends(&self, config: &Config) -> Vec<BackendRef> {
        vec![config.backend_ref.clone()]
    }

    fn build(&self, config: Config, context: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        let Fraction { numerator, denominator } = config.share()?;
        Ok(Box::new(Mirror {
            id: self.next_id.fetch_add(1, Ordering::Relaxed),
            backend: context.backend(&config.backend_ref)?,
            sampler: Split::new(&[numerator, denominator - numerator]),
            copies: self.copies.clone(),
        }))
    }
}

impl Plugin for Mirror {
    fn request_body(
        &self,
        request: &mut RequestHeader,
        state: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        let is_owed =
            state.extensions.get_or_insert_default::<OwedCopies>().0.entry(self.id).or_insert_with(|| {
                let is_sampled = self.sampler.as_ref().is_some_and(|sampler| sampler.next() == 0);
                Arc::new(AtomicBool::new(is_sampled))
            });
        let is_upgrade = request.headers.contains_key(UPGRADE) || request.method == Method::CONNECT;
        if is_upgrade || !is_owed.load(Ordering::Relaxed) {
            return None;
        }
        Some(Box::new(Recorder(Some(MirroredRequest {
            permit: self.copies.clone().try_acquire_owned().ok()?,
            backend: self.backend.clone(),
            head: copy_head(request)?,
            body: BytesMut::new(),
            origin: state.context.origin,
            is_owed: is_owed.clone(),
        }))))
    }

    fn head_use(&self) -> HeadUse {
        HeadUse::read_only().with_request_edits(None)
    }
}

impl BodyFilter for Recorder {
    fn filter(&mut self, chunk: Bytes, is_last: bool) -> Result<Bytes, Refusal> {
        if let Some(mut copy) = self.0.take()
            && copy.body.len() + chunk.len() <= MAX_BODY_BYTES
        {
            copy.body.extend_from_slice(&chunk);
            if is_last {
                copy.send();
            } else {
                self.0 = Some(copy);
            }
        }
        Ok(chunk)
    }

    fn changes_length(&self) -> bool {
        false
    }
}

impl MirroredRequest {
    fn send(self) {
        if !self.is_owed.swap(false, Ordering::Relaxed) {
            return;
        }
        let mut request = Subrequest::new(self.head, self.body.freeze(), self.origin);
        request.may_wake = false;
        request.max_response_bytes = None;
        let (response, permit) = (self.backend.send(request), self.permit);
        tokio::spawn(async move {
            tokio::time::timeout(SEND_TIMEOUT, response).await.ok();
            drop(permit);
        });
    }
}

/// The head as an HTTP/1.1 request whose body is sent whole.
fn copy_head(original: &RequestHeader) -> Option<RequestHeader> {
    let mut head = original.clone();
    if !head.headers.contains_key(HOST) {
        head.insert_header(HOST, authority(original).unwrap_or_default()).ok()?;
    }
    head.set_version(Version::HTTP_11);
    head.remove_header(&TRANSFER_ENCODING);
    head.remove_header(&EXPECT);
    Some(head)
}
