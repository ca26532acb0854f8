//! Runs a process's startup, readiness and liveness probes, as the kubelet does for a container.

use std::future::pending;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Probe};
use tidegate_scaler::prober::{Check, Ports, ProbeInterval, Timing, Unsupported, readiness_defaults};
use tokio::time::{Instant, sleep, timeout};

use super::launch::locate;
use super::{LOOPBACK, env};
use crate::keeper::{Exit, Launch, Process};
use crate::output;

/// The minimum interval between exec probes, because starting a process every few milliseconds costs too much.
const MIN_EXEC_INTERVAL: Duration = Duration::from_millis(25);
/// How long a start may take before the log says what it waits for.
const SLOW_START_THRESHOLD: Duration = Duration::from_secs(5);

/// A result of the probes.
pub(super) enum ProbeEvent {
    Ready,
    Unready(String),
    /// The start takes long, and this is the latest failure.
    Slow(String),
}

/// The probes of one run of a program.
pub(super) struct Health {
    startup: Option<HealthCheck>,
    readiness: Vec<HealthCheck>,
    liveness: Option<HealthCheck>,
}

struct HealthCheck {
    action: ProbeAction,
    timing: Timing,
}

enum ProbeAction {
    Network(Check),
    Exec(Launch),
}

impl Health {
    pub fn new(container: &Container, app: &Launch, port: u16) -> Result<Self, Unsupported> {
        let ports = Ports { actual: port, ..Ports::from_container(container) };
        let health_check = |probe: &Option<Probe>| {
            probe.as_ref().map(|probe| HealthCheck::new(probe, &ports, app)).transpose()
        };
        let mut readiness =
            Vec::from_iter(health_check(&container.readiness_probe.clone().map(readiness_defaults))?);
        // Whatever else is probed, requests need the serving port to be open.
        if !readiness.iter().any(|health_check| matches!(&health_check.action, ProbeAction::Network(check) if check.port() == port)) {
            readiness.insert(0, HealthCheck::new(&readiness_defaults(Probe::default()), &ports, app)?);
        }
        Ok(Self {
            startup: health_check(&container.startup_probe)?,
            readiness,
            liveness: health_check(&container.liveness_probe)?,
        })
    }

    /// Runs the probes and reports their results. Returns the reason once the program has to be restarted.
    pub async fn watch(&self, report: impl Fn(ProbeEvent)) -> String {
        let began = Instant::now();
        if let Some(startup) = &self.startup {
            let limit = startup.timing.period * startup.timing.failures;
            if let Err(why) = startup.until_passing(began, Some(limit), &report).await {
                return format!("failed its startup probe ({why})");
            }
        }
        tokio::select! {
            why = self.until_dead(began) => format!("failed its liveness probe ({why})"),
            never = self.watch_readiness(began, &report) => never,
        }
    }

    /// Waits for every readiness check to pass, and then keeps running the user's own. It never returns.
    async fn watch_readiness(&self, began: Instant, report: &impl Fn(ProbeEvent)) -> String {
        let Some(user_check) = self.readiness.last() else { return pending().await };
        for health_check in &self.readiness {
            let _ = health_check.until_passing(began, None, report).await;
        }
        let period = user_check.timing.period;
        loop {
            report(ProbeEvent::Ready);
            report(ProbeEvent::Unready(user_check.until_failing(period).await));
            let mut passes = 0;
            while passes < user_check.timing.successes {
                sleep(period).await;
                passes = if user_check.run().await.is_ok() { passes + 1 } else { 0 };
            }
        }
    }

    async fn until_dead(&self, began: Instant) -> String {
        let Some(liveness) = &self.liveness else { return pending().await };
        let period = liveness.timing.period;
        sleep(liveness.timing.initial_delay.saturating_sub(began.elapsed() + period)).await;
        liveness.until_failing(period).await
    }
}

impl HealthCheck {
    fn new(probe: &Probe, ports: &Ports, app: &Launch) -> Result<Self, Unsupported> {
        let action = match Check::new(probe, ports) {
            Ok(check) => ProbeAction::Network(check),
            Err(Unsupported::Exec) => {
                let words = probe.exec.iter().flat_map(|exec| exec.command.iter().flatten());
                let mut args = words.map(|word| env::expand(word, &app.env));
                let program = locate(&args.next().unwrap_or_default(), &app.dir, &app.dir).into();
                ProbeAction::Exec(Launch { program, args: args.collect(), ..app.clone() })
            }
            Err(Unsupported::Https) => {
                let port =
                    probe.http_get.as_ref().map_or(Ok(ports.actual), |get| ports.resolve(&get.port))?;
                ProbeAction::Network(Check::tcp(port))
            }
            Err(other) => return Err(other),
        };
        Ok(Self { action, timing: Timing::from_probe(probe) })
    }

    async fn run(&self) -> Result<(), String> {
        match &self.action {
            ProbeAction::Network(check) => check.run(LOOPBACK).await.map_err(|failure| failure.to_string()),
            ProbeAction::Exec(launch) => {
                let (mut process, output) =
                    Process::start(launch, None).await.map_err(|error| error.to_string())?;
                let ended = async { tokio::join!(process.ended(), output::relay(output, |_| ())) };
                match timeout(self.timing.timeout, ended).await {
                    Ok((Exit::Code(0), _)) => Ok(()),
                    Ok((exit, output_tail)) => {
                        let last =
                            output_tail.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
                        Err(format!("{:?} {exit}{last}", launch.program))
                    }
                    Err(_) => Err(format!("{:?} took over {:?}", launch.program, self.timing.timeout)),
                }
            }
        }
    }

    /// Waits until the check passes, or fails once `limit` is over. It ignores the probe's period and probes rapidly,
    /// because requests may be waiting.
    async fn until_passing(
        &self,
        began: Instant,
        limit: Option<Duration>,
        report: &impl Fn(ProbeEvent),
    ) -> Result<(), String> {
        if let Some(delay) = self.timing.initial_delay.checked_sub(began.elapsed()) {
            sleep(delay).await;
        }
        let min_interval =
            if matches!(self.action, ProbeAction::Exec(_)) { MIN_EXEC_INTERVAL } else { Duration::ZERO };
        let (interval, since) = (ProbeInterval::start(), Instant::now());
        let (mut passes, mut reported_slow) = (0, false);
        loop {
            match self.run().await {
                Ok(()) if passes + 1 >= self.timing.successes => return Ok(()),
                Ok(()) => passes += 1,
                Err(why) if limit.is_some_and(|limit| since.elapsed() >= limit) => return Err(why),
                Err(why) => {
                    passes = 0;
                    if !reported_slow && since.elapsed() >= SLOW_START_THRESHOLD {
                        reported_slow = true;
                        report(ProbeEvent::Slow(why));
                    }
                }
            }
            sleep(interval.next_delay().max(min_interval)).await;
        }
    }

    /// Runs the check until it reaches its failure threshold, and returns the last failure.
    async fn until_failing(&self, period: Duration) -> String {
        let mut failures = 0;
        loop {
            sleep(period).await;
            match self.run().await {
                Ok(()) => failures = 0,
                Err(why) if failures + 1 >= self.timing.failures => return why,
                Err(_) => failures += 1,
            }
        }
    }
}
