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
use tidegate_core::{Fault, FaultKind, Phase};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::health::{Finding, Health};
use self::launch::unconfigured;
pub(crate) use self::launch::{Surroundings, Template};
use self::port::Port;
use crate::keeper::{Exit, Launch, Process};
use crate::output;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// The longest time from SIGTERM to SIGKILL. It can be short, because requests are drained before SIGTERM.
const GRACE: Duration = Duration::from_secs(10);
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);
/// Requests are held through a restart back-off up to this long, and are refused during a longer one.
const MAX_HELD_BACK_OFF: Duration = Duration::from_secs(10);
/// A run of this length resets the restart back-off.
const STEADY: Duration = Duration::from_secs(30);

/// What an instance tells its supervisor.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Status {
    pub address: Option<SocketAddr>,
    pub phase: Phase,
    pub fault: Option<Fault>,
}

/// One instance, from its first start until it is told to stop.
pub(crate) struct Life<R> {
    name: String,
    template: Arc<Template>,
    surroundings: watch::Receiver<Surroundings>,
    stop: CancellationToken,
    status: Mutex<Status>,
    report: R,
}

/// How one run of the program came to an end.
enum Ending {
    Stopped,
    /// The program ended after it had been ready. The first such crash is only a restart; the fault is reported if
    /// another follows.
    Crashed(Fault),
    /// The program could not be started, or ended before it was ready.
    Failed(Fault),
}

impl<R: Fn(Status)> Life<R> {
    pub fn new(
        name: String,
        template: Arc<Template>,
        surroundings: watch::Receiver<Surroundings>,
        stop: CancellationToken,
        report: R,
    ) -> Self {
        let status = Mutex::new(Status { address: None, phase: Phase::Starting, fault: None });
        Self { name, template, surroundings, stop, status, report }
    }

    /// Runs the program, and restarts it whenever it ends. Returns once the instance is stopped and all its processes
    /// are gone.
    pub async fn live(mut self) {
        let mut back_off = FIRST_BACK_OFF;
        let mut restarts = 0;
        while !self.stop.is_cancelled() {
            self.surroundings.mark_unchanged();
            let began = Instant::now();
            let ending = self.run(restarts).await.unwrap_or_else(Ending::Failed);
            if began.elapsed() >= STEADY {
                back_off = FIRST_BACK_OFF;
            }
            match ending {
                Ending::Stopped => return,
                Ending::Crashed(_) if back_off == FIRST_BACK_OFF => {}
                Ending::Crashed(fault) => self.report_fault(fault, back_off),
                Ending::Failed(fault) => {
                    warn!("{} cannot start: {}", self.name, output::headline(&fault.message));
                    back_off = back_off.max(Duration::from_secs(1));
                    self.report_fault(fault, back_off);
                }
            }
            tokio::select! {
                () = sleep(back_off) => back_off = (back_off * 2).min(LONGEST_BACK_OFF),
                Ok(()) = self.surroundings.changed() => {}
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
    async fn run(&self, restarts: u64) -> Result<Ending, Fault> {
        let port = Port::pick().map_err(no_resources)?;
        let launch = self.template.launch(&self.name, port.number(), &self.surroundings.borrow())?;
        let health = Health::new(&self.template.container, &launch, port.number())
            .map_err(|why| unconfigured(format!("a probe cannot be used: {why}")))?;
        let (mut process, output) = Process::start(&launch).await.map_err(no_resources)?;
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
        let found = |finding| {
            if matches!(finding, Finding::Ready) {
                was_ready.store(true, Ordering::Relaxed);
            }
            self.note(finding, address, began);
        };
        let unhealthy = tokio::select! {
            _ = process.ended() => None,
            why = health.watch(found) => Some(why),
            () = self.stop.cancelled() => {
                self.end(&mut process).await;
                info!("{} stopped", self.name);
                return Ok(Ending::Stopped);
            }
        };
        self.withdraw();
        if unhealthy.is_some() {
            self.end(&mut process).await;
        }
        let exit = process.ended().await;
        let what = unhealthy.unwrap_or_else(|| exit.to_string());
        let said =
            timeout(Duration::from_secs(1), output).await.ok().and_then(Result::ok).unwrap_or_default();
        let history = match self.status.lock().phase {
            Phase::Starting => String::new(),
            _ => format!(", and has had {restarts} restart{}", if restarts == 1 { "" } else { "s" }),
        };
        if was_ready.into_inner() {
            warn!("{} {what}; restarting it", self.name);
            return Ok(Ending::Crashed(exit_fault(&launch, &exit, &format!("{what}{history}"), &said)));
        }
        Err(exit_fault(&launch, &exit, &format!("{what} before it was ready{history}"), &said))
    }

    fn note(&self, finding: Finding, address: SocketAddr, began: Instant) {
        match finding {
            Finding::Ready => {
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
            Finding::Unready(why) => {
                self.update(|status| status.phase = Phase::Unready);
                warn!("{} fails its readiness probe, so it gets no requests: {why}", self.name);
            }
            Finding::Slow(why) => info!(
                "{} is not ready yet: {why}. It must listen on $PORT, which is {}",
                self.name,
                address.port()
            ),
        }
    }

    /// Takes the instance out of service.
    fn withdraw(&self) {
        self.update(|status| {
            status.address = None;
            if status.phase == Phase::Ready {
                status.phase = Phase::Unready;
            }
        });
    }

    async fn end(&self, process: &mut Process) {
        let grace = GRACE.min(self.template.timeout);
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

fn exit_fault(launch: &Launch, exit: &Exit, what: &str, said: &str) -> Fault {
    let program = &launch.program;
    let (reason, message) = match exit {
        Exit::NotFound => (
            "ContainerMissing".to_owned(),
            format!("the program {program:?} was not found: install it, or give its path in `command`"),
        ),
        _ => {
            let said = if said.is_empty() { String::new() } else { format!(".\nIts last output:\n{said}") };
            let message = format!("Container failed with: {program:?} {what}{said}");
            (format!("ExitCode{}", exit.code()), message)
        }
    };
    Fault { kind: FaultKind::Container, reason, message }
}

fn no_resources(error: std::io::Error) -> Fault {
    Fault {
        kind: FaultKind::Resources,
        reason: "FailedCreate".into(),
        message: format!("cannot start a process: {error}"),
    }
}
