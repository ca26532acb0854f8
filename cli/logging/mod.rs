//! Sets up the process's log, on standard error.

mod buffer;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use prometheus::register_int_counter;
use tracing::field::{Field, Visit};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::{MakeExt, VisitOutput};
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer, debug_fn};

use self::buffer::LogBuffer;

/// Pingora logs an error for each client that hangs up early. The gateway logs what matters itself.
const DEFAULT_FILTER: &str = "info,pingora=off";
/// How long the exiting process waits for its last lines to be read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// Lines for people
    #[default]
    Text,
    /// One JSON object a line
    Json,
}

/// Keep this until the process exits. Dropping it flushes the log.
#[must_use]
pub struct Log {
    buffer: LogBuffer,
}

impl Log {
    /// Prints a plain line to standard error, after the log lines that came before it.
    pub fn print_line(&self, line: &str) {
        self.buffer.push(format!("{line}\n").as_bytes());
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.buffer.wait_until_written(FLUSH_TIMEOUT);
    }
}

pub fn init(format: Format) -> Log {
    let dropped_total = register_int_counter!(
        "tidegate_dropped_log_lines_total",
        "Log lines that were dropped because standard error was not read."
    );
    let buffer = LogBuffer::new(dropped_total.expect("the name is valid, and is registered once"));

    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_FILTER));
    let writer = buffer.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(move || writer.clone())
        .log_internal_errors(false);
    match format {
        Format::Text if stderr().is_terminal() => subscriber.with_target(false).with_ansi(true).init(),
        Format::Text => subscriber
            .with_target(false)
            .with_ansi(false)
            .fmt_fields(debug_fn(plain_field).delimited(" "))
            .init(),
        Format::Json => subscriber.json().flatten_event(true).init(),
    }
    // The standard hook writes directly to standard error, and would block the thread if nobody reads that.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Backtrace::capture();
        let is_captured = backtrace.status() == BacktraceStatus::Captured;
        tracing::error!(backtrace = is_captured.then_some(tracing::field::display(backtrace)), "{panic}");
    }));
    Log { buffer }
}

/// The default formatter styles each field's name even without colours, which slows the access log down.
/// It still gets the message, in which it escapes control codes, and the `log.` fields, which it leaves out.
fn plain_field(writer: &mut Writer, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let name = field.name();
    if name != "message" && !name.starts_with("log.") {
        return write!(writer, "{name}={value:?}");
    }
    let mut default = DefaultVisitor::new(writer.by_ref(), true);
    default.record_debug(field, value);
    default.finish()
}
