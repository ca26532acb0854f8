//! A bounded buffer in front of standard error, written out by a thread of its own.
//!
//! A write to standard error blocks once its pipe is full. If worker threads logged directly, a log collector
//! that pauses would stall every request. Here a full buffer drops lines instead, and counts them.
//!
//! `tracing-appender` does not fit. It bounds its buffer in lines, whose length clients control. And it prints to
//! standard output when it cannot flush, which blocks if that is the same pipe.

use std::io::{self, Write, stderr};
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;

const MAX_BUFFERED_BYTES: usize = 4 << 20;
/// The pause after each write. Waking the thread for every line of an access log would cost more than the request.
const BATCH_INTERVAL: Duration = Duration::from_millis(5);

/// A handle to the buffer. Each write is taken as one line, which is kept or dropped as a whole.
#[derive(Clone)]
pub struct LogBuffer(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    line_added: Condvar,
    batch_written: Condvar,
    /// The thread starts with the first line, so that a process which logs nothing does not pay for it.
    writer_started: Once,
    dropped_total: IntCounter,
}

#[derive(Default)]
struct State {
    unwritten: Vec<u8>,
    is_writing: bool,
    /// Dropped lines that the log has not warned of yet.
    unreported_drops: u64,
}

impl LogBuffer {
    pub(super) fn new(dropped_total: IntCounter) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::default(),
            line_added: Condvar::new(),
            batch_written: Condvar::new(),
            writer_started: Once::new(),
            dropped_total,
        }))
    }

    /// Never blocks on standard error.
    pub fn push(&self, line: &[u8]) {
        let shared = &self.0;
        shared.writer_started.call_once(|| self.spawn_writer());
        let mut state = shared.state.lock();
        if state.unwritten.len() < MAX_BUFFERED_BYTES {
            state.unwritten.extend_from_slice(line);
            shared.line_added.notify_one();
        } else {
            state.unreported_drops += 1;
            shared.dropped_total.inc();
        }
    }

    /// Blocks until every line has been written, or `timeout` has passed.
    pub(super) fn wait_until_written(&self, timeout: Duration) {
        let is_busy = |state: &mut State| state.is_writing || !state.unwritten.is_empty();
        self.0.batch_written.wait_while_for(&mut self.0.state.lock(), is_busy, timeout);
    }

    fn spawn_writer(&self) {
        let shared = self.0.clone();
        // Without the thread the log is lost, but requests are still served.
        let _ = std::thread::Builder::new().name("log".into()).spawn(move || shared.write_batches());
    }
}

impl Write for LogBuffer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Shared {
    fn write_batches(&self) {
        loop {
            let mut state = self.state.lock();
            state.is_writing = false;
            self.batch_written.notify_all();
            self.line_added.wait_while(&mut state, |state| state.unwritten.is_empty());
            state.is_writing = true;
            let batch = std::mem::take(&mut state.unwritten);
            let dropped = std::mem::take(&mut state.unreported_drops);
            // The warning below goes through this same buffer, so the lock must be released first.
            drop(state);

            if dropped > 0 {
                tracing::warn!(
                    lines = dropped,
                    "log lines were dropped, because standard error was not read in time"
                );
            }
            // If standard error is closed, there is nowhere left to report that.
            let _ = stderr().write_all(&batch);
            std::thread::sleep(BATCH_INTERVAL);
        }
    }
}
