//! Starting, signalling and ending the binary, and editing its files.

use std::fmt::Display;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::eventually;

/// An environment variable that holds the run's folder. Every process of the run inherits it, so that tests can
/// find them in `/proc`.
pub(super) const MARKER_VARIABLE: &str = "E2E_FOLDER";

/// Stands for an address until the log has named the real one.
const UNBOUND: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

/// A folder and the arguments for a run in it. The run serves the subfolder `apps`.
pub struct Setup {
    dir: TempDir,
    program: PathBuf,
    subcommand: &'static [&'static str],
    args: Vec<String>,
    shell: Option<&'static str>,
}

/// A running `tidegate run`. Dropping it kills it, and prints its log if the test has failed.
pub struct Tidegate {
    /// The public listener.
    pub address: SocketAddr,
    /// The listener for cluster-local Services.
    pub internal_address: SocketAddr,
    pub admin_address: SocketAddr,
    child: Child,
    setup: Setup,
}

impl Setup {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("apps")).unwrap();
        Self {
            dir,
            program: env!("CARGO_BIN_EXE_tidegate").into(),
            subcommand: &["run", "apps"],
            args: Vec::new(),
            shell: None,
        }
    }

    /// Runs `tidegate gateway` instead, with its scaler's socket at `scaler.sock`.
    pub fn gateway_alone() -> Self {
        Self { subcommand: &["gateway", "--socket", "scaler.sock"], ..Self::new() }
    }

    /// Runs this binary instead of the one under test.
    pub fn program(self, program: &Path) -> Self {
        Self { program: program.into(), ..self }
    }

    /// Writes `apps/app.yaml`.
    pub fn app(self, text: impl Display) -> Self {
        self.file("apps/app.yaml", text)
    }

    pub fn file(self, name: &str, text: impl Display) -> Self {
        write(&self.dir.path().join(name), text);
        self
    }

    /// Writes `settings.yaml`, and passes it as `--settings`.
    pub fn settings(self, text: impl Display) -> Self {
        self.file("settings.yaml", text).args(&["--settings", "settings.yaml"])
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// Runs this script in a shell that then `exec`s Tidegate, to set a `ulimit` or redirect its output.
    pub fn shell(self, script: &'static str) -> Self {
        Self { shell: Some(script), ..self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Starts Tidegate, and waits until `/readyz` succeeds.
    pub async fn start(self) -> Tidegate {
        let mut tidegate = self.spawn();
        tidegate.wait_started().await;
        tidegate
    }

    /// Starts Tidegate without waiting for it, for a run that is expected to fail or will never be ready.
    pub fn spawn(self) -> Tidegate {
        let child = self.command().spawn().unwrap();
        Tidegate { address: UNBOUND, internal_address: UNBOUND, admin_address: UNBOUND, child, setup: self }
    }

    fn command(&self) -> Command {
        let log = File::create(self.dir.path().join("log")).unwrap();
        let mut command = Command::new(if self.shell.is_some() { Path::new("sh") } else { &self.program });
        if let Some(script) = self.shell {
            command.args(["-c", &format!("{script}; exec \"$0\" \"$@\"")]).arg(&self.program);
        }
        command.args(self.subcommand).args(&self.args);
        let any_port = "127.0.0.1:0";
        for (flag, value) in [
            ("--listen", any_port),
            ("--internal-listen", any_port),
            ("--admin-listen", any_port),
            ("--threads", "2"),
        ] {
            if !self.args.iter().any(|arg| arg == flag) {
                command.args([flag, value]);
            }
        }
        command.current_dir(self.dir.path()).env(MARKER_VARIABLE, self.dir.path()).env("NO_COLOR", "1");
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        command
    }
}

impl Tidegate {
    /// Runs these documents, as `apps/app.yaml`.
    pub async fn start(app: impl Display) -> Self {
        Setup::new().app(app).start().await
    }

    pub fn dir(&self) -> &Path {
        self.setup.dir.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// Writes a file, without waiting for Tidegate to load it.
    pub fn write(&self, name: &str, text: impl Display) {
        write(&self.path(name), text);
    }

    /// Replaces `apps/app.yaml`, and waits until the edit has been accepted and stored.
    pub async fn edit(&self, app: impl Display) {
        self.write_and_wait_loaded("apps/app.yaml", app).await;
    }

    /// Waits until the gateway has the routes of every Ingress that has been loaded. A request for one of them
    /// could wake an app, so this adds a last Ingress that only redirects, and polls that one.
    pub async fn wait_ingresses(&self) {
        let host = format!("fence{}.test", self.logs().len());
        let fence = super::Ingress::to(&host, "none").with("temporal-redirect", "http://nowhere.test");
        self.write_and_wait_loaded("apps/fence.yaml", fence).await;
        eventually("the routes", async || (self.get(&host, "/").await.status == 302).then_some(())).await;
    }

    async fn write_and_wait_loaded(&self, name: &str, text: impl Display) {
        let loads = || self.logs().matches("loaded ").count();
        let before = loads();
        self.write(name, text);
        eventually("the edit to be loaded", async || (loads() > before).then_some(())).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    pub async fn wait_exit(&mut self) -> ExitStatus {
        eventually("Tidegate to exit", async || self.child.try_wait().unwrap()).await
    }

    /// Sends a signal and waits for the exit.
    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait_exit().await
    }

    /// Restarts Tidegate after it has exited, in the same folder, with new ports and an empty log.
    pub async fn start_again(&mut self) {
        assert!(self.child.try_wait().unwrap().is_some(), "it is still running");
        self.child = self.setup.command().spawn().unwrap();
        self.wait_started().await;
    }

    /// Reads the listeners' addresses from the log. It is needed after [`Setup::spawn`].
    pub async fn wait_listening(&mut self) {
        self.address = self.listener("public").await;
        self.internal_address = self.listener("internal").await;
        self.admin_address = self.listener("admin").await;
    }

    async fn wait_started(&mut self) {
        self.wait_listening().await;
        eventually("readiness", async || self.admin("/readyz").await.status.is_success().then_some(())).await;
    }

    /// The address of the listener that the log calls `name`.
    pub async fn listener(&mut self, name: &str) -> SocketAddr {
        eventually("a listener", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "Tidegate has exited");
            let logs = self.logs().replace('"', "");
            let is_announcement =
                |line: &&str| line.contains("listening") && line.contains(name) && line.ends_with('\n');
            let after = logs.split_inclusive('\n').find(is_announcement)?.split_once("address")?.1;
            after[1..].split([' ', ',', '}', '\n']).next()?.parse().ok()
        })
        .await
    }
}

impl Drop for Tidegate {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("Tidegate's log:\n{}", self.logs());
        }
    }
}

fn write(path: &Path, text: impl Display) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text.to_string()).unwrap();
}
