//! Sets up the process's log, on standard error.

mod buffer;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

pub use self::buffer::{Buffered, FlushOnDrop};

/// Pingora logs an error for each client that hangs up early. The gateway logs what matters itself.
const DEFAULT_FILTER: &str = "info,pingora=off";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// Lines for people
    #[default]
    Text,
    /// One JSON object a line
    Json,
}

pub fn init(format: Format) -> FlushOnDrop {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_FILTER));
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Buffered).log_internal_errors(false);
    match format {
        Format::Text => log.with_target(false).with_ansi(stderr().is_terminal()).init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
    // The standard hook writes to standard error itself, and would stop its thread while nobody reads that.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace =
            Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
        tracing::error!(backtrace = backtrace.map(tracing::field::display), "{panic}");
    }));
    FlushOnDrop
}
