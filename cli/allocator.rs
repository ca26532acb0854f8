//! jemalloc, with one body buffer kept at hand for each thread.
//!
//! Pingora takes 64 KiB for the body of every response, however short. That is too large for jemalloc's own
//! cache, and fetching it from the arena each time would be a tenth of a small request's instructions.

#![expect(unsafe_code, reason = "an allocator is")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use tikv_jemallocator::Jemalloc;

const BODY_BUFFER: Layout = Layout::new::<[u8; 64 << 10]>();

pub struct Allocator;

/// A block of [`BODY_BUFFER`] from jemalloc, which nobody else has.
struct Spare(Cell<Option<NonNull<u8>>>);

thread_local! {
    static SPARE: Spare = const { Spare(Cell::new(None)) };
}

// SAFETY: every block is jemalloc's, and the spare is given out only for the layout that it was made with.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout == BODY_BUFFER
            && let Ok(Some(block)) = SPARE.try_with(|spare| spare.0.take())
        {
            return block.as_ptr();
        }
        unsafe { Jemalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut surplus = NonNull::new(block);
        if layout == BODY_BUFFER {
            surplus = SPARE.try_with(|spare| spare.0.replace(surplus)).unwrap_or(surplus);
        }
        if let Some(block) = surplus {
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

impl Drop for Spare {
    fn drop(&mut self) {
        if let Some(block) = self.0.take() {
            // SAFETY: see the type.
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
