//! With an HTTP/1.1 app.

use http::Request;
use http_body_util::BodyExt;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use tokio::io::AsyncReadExt;

use super::{CASES, assert_both_were_taken, serving};
use crate::gateway::kit::{Client, Mock};
use crate::harness::{Tidegate, body, request};

#[derive(Clone, Debug)]
struct Exchange {
    is_h2: bool,
    method: &'static str,
    target: &'static str,
    headers: Vec<(&'static str, &'static str)>,
    body: usize,
    /// The app's side, as it is written.
    interim: &'static str,
    status: u16,
    lines: Vec<&'static str>,
    framing: Framing,
    length: usize,
}

#[derive(Clone, Copy, Debug)]
enum Framing {
    Length,
    Chunks,
    Close,
    BrokenLength,
    BrokenChunks,
    Garbage,
}

fn exchanges() -> impl Strategy<Value = Exchange> {
    let headers = [
        ("accept-encoding", "gzip"),
        ("cookie", "a=1"),
        ("cookie", "b=2"),
        ("origin", "https://a.test"),
        ("x-forwarded-for", "192.0.2.1"),
        ("x-real-ip", "192.0.2.1"),
        ("x-empty", ""),
        ("connection", "close"),
    ];
    let lines = [
        "Content-Type: text/plain",
        "Connection: x-private",
        "X-Private: 1",
        "Keep-Alive: timeout=5",
        "Set-Cookie: a=1",
        "Set-Cookie: b=2",
        "ETag: \"7\"",
    ];
    let targets = ["/", "/a//b%2Fc?d=/../e", "/a/../b", "/v1/x?y"];
    let asked =
        (any::<bool>(), select(&["GET", "HEAD", "POST", "PUT", "DELETE"][..]), select(targets.to_vec()));
    let asked = (asked, subsequence(headers.to_vec(), 0..=4), select(&[0, 0, 5, 900][..]));
    let interim = select(&["", "", "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"][..]);
    let framings = [
        Framing::Length,
        Framing::Chunks,
        Framing::Close,
        Framing::BrokenLength,
        Framing::BrokenChunks,
        Framing::Garbage,
    ];
    let answered = (interim, select(&[200, 200, 204, 304, 404, 500][..]), subsequence(lines.to_vec(), 0..=4));
    let answered = (answered, select(framings.to_vec()), select(&[0, 3, 300, 100_000][..]));
    (asked, answered).prop_map(
        |(((is_h2, method, target), headers, body), ((interim, status, lines), framing, length))| {
            let body = if is_h2 { 0 } else { body };
            Exchange { is_h2, method, target, headers, body, interim, status, lines, framing, length }
        },
    )
}

impl Exchange {
    /// `detour` adds a header that the app never sees, and that the direct lane does not take.
    fn request(&self, detour: bool) -> Request<crate::harness::Body> {
        let headers = self
            .headers
            .iter()
            .copied()
            .chain([("x-request-id", "same")])
            .chain(detour.then_some(("te", "trailers")));
        let request = headers
            .fold(request(self.method, "web.test", self.target), |it, (name, value)| it.header(name, value));
        request.body(body(vec![b'q'; self.body])).unwrap()
    }

    fn response(&self) -> String {
        let text = "r".repeat(self.length);
        let (framing, content) = match self.framing {
            Framing::Length => (format!("Content-Length: {}\r\n", self.length), text),
            Framing::BrokenLength => (format!("Content-Length: {}\r\n", self.length + 1), text),
            Framing::Chunks => (
                "Transfer-Encoding: chunked\r\n".into(),
                format!("{:x}\r\n{text}!\r\n0\r\n\r\n", self.length + 1),
            ),
            Framing::BrokenChunks => {
                ("Transfer-Encoding: chunked\r\n".into(), format!("{:x}\r\n{text}!\r\n", self.length + 1))
            }
            Framing::Close => (String::new(), text),
            Framing::Garbage => return "this is not HTTP\r\n\r\n".into(),
        };
        let has_content = self.method != "HEAD" && ![204, 304].contains(&self.status);
        let lines: String = self.lines.iter().map(|line| format!("{line}\r\n")).collect();
        let content = if has_content { &content } else { "" };
        format!(
            "{}HTTP/1.1 {} Any\r\nConnection: close\r\n{lines}{framing}\r\n{content}",
            self.interim, self.status
        )
    }

    /// What the app got, and what the client got unless that was broken off. The order of headers is left out.
    async fn run(
        &self,
        tidegate: &Tidegate,
        server: &Mock,
        detour: bool,
    ) -> (Vec<String>, Option<(u16, Vec<String>, Vec<u8>)>) {
        let app = async {
            let mut app = server.accept().await;
            let mut seen: Vec<_> = app.head().await.lines().map(String::from).collect();
            let mut content = vec![0; self.body];
            app.0.read_exact(&mut content).await.unwrap();
            app.send(self.response()).await;
            seen.push(String::from_utf8(content).unwrap());
            seen.sort();
            seen
        };
        let client = async {
            let client = if self.is_h2 { Client::Http2 } else { Client::Http1 };
            let (head, content) = client.try_open(tidegate, self.request(detour)).await.ok()?.into_parts();
            let mut content = content.collect().await.ok()?.to_bytes().to_vec();
            if head.headers.contains_key("content-encoding") {
                let zipped = std::mem::take(&mut content);
                std::io::copy(&mut flate2::read::GzDecoder::new(&zipped[..]), &mut content).unwrap();
            }
            let steady = head.headers.iter().filter(|(name, _)| *name != "date");
            let mut headers: Vec<_> = steady.map(|(name, value)| format!("{name}: {value:?}")).collect();
            headers.sort();
            Some((head.status.as_u16(), headers, content))
        };
        tokio::join!(app, client)
    }
}

#[tokio::test]
async fn both_lanes_behave_alike() {
    let server = Mock::new().await;
    let tidegate = serving(server.address(), "http").await;
    let mut runner = TestRunner::deterministic();
    for _ in 0..CASES {
        let exchange = exchanges().new_tree(&mut runner).unwrap().current();
        let (direct, general) =
            (exchange.run(&tidegate, &server, false).await, exchange.run(&tidegate, &server, true).await);
        assert!(
            direct == general,
            "{exchange:?}\ndirect: {:.1500}\ngeneral: {:.1500}",
            format!("{direct:?}"),
            format!("{general:?}")
        );
    }
    assert_both_were_taken(&tidegate).await;
}
