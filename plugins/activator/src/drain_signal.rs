//! What a gate can ask of a running request: to end because its instance drains, or to describe itself.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use tidegate_proto::Caller;

/// Tells a running request that its instance's time to drain is over.
#[derive(Clone, Debug, Default)]
pub struct DrainSignal(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_signalled: AtomicBool,
    wants_caller: AtomicBool,
    caller: OnceLock<Box<Caller>>,
    waker: AtomicWaker,
}

impl DrainSignal {
    /// Ready once the request is to end.
    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.waker.register(cx.waker());
        if self.0.is_signalled.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(crate) fn signal(&self) {
        self.0.is_signalled.store(true, Ordering::Release);
        self.0.waker.wake();
    }

    /// The request's description. Describing every request would be costly, so the first call only wakes the
    /// request to ask for it.
    pub(crate) fn caller(&self) -> Option<&Caller> {
        if !self.0.wants_caller.swap(true, Ordering::AcqRel) {
            self.0.waker.wake();
        }
        self.0.caller.get().map(Box::as_ref)
    }

    pub(crate) fn describe_if_asked(&self, describe: &dyn Fn() -> Caller) {
        if self.0.wants_caller.load(Ordering::Acquire) {
            self.0.caller.get_or_init(|| Box::new(describe()));
        }
    }
}
