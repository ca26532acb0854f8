//! Runs the built proxy on loopback, in front of two small apps.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Ends the proxy even if the test fails.
struct Proxy(Child);

impl Drop for Proxy {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Starts an app that answers every request with its name.
fn start_app(name: &'static str) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                if line.is_empty() {
                    break;
                }
            }
            let length = name.len();
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{name}")
                .ok();
        }
    });
    address
}

fn start_request(proxy: SocketAddr) -> TcpStream {
    let mut stream = TcpStream::connect(proxy).unwrap();
    stream
        .write_all(b"GET / HTTP/1.1\r\nHost: shop\r\nAccept: text/html\r\nConnection: close\r\n\r\n")
        .unwrap();
    stream
}

fn read_response(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn eventually(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn requests_are_held_then_split_then_shown_the_stop_page() {
    let folder = tempfile::tempdir().unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate-pingora-example"));
    let _proxy = Proxy(command.arg(address.to_string()).arg(folder.path()).spawn().unwrap());
    eventually("the proxy listens", || TcpStream::connect(address).is_ok());
    let count = |requests: usize, text: &str| {
        (0..requests).filter(|_| read_response(start_request(address)).contains(text)).count()
    };

    let held = start_request(address);
    held.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    assert!(held.peek(&mut [0]).is_err(), "with no upstream, the request must get no answer yet");
    for name in ["stable", "canary"] {
        fs::write(folder.path().join(name), start_app(name).to_string()).unwrap();
    }
    assert!(read_response(held).starts_with("HTTP/1.1 200"));

    assert_eq!([count(100, "\r\n\r\nstable"), count(100, "\r\n\r\ncanary")], [90, 10]);

    for name in ["stable", "canary"] {
        fs::write(folder.path().join(name), "stopped\n").unwrap();
    }
    eventually("both pools are stopped", || count(10, "HTTP/1.1 503") == 10);
    let page = read_response(start_request(address));
    assert!(page.contains("<html") && page.contains(" is stopped."), "{page}");
}
