//! A container's last exit: whether it is part of a crash loop, and how it is described in a condition.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus};
use tidegate_core::overview::pluralize;
use tidegate_core::{Fault, FaultKind};

/// How much of the end of a container's output is kept, in bytes.
pub(super) const MAX_OUTPUT_BYTES: usize = 1024;
/// The kubelet resets its back-off after a run of this length.
const BACK_OFF_RESET: SignedDuration = SignedDuration::from_mins(10);
/// The kubelet restarts a container at once after its first exit, 10 s after the second, and 20 s or more after each
/// later one.
const FIRST_EXIT_WITH_LONG_BACK_OFF: u32 = 3;

/// The end of a container's log, or why it cannot be read.
pub(in crate::workloads) type LogTail = Result<String, String>;

/// Identifies one exit of one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::workloads) struct Exit {
    pub container: String,
    /// 1 for the container's first exit.
    pub number: u32,
    /// The container has been started again since.
    pub is_restarted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Crash {
    pub exit: Exit,
    /// When the container was started again, if it runs.
    pub restarted_at: Option<Timestamp>,
    code: i32,
    is_out_of_memory: bool,
    restarts: u32,
    /// The run that ended was too short to reset the kubelet's back-off.
    was_brief: bool,
    termination_message: String,
}

impl Crash {
    pub fn from_status(container: &ContainerStatus) -> Option<Self> {
        let terminated = last_termination(container)?;
        let running = container.state.as_ref().and_then(|state| state.running.as_ref());
        // A container that the runtime could not start has the Unix epoch as its start time.
        let started = terminated.started_at.as_ref().filter(|time| time.0 > Timestamp::UNIX_EPOCH);
        let run_time =
            started.zip(terminated.finished_at.as_ref()).map(|(from, to)| to.0.duration_since(from.0));
        Some(Self {
            exit: Exit {
                container: container.name.clone(),
                number: exits(container),
                is_restarted: running.is_some(),
            },
            restarted_at: running.and_then(|running| running.started_at.as_ref()).map(|time| time.0),
            code: terminated.exit_code,
            is_out_of_memory: terminated.reason.as_deref() == Some("OOMKilled"),
            restarts: u32::try_from(container.restart_count).unwrap_or(0),
            was_brief: run_time.is_none_or(|time| time < BACK_OFF_RESET),
            termination_message: output_tail(terminated.message.as_deref().unwrap_or_default()).to_owned(),
        })
    }

    /// Whether the container ended soon after it had been restarted.
    pub fn is_repeat(&self) -> bool {
        self.exit.number >= 2 && self.was_brief
    }

    /// Whether only its log can say why it ended.
    pub fn needs_log(&self) -> bool {
        self.termination_message.is_empty()
    }

    /// The fault of a pod that has never been ready.
    pub fn failed_start(&self, output: &LogTail) -> Fault {
        let code = self.code;
        let cause = match output.as_deref() {
            Ok(output) if self.is_out_of_memory => format!("OOMKilled; raise its memory limit. {output}"),
            Err(_) if self.is_out_of_memory => "OOMKilled; raise its memory limit.".to_owned(),
            Ok("") => format!("exit code {code}, and no output"),
            Ok(output) => output.to_owned(),
            Err(why) => format!("exit code {code}. Its log cannot be read: {why}"),
        };
        self.fault(FaultKind::Container, &cause)
    }

    /// The fault of a pod that has been ready.
    ///
    /// The length of the back-off is inferred from the count of exits, because the kubelet may report
    /// `CrashLoopBackOff` only when much of it has passed.
    pub fn crash_loop(&self, output: &LogTail) -> Fault {
        let Self { code, restarts, exit, .. } = self;
        let restarts = pluralize(*restarts, "restart");
        let memory = if self.is_out_of_memory { " (OOMKilled; raise its memory limit)" } else { "" };
        let output = match output.as_deref() {
            Ok("") => "It wrote no output.".to_owned(),
            Ok(output) => format!("Its last output:\n{output}"),
            Err(why) => format!("Its log cannot be read: {why}"),
        };
        let cause =
            format!("{:?} exited with code {code}{memory}, and has had {restarts}. {output}", exit.container);
        let waits_long = !exit.is_restarted && self.was_brief && exit.number >= FIRST_EXIT_WITH_LONG_BACK_OFF;
        self.fault(if waits_long { FaultKind::BackOff } else { FaultKind::Container }, &cause)
    }

    /// The container's last output: its termination message, or else its log. Returns `None` if the log is needed and
    /// has not been read yet.
    pub fn output(&self, log: Option<&LogTail>) -> Option<LogTail> {
        if self.needs_log() { log.cloned() } else { Some(Ok(self.termination_message.clone())) }
    }

    fn fault(&self, kind: FaultKind, cause: &str) -> Fault {
        let message = format!("Container failed with: {cause}");
        Fault { kind, reason: format!("ExitCode{}", self.code), message }
    }
}

/// How many times the container has exited.
pub(super) fn exits(container: &ContainerStatus) -> u32 {
    let running = container.state.as_ref().is_some_and(|state| state.running.is_some());
    u32::try_from(container.restart_count).unwrap_or(0)
        + u32::from(!running && last_termination(container).is_some())
}

/// The last [`MAX_OUTPUT_BYTES`] bytes of `output`.
pub(super) fn output_tail(output: &str) -> &str {
    let output = output.trim();
    &output[output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES))..]
}

fn last_termination(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    [&container.state, &container.last_state]
        .into_iter()
        .flatten()
        .find_map(|state| state.terminated.as_ref())
}
