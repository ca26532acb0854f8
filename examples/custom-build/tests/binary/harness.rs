//! Runs a build in a temporary folder on loopback, and sends it requests.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

const DEADLINE: Duration = Duration::from_secs(60);

/// A running `run` command. Dropping it ends the process, and prints its log if the test has failed.
pub struct Tidegate {
    folder: TempDir,
    process: Child,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// The head, in lower case.
    pub head: String,
    pub body: String,
}

/// Runs `check` on `text`, and returns its errors if it fails.
pub fn check(program: &str, text: &str) -> Result<(), String> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("app.yaml"), text).unwrap();
    let output = Command::new(program).args(["check", "app.yaml"]).current_dir(&folder).output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

impl Tidegate {
    pub fn start(program: &str, text: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("app.yaml"), text).unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = Command::new(program);
        command.args(["run", "app.yaml", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
        command
            .args(["--log-format", "json"])
            .current_dir(&folder)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        Self { process: command.spawn().unwrap(), folder }
    }

    pub fn edit(&self, text: &str) {
        fs::write(self.folder.path().join("app.yaml"), text).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Sends `line`, such as `GET /`, to a host, and tries again while that host has no route yet.
    pub fn send(&self, host: &str, line: &str, headers: &str, body: &str) -> Response {
        let (address, length) = (self.listener("public"), body.len());
        let request =
            format!("{line} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {length}\r\n{headers}\r\n{body}");
        eventually(host, || Some(exchange(address, &request)).filter(|response| response.status != 404))
    }

    pub fn get(&self, host: &str, path: &str) -> Response {
        self.send(host, &format!("GET {path}"), "", "")
    }

    pub fn wait_metric(&self, sample: &str) {
        let address = self.listener("admin");
        let request = "GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n";
        eventually(sample, || {
            exchange(address, request).body.lines().any(|line| line == sample).then_some(())
        });
    }

    fn listener(&self, name: &str) -> SocketAddr {
        eventually(name, || {
            let log = self.log();
            let line = log.lines().find(|line| line.contains("listening") && line.contains(name))?;
            line.split_once("\"address\":\"")?.1.split_once('"')?.0.parse().ok()
        })
    }
}

impl Drop for Tidegate {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        if thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

pub fn eventually<T>(what: &str, poll: impl Fn() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

/// Starts a server that answers each request with its head and body. Returns the objects that publish it at
/// `echo.test`, behind these Plugins.
pub fn echo_app(plugins: &str) -> Vec<Value> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            echo(stream);
        }
    });
    let backend = json!({"service": {"name": "echo", "port": {"number": 80}}});
    vec![
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "echo"}, "spec": {"ports": [{"port": 80}]}}),
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "echo", "labels": {"kubernetes.io/service-name": "echo"}},
            "addressType": "IPv4",
            "ports": [{"port": port}],
            "endpoints": [{"addresses": ["127.0.0.1"]}],
        }),
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {"name": "echo", "annotations": {"tidegate.dev/plugins": plugins}},
            "spec": {"rules": [{"host": "echo.test", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}]},
        }),
    ]
}

fn echo(mut stream: TcpStream) {
    let mut reader = BufReader::new(&stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut text = format!("{head}\n\n");
    reader.take(length.unwrap_or(0)).read_to_string(&mut text).unwrap();
    write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{text}", text.len())
        .unwrap();
}

/// The request is HTTP/1.0, so the response is never chunked and ends with its connection.
fn exchange(address: SocketAddr, request: &str) -> Response {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Response {
        status: head.split(' ').nth(1).unwrap().parse().unwrap(),
        head: head.to_lowercase(),
        body: body.into(),
    }
}
