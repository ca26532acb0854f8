//! The global allocator: jemalloc, plus a per-thread cache of one body buffer.
//!
//! Pingora allocates 64 KiB for the body of every response, however short. That is too large for jemalloc's
//! thread cache, and fetching it from the arena each time would cost a tenth of a small request's instructions.

#![expect(unsafe_code, reason = "`GlobalAlloc` is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use tikv_jemallocator::Jemalloc;

const BODY_BUFFER: Layout = Layout::new::<[u8; 64 << 10]>();

pub struct Allocator;

/// A freed block that jemalloc allocated with the layout [`BODY_BUFFER`]. This is the only pointer to it.
struct CachedBuffer(Cell<Option<NonNull<u8>>>);

thread_local! {
    static CACHED_BUFFER: CachedBuffer = const { CachedBuffer(Cell::new(None)) };
}

// SAFETY: every block comes from jemalloc, and a cached block is handed out only for the layout that it has.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout == BODY_BUFFER
            && let Ok(Some(block)) = CACHED_BUFFER.try_with(|cached| cached.0.take())
        {
            return block.as_ptr();
        }
        unsafe { Jemalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut to_free = NonNull::new(block);
        if layout == BODY_BUFFER {
            // Caches this block and frees the one that it replaces. A thread that is exiting has no cache.
            to_free = CACHED_BUFFER.try_with(|cached| cached.0.replace(to_free)).unwrap_or(to_free);
        }
        if let Some(block) = to_free {
            unsafe { Jemalloc.dealloc(block.as_ptr(), layout) }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { Jemalloc.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe { Jemalloc.realloc(block, layout, size) }
    }
}

impl Drop for CachedBuffer {
    fn drop(&mut self) {
        if let Some(block) = self.0.take() {
            // SAFETY: jemalloc allocated the block with this layout, and nothing else points to it.
            unsafe { Jemalloc.dealloc(block.as_ptr(), BODY_BUFFER) }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_freed_body_buffer_is_used_again_but_never_twice_at_once() {
        let buffer = || Vec::<u8>::with_capacity(super::BODY_BUFFER.size());
        let (older, newer) = (buffer(), buffer());
        let last_freed = newer.as_ptr();
        drop((older, newer));
        let (first, second) = (buffer(), buffer());
        assert_eq!(first.as_ptr(), last_freed);
        assert_ne!(second.as_ptr(), last_freed);
    }
}
