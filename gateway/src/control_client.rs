//! One connection to the scaler: updates in, reports out.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use tidegate_proto::{Decoder, Inspection, MAX_MESSAGE_BYTES, Report, Traffic};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

use crate::control_plane::ControlPlane;
use crate::telemetry::GaugeGuard;

/// The least time between reports, so that a busy queue cannot flood the scaler.
const MIN_REPORT_INTERVAL: Duration = Duration::from_millis(2);
/// A further question is dropped, since updates must not wait for the answers.
const MAX_OPEN_QUESTIONS: usize = 16;

/// Why a connection to the scaler ended early. The gateway keeps its last table.
#[derive(Debug, thiserror::Error)]
pub enum ScalerError {
    /// The connection broke.
    #[error("lost the connection to the scaler: {0}")]
    Connection(io::Error),
    /// An update was over the limit.
    #[error("the scaler sent an update of more than {MAX_MESSAGE_BYTES} bytes")]
    TooLong,
    /// A message was not what this release expects.
    #[error("cannot understand the scaler: {0}; run the gateway and the scaler from the same release")]
    Message(serde_json::Error),
    /// The pieces of an update do not fit together.
    #[error("cannot understand the scaler: {0}; please report this")]
    MissingText(tidegate_proto::MissingText),
}

pub(crate) async fn sync(
    control_plane: &ControlPlane,
    stream: impl AsyncRead + AsyncWrite,
) -> Result<(), ScalerError> {
    let (updates, reports) = tokio::io::split(stream);
    let (applied_sender, applied) = watch::channel(0);
    let (question_sender, questions) = mpsc::channel(MAX_OPEN_QUESTIONS);
    let _connected = GaugeGuard::new(&control_plane.metrics.scaler_connected);
    // Neither direction may wait for the other, or two full buffers would stop both sides.
    tokio::select! {
        ended = apply_updates(control_plane, updates, &applied_sender, &question_sender) => ended,
        ended = send_reports(control_plane, reports, applied, questions) => ended,
    }
}

async fn apply_updates(
    control_plane: &ControlPlane,
    stream: impl AsyncRead + Unpin,
    applied: &watch::Sender<u64>,
    questions: &mpsc::Sender<Box<Inspection>>,
) -> Result<(), ScalerError> {
    let mut lines = FramedRead::new(stream, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    let mut decoder = Decoder::default();
    while let Some(line) = lines.next().await {
        let line = line.map_err(|error| match error {
            LinesCodecError::MaxLineLengthExceeded => ScalerError::TooLong,
            LinesCodecError::Io(error) => ScalerError::Connection(error),
        })?;
        let piece = serde_json::from_str(&line).map_err(ScalerError::Message)?;
        let Some(update) = decoder.push(piece).map_err(ScalerError::MissingText)? else { continue };
        if let Some(question) = update.inspection {
            questions.try_send(question).ok();
            continue;
        }
        let version = update.version;
        control_plane.apply(update);
        applied.send_replace(version);
    }
    Ok(())
}

async fn send_reports(
    control_plane: &ControlPlane,
    mut stream: impl AsyncWrite + Unpin,
    mut applied: watch::Receiver<u64>,
    mut questions: mpsc::Receiver<Box<Inspection>>,
) -> Result<(), ScalerError> {
    let (activator, routes) = (&control_plane.activator, &control_plane.metrics.routes);
    // The scaler takes each report as an answer to its updates, so none is sent before the first.
    applied.changed().await.ok();
    // Load from before this connection is discarded, or it would be counted into the first second that is reported.
    let mut load_since = activator.now().clock;
    activator.report(Some(Duration::ZERO));
    routes.take_traffic();
    loop {
        let clock = activator.now().clock;
        let regular = clock.as_secs() > load_since.as_secs();
        let report = Report {
            applied: *applied.borrow_and_update(),
            clock,
            second: regular.then(|| clock.as_secs() - 1),
            pools: activator.report(regular.then_some(load_since)),
            traffic: if regular { routes.take_traffic() } else { Traffic::default() },
            inspection: None,
        };
        if regular {
            load_since = clock;
        }
        send(&mut stream, &report).await?;

        activator.sleep_until(clock + MIN_REPORT_INTERVAL).await;
        tokio::select! {
            () = activator.sleep_until(Duration::from_secs(load_since.as_secs() + 1)) => {}
            () = activator.report_pending() => {}
            _ = applied.changed() => {}
            Some(question) = questions.recv() => {
                let inspection = Some(Box::new(control_plane.inspect(&question)));
                send(&mut stream, &Report { inspection, ..Report::default() }).await?;
            }
        }
    }
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), report: &Report) -> Result<(), ScalerError> {
    let mut line = serde_json::to_vec(report).map_err(ScalerError::Message)?;
    line.push(b'\n');
    stream.write_all(&line).await.and(stream.flush().await).map_err(ScalerError::Connection)
}
