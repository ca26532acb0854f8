//! No spelling of a request target reaches a guarded path through an open rule.

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use tokio::io::AsyncBufReadExt;
use url::Url;

use super::*;
use crate::gateway::kit::Wire;
use crate::harness::{Ingress, open_h2, request};

// The pieces from which targets are generated. A piece that is listed several times is chosen more often.
const PREFIXES: &[&str] =
    &["/", "/", "/", "/", "/", "", "//", "/\\", "*", "?", "foo:/", "http://HOST/", "ftp://HOST/", "http:/"];
const SEGMENTS: &[&str] = &["admin", "admin", "public", "public", "%61dmin", "x", ".", "..", "%2e%2E", ""];
const SEPARATORS: &[&str] =
    &["/", "/", "/", "/", "//", "\\", "%2f", "%5C", ";a/", "%3b/", ";", "#/", "?/", "%0a/"];

/// How a server turns a target into the segments that it routes by.
type TargetParser = fn(&str) -> Vec<String>;

const SERVERS: [(&str, TargetParser); 4] = [
    ("a router on the raw path", |target| path_of(target).split('/').skip(1).map(decode).collect()),
    ("a file server", |target| resolve(&decode(path_of(target)))),
    ("a servlet container", |target| {
        let names: Vec<_> =
            path_of(target).split('/').filter_map(|segment| segment.split(';').next()).collect();
        resolve(&decode(&names.join("/")))
    }),
    ("a URL parser", |target| match Url::parse("http://base.test").unwrap().join(target) {
        Ok(url) => url.path().split('/').skip(1).map(decode).collect(),
        Err(_) => vec!["public".into()],
    }),
];

fn path_of(target: &str) -> &str {
    target.split(['?', '#']).next().unwrap()
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// Splits a path into segments, and resolves `.`, `..` and empty ones.
fn resolve(path: &str) -> Vec<String> {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => {
                segments.pop();
            }
            name => segments.push(name.into()),
        }
    }
    segments
}

fn targets() -> impl Strategy<Value = String> {
    let middle = prop::collection::vec((select(SEGMENTS), select(SEPARATORS)), 0..3);
    (select(PREFIXES), middle, select(SEGMENTS)).prop_map(|(prefix, middle, last)| {
        let middle = middle.into_iter().flat_map(|(name, separator)| [name, separator]);
        [prefix].into_iter().chain(middle).chain([last]).collect()
    })
}

/// Answers each request with the target that it got.
async fn echo_targets(app: Mock) {
    loop {
        let mut wire = app.accept().await;
        tokio::spawn(async move {
            let mut line = String::new();
            while wire.0.read_line(&mut line).await.is_ok_and(|read| read > 0) {
                wire.head().await;
                wire.answer(line.split(' ').nth(1).unwrap()).await;
                line.clear();
            }
        });
    }
}

/// `admin.test` guards only `/admin`, and `public.test` everything but `/public`.
async fn two_hosts() -> Tidegate {
    let app = Mock::new().await;
    let open = Ingress::to("admin.test", "app").path("public.test", "Prefix", "/public", "app");
    let guarded = Ingress::to("public.test", "app")
        .path("admin.test", "Prefix", "/admin", "app")
        .with("allowlist-source-range", "192.0.2.0/24");
    let tidegate = serve(Setup::new(), &[&open, &guarded, &service_at("app", app.address())]).await;
    tokio::spawn(echo_targets(app));
    tidegate
}

/// Returns the status, and the target that the app got. `header` is empty, or a line with its CRLF.
async fn send_raw(tidegate: &Tidegate, host: &str, line: &str, header: &str) -> (u16, String) {
    let mut client = Wire::to(tidegate).await;
    client.send(format!("{line} HTTP/1.1\r\nHost: {host}\r\n{header}\r\n")).await;
    let (head, body) = client.message().await;
    (head[9..12].parse().unwrap(), body)
}

#[tokio::test]
async fn no_kind_of_server_reads_a_forwarded_target_as_a_guarded_path() {
    let tidegate = two_hosts().await;
    let mut runner = TestRunner::deterministic();
    let mut served = 0;
    for _ in 0..700 {
        let template = targets().new_tree(&mut runner).unwrap().current();
        for host in ["admin.test", "public.test"] {
            let target = template.replace("HOST", host);
            let mut responses = Vec::new();
            for header in ["", "TE: trailers\r\n"] {
                responses.push(send_raw(&tidegate, host, &format!("GET {target}"), header).await);
            }
            assert_eq!(responses[0].0, responses[1].0, "a hop-by-hop header changes the status of {target}");
            if target.starts_with('/')
                && let Ok(over_h2) = request("GET", host, &target).body(body(""))
            {
                let reply = Reply::read(open_h2(tidegate.address, over_h2).await.unwrap()).await;
                responses.push((reply.status.as_u16(), reply.text()));
            }
            for (_, seen) in responses.iter().filter(|(status, _)| *status == 200) {
                served += 1;
                assert!(seen.starts_with('/'), "{target} was forwarded as {seen}");
                for (server, segments) in SERVERS {
                    let first = segments(seen).into_iter().next().unwrap_or_default();
                    let is_open = if host == "admin.test" { first != "admin" } else { first == "public" };
                    assert!(is_open, "{host} served {target} as {seen}, which to {server} is under /{first}");
                }
            }
        }
    }
    assert!(served > 500, "only {served} were served");
}

#[tokio::test]
async fn an_odd_target_is_refused_only_if_it_could_mean_a_guarded_path() {
    let tidegate = two_hosts().await;
    for target in ["admin/s", "x/../admin/s", "%2fadmin/s", "foo:/admin/s", "*", "/admin;x/s", "//x/admin/s"]
    {
        assert_eq!(send_raw(&tidegate, "admin.test", &format!("GET {target}"), "").await.0, 400, "{target}");
    }
    for (line, expected) in [
        ("GET /shop;jsessionid=1/a%2Fb//c", "/shop;jsessionid=1/a%2Fb//c"),
        ("GET //static/app.js", "//static/app.js"),
        ("GET http://admin.test/a/../b?c", "/b?c"),
        ("OPTIONS *", "*"),
    ] {
        assert_eq!(send_raw(&tidegate, "admin.test", line, "").await, (200, expected.into()));
    }
}
