//! The task that runs one instance: it starts the program, probes it, restarts it after a crash, and stops it.

pub(crate) mod env;
mod health;
mod launch;
mod port;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_core::overview::pluralize;
use tidegate_core::{Fault, FaultKind, Phase};
use tidegate_pager::ProcessCgroup;
use tidegate_scaler::Backoff;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::health::{Health, ProbeEvent};
use self::launch::config_fault;
pub(crate) use self::launch::{Environment, Template};
use self::port::Port;
use crate::keeper::{Exit, Launch, Process};
use crate::output;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// The longest time from SIGTERM to SIGKILL. It can be short, because requests are drained before SIGTERM.
const MAX_GRACE_PERIOD: Duration = Duration::from_secs(10);
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
/// A program that cannot even start is not tried again as quickly as one that crashed.
const MIN_BACK_OFF_AFTER_FAILED_START: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// Requests are held through a restart back-off up to this long, and are refused during a longer one.
const MAX_HELD_BACK_OFF: Duration = Duration::from_secs(10);
/// A run of this length resets the restart back-off.
const BACK_OFF_RESET: Duration = Duration::from_secs(30);

/// What an instance tells its supervisor.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Status {
    pub address: Option<SocketAddr>,
    pub phase: Phase,
    pub fault: Option<Fault>,
}

/// One instance, from its first start until it is told to stop.
pub(crate) struct InstanceTask<R> {
    name: String,
    template: Arc<Template>,
    environment: watch::Receiver<Environment>,
    stop: CancellationToken,
    cgroup: Option<Arc<ProcessCgroup>>,
    status: Mutex<Status>,
    report: R,
}

/// How one run of the program came to an end.
enum RunOutcome {
    Stopped,
    /// The program ended after it had been ready. The first such crash is only a restart; the fault is reported if
    /// another follows.
    Crashed(Fault),
    /// The program could not be started, or ended before it was ready.
    Failed(Fault),
}

impl<R: Fn(Status)> InstanceTask<R> {
    pub fn new(
        name: String,
        template: Arc<Template>,
        environment: watch::Receiver<Environment>,
        stop: CancellationToken,
        cgroup: Option<Arc<ProcessCgroup>>,
        report: R,
    ) -> Self {
        let status = Mutex::new(Status { address: None, phase: Phase::Starting, fault: None });
        Self { name, template, environment, stop, cgroup, status, report }
    }

    /// Runs the program, and restarts it whenever it ends. Returns once the instance is stopped and all its processes
    /// are gone.
    pub async fn run(mut self) {
        let mut back_off = Backoff::new(FIRST_BACK_OFF, MAX_BACK_OFF);
        let mut restarts = 0;
        while !self.stop.is_cancelled() {
            self.environment.mark_unchanged();
            let began = Instant::now();
            let outcome = self.run_once(restarts).await.unwrap_or_else(RunOutcome::Failed);
            if began.elapsed() >= BACK_OFF_RESET {
                back_off = Backoff::new(FIRST_BACK_OFF, MAX_BACK_OFF);
            }
            match outcome {
                RunOutcome::Stopped => return,
                RunOutcome::Crashed(_) if back_off.current() == FIRST_BACK_OFF => {}
                RunOutcome::Crashed(fault) => self.report_fault(fault, back_off.current()),
                RunOutcome::Failed(fault) => {
                    warn!("{} cannot start: {}", self.name, output::headline(&fault.message));
                    if back_off.current() < MIN_BACK_OFF_AFTER_FAILED_START {
                        back_off = Backoff::new(MIN_BACK_OFF_AFTER_FAILED_START, MAX_BACK_OFF);
                    }
                    self.report_fault(fault, back_off.current());
                }
            }
            tokio::select! {
                () = back_off.wait() => {}
                Ok(()) = self.environment.changed() => {}
                () = self.stop.cancelled() => {}
            }
            restarts += 1;
        }
    }

    /// Reports why the program is down, where `back_off` is the wait before its next restart.
    fn report_fault(&self, mut fault: Fault, back_off: Duration) {
        self.update(|status| {
            if status.phase == Phase::Unready && back_off > MAX_HELD_BACK_OFF {
                fault.kind = FaultKind::BackOff;
            }
            status.fault = Some(fault);
        });
    }

    /// Runs the program once, until it ends, fails a probe or is stopped.
    async fn run_once(&self, restarts: u64) -> Result<RunOutcome, Fault> {
        let port = Port::pick().map_err(spawn_fault)?;
        let launch = self.template.launch(&self.name, port.number(), &self.environment.borrow())?;
        let health = Health::new(&self.template.container, &launch, port.number())
            .map_err(|why| config_fault(format!("a probe cannot be used: {why}")))?;
        let (mut process, output) =
            Process::start(&launch, self.cgroup.as_deref()).await.map_err(spawn_fault)?;
        let name = self.name.clone();
        let output = tokio::spawn(output::relay(output, move |line| info!(target: "app", "[{name}] {line}")));
        let address = SocketAddr::new(LOOPBACK, port.number());
        self.update(|status| {
            status.address = Some(address);
            // The back-off is over, so requests are held for this run instead of being refused.
            if let Some(fault) = status.fault.as_mut().filter(|fault| fault.kind == FaultKind::BackOff) {
                fault.kind = FaultKind::Container;
            }
        });

        let began = Instant::now();
        let was_ready = AtomicBool::new(false);
        let on_event = |event| {
            if matches!(event, ProbeEvent::Ready) {
                was_ready.store(true, Ordering::Relaxed);
            }
            self.on_probe_event(event, address, began);
        };
        let unhealthy = tokio::select! {
            _ = process.ended() => None,
            why = health.watch(on_event) => Some(why),
            () = self.stop.cancelled() => {
                self.terminate(&mut process).await;
                info!("{} stopped", self.name);
                return Ok(RunOutcome::Stopped);
            }
        };
        self.mark_unready();
        if unhealthy.is_some() {
            self.terminate(&mut process).await;
        }
        let exit = process.ended().await;
        let what = unhealthy.unwrap_or_else(|| exit.to_string());
        let output_tail =
            timeout(Duration::from_secs(1), output).await.ok().and_then(Result::ok).unwrap_or_default();
        let history = match self.status.lock().phase {
            Phase::Starting => String::new(),
            _ => format!(", and has had {}", pluralize(restarts, "restart")),
        };
        if was_ready.into_inner() {
            warn!("{} {what}; restarting it", self.name);
            return Ok(RunOutcome::Crashed(exit_fault(
                &launch,
                &exit,
                &format!("{what}{history}"),
                &output_tail,
            )));
        }
        Err(exit_fault(&launch, &exit, &format!("{what} before it was ready{history}"), &output_tail))
    }

    fn on_probe_event(&self, event: ProbeEvent, address: SocketAddr, began: Instant) {
        match event {
            ProbeEvent::Ready => {
                let first = self.status.lock().phase == Phase::Starting;
                self.update(|status| {
                    status.phase = Phase::Ready;
                    status.fault = None;
                });
                if first {
                    info!("{} is ready on {address} after {} ms", self.name, began.elapsed().as_millis());
                } else {
                    info!("{} is ready again on {address}", self.name);
                }
            }
            ProbeEvent::Unready(why) => {
                self.update(|status| status.phase = Phase::Unready);
                warn!("{} fails its readiness probe, so it gets no requests: {why}", self.name);
            }
            ProbeEvent::Slow(why) => info!(
                "{} is not ready yet: {why}. It must listen on $PORT, which is {}",
                self.name,
                address.port()
            ),
        }
    }

    /// Takes the instance out of service.
    fn mark_unready(&self) {
        self.update(|status| {
            status.address = None;
            if status.phase == Phase::Ready {
                status.phase = Phase::Unready;
            }
        });
    }

    async fn terminate(&self, process: &mut Process) {
        let grace = MAX_GRACE_PERIOD.min(self.template.timeout);
        if !process.stop(grace).await {
            warn!("{} was killed, because it was still running {grace:?} after SIGTERM", self.name);
        }
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        let mut status = self.status.lock();
        change(&mut status);
        (self.report)(status.clone());
    }
}

fn exit_fault(launch: &Launch, exit: &Exit, what: &str, output_tail: &str) -> Fault {
    let program = &launch.program;
    let (reason, message) = match exit {
        Exit::NotFound => (
            "ContainerMissing".to_owned(),
            format!("the program {program:?} was not found: install it, or give its path in `command`"),
        ),
        _ => {
            let output_tail = if output_tail.is_empty() {
                String::new()
            } else {
                format!(".\nIts last output:\n{output_tail}")
            };
            let message = format!("Container failed with: {program:?} {what}{output_tail}");
            (format!("ExitCode{}", exit.code()), message)
        }
    };
    Fault { kind: FaultKind::Container, reason, message }
}

fn spawn_fault(error: std::io::Error) -> Fault {
    Fault {
        kind: FaultKind::Resources,
        reason: "FailedCreate".into(),
        message: format!("cannot start a process: {error}"),
    }
}
