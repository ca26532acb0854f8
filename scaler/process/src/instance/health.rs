//! Runs a process's startup, readiness and liveness probes, as the kubelet does for a container.

use std::future::pending;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Probe};
use tidegate_scaler::prober::{Check, Pace, Ports, Timing, Unsupported, readiness_defaults};
use tokio::time::{Instant, sleep, timeout};

use super::launch::locate;
use super::{LOOPBACK, env};
use crate::keeper::{Exit, Launch, Process};
use crate::output;

/// The minimum interval between exec probes, because starting a process every few milliseconds costs too much.
const SHORTEST_EXEC_PAUSE: Duration = Duration::from_millis(25);
/// How long a start may take before the log says what it waits for.
const PATIENCE: Duration = Duration::from_secs(5);

/// A result of the probes.
pub(super) enum Finding {
    Ready,
    Unready(String),
    /// The start takes long, and this is the latest failure.
    Slow(String),
}

/// The probes of one run of a program.
pub(super) struct Health {
    startup: Option<Test>,
    readiness: Vec<Test>,
    liveness: Option<Test>,
}

struct Test {
    how: How,
    timing: Timing,
}

enum How {
    Network(Check),
    Exec(Launch),
}

impl Health {
    pub fn new(container: &Container, app: &Launch, port: u16) -> Result<Self, Unsupported> {
        let ports = Ports { actual: port, ..Ports::of(container) };
        let test =
            |probe: &Option<Probe>| probe.as_ref().map(|probe| Test::new(probe, &ports, app)).transpose();
        let mut readiness = Vec::from_iter(test(&container.readiness_probe.clone().map(readiness_defaults))?);
        // Whatever else is probed, requests need the serving port to be open.
        if !readiness.iter().any(|test| matches!(&test.how, How::Network(check) if check.port() == port)) {
            readiness.insert(0, Test::new(&readiness_defaults(Probe::default()), &ports, app)?);
        }
        Ok(Self {
            startup: test(&container.startup_probe)?,
            readiness,
            liveness: test(&container.liveness_probe)?,
        })
    }

    /// Runs the probes and reports their results. Returns the reason once the program has to be restarted.
    pub async fn watch(&self, found: impl Fn(Finding)) -> String {
        let began = Instant::now();
        if let Some(startup) = &self.startup {
            let limit = startup.timing.period * startup.timing.failures;
            if let Err(why) = startup.first_pass(began, Some(limit), &found).await {
                return format!("failed its startup probe ({why})");
            }
        }
        tokio::select! {
            why = self.until_dead(began) => format!("failed its liveness probe ({why})"),
            never = self.follow_readiness(began, &found) => never,
        }
    }

    /// Waits for every readiness check to pass, and then keeps running the user's own. It never returns.
    async fn follow_readiness(&self, began: Instant, found: &impl Fn(Finding)) -> String {
        let Some(users) = self.readiness.last() else { return pending().await };
        for test in &self.readiness {
            let _ = test.first_pass(began, None, found).await;
        }
        let period = users.timing.period;
        loop {
            found(Finding::Ready);
            found(Finding::Unready(users.until_failing(period).await));
            let mut passes = 0;
            while passes < users.timing.successes {
                sleep(period).await;
                passes = if users.run().await.is_ok() { passes + 1 } else { 0 };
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

impl Test {
    fn new(probe: &Probe, ports: &Ports, app: &Launch) -> Result<Self, Unsupported> {
        let how = match Check::new(probe, ports) {
            Ok(check) => How::Network(check),
            Err(Unsupported::Exec) => {
                let words = probe.exec.iter().flat_map(|exec| exec.command.iter().flatten());
                let mut args = words.map(|word| env::expand(word, &app.env));
                let program = locate(&args.next().unwrap_or_default(), &app.dir, &app.dir).into();
                How::Exec(Launch { program, args: args.collect(), ..app.clone() })
            }
            Err(Unsupported::Https) => {
                let port =
                    probe.http_get.as_ref().map_or(Ok(ports.actual), |get| ports.resolve(&get.port))?;
                How::Network(Check::tcp(port))
            }
            Err(other) => return Err(other),
        };
        Ok(Self { how, timing: Timing::of(probe) })
    }

    async fn run(&self) -> Result<(), String> {
        match &self.how {
            How::Network(check) => check.run(LOOPBACK).await.map_err(|failure| failure.to_string()),
            How::Exec(launch) => {
                let (mut process, output) =
                    Process::start(launch).await.map_err(|error| error.to_string())?;
                let ended = async { tokio::join!(process.ended(), output::relay(output, |_| ())) };
                match timeout(self.timing.timeout, ended).await {
                    Ok((Exit::Code(0), _)) => Ok(()),
                    Ok((exit, said)) => {
                        let last = said.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
                        Err(format!("{:?} {exit}{last}", launch.program))
                    }
                    Err(_) => Err(format!("{:?} took over {:?}", launch.program, self.timing.timeout)),
                }
            }
        }
    }

    /// Waits until the check passes, or fails once `limit` is over. It ignores the probe's period and probes rapidly,
    /// because requests may be waiting.
    async fn first_pass(
        &self,
        began: Instant,
        limit: Option<Duration>,
        found: &impl Fn(Finding),
    ) -> Result<(), String> {
        if let Some(delay) = self.timing.initial_delay.checked_sub(began.elapsed()) {
            sleep(delay).await;
        }
        let shortest = if matches!(self.how, How::Exec(_)) { SHORTEST_EXEC_PAUSE } else { Duration::ZERO };
        let (pace, since) = (Pace::start(), Instant::now());
        let (mut passes, mut explained) = (0, false);
        loop {
            match self.run().await {
                Ok(()) if passes + 1 >= self.timing.successes => return Ok(()),
                Ok(()) => passes += 1,
                Err(why) if limit.is_some_and(|limit| since.elapsed() >= limit) => return Err(why),
                Err(why) => {
                    passes = 0;
                    if !explained && since.elapsed() >= PATIENCE {
                        explained = true;
                        found(Finding::Slow(why));
                    }
                }
            }
            sleep(pace.pause().max(shortest)).await;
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
