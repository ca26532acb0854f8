//! The signal that ends a running request when its instance's time to drain is over.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use futures::task::AtomicWaker;

/// Tells a running request that its instance's time to drain is over.
#[derive(Clone, Debug, Default)]
pub struct DrainSignal(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_signalled: AtomicBool,
    waker: AtomicWaker,
}

impl DrainSignal {
    /// Ready once the request is to end.
    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Shared { is_signalled, waker } = &*self.0;
        waker.register(cx.waker());
        if is_signalled.load(Ordering::Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(crate) fn signal(&self) {
        let Shared { is_signalled, waker } = &*self.0;
        is_signalled.store(true, Ordering::Release);
        waker.wake();
    }
}
