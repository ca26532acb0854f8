//! With an h2c app.

use h2::Reason;
use http::{HeaderMap, Request, Response};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::{CASES, assert_both_were_taken, serving};
use crate::gateway::kit::{Callee, Caller, GRPC, read_all};
use crate::harness::soon;

type Lines = Vec<(&'static str, &'static str)>;

#[derive(Clone, Debug)]
struct Exchange {
    method: &'static str,
    target: &'static str,
    headers: Lines,
    body: usize,
    /// The app's side.
    status: u16,
    lines: Lines,
    length: usize,
    ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    WithHead,
    WithData,
    WithTrailers,
    ResetBeforeHead,
    ResetAfterHead,
}

fn exchanges() -> impl Strategy<Value = Exchange> {
    use Ending::*;
    let headers = vec![
        ("content-type", GRPC),
        ("te", "trailers"),
        ("cookie", "a=1"),
        ("cookie", "b=2"),
        ("host", "web.test"),
        ("origin", "https://a.test"),
        ("proxy-authorization", "secret"),
        ("x-real-ip", "192.0.2.1"),
    ];
    let lines = vec![("content-type", GRPC), ("set-cookie", "a=1"), ("set-cookie", "b=2"), ("trailer", "x")];
    let targets = vec!["/", "/a//b%2Fc?d=/../e", "/a/../b", "/v1/x?y"];
    let asked = (select(vec!["GET", "POST"]), select(targets), subsequence(headers, 0..=5));
    let answered = (select(vec![200, 404, 500]), subsequence(lines, 0..=3), select(vec![0, 3, 100_000]));
    let ending = select(vec![WithHead, WithData, WithTrailers, ResetBeforeHead, ResetAfterHead]);
    (asked, select(vec![0, 5, 900]), answered, ending).prop_map(
        |((method, target, headers), body, (status, lines, length), ending)| Exchange {
            method,
            target,
            headers,
            body,
            status,
            lines,
            length,
            ending,
        },
    )
}

fn listed(headers: &HeaderMap) -> Vec<String> {
    let steady = headers.iter().filter(|(name, _)| *name != "date");
    let mut lines: Vec<_> = steady.map(|(name, value)| format!("{name}: {value:?}")).collect();
    lines.sort();
    lines
}

impl Exchange {
    /// What the app and the client got. `detour` sends the body only once the app has the head.
    async fn run(&self, caller: &Caller, app: &mut Callee, detour: bool) -> Vec<String> {
        let request = Request::builder().method(self.method).uri(format!("http://web.test{}", self.target));
        let request = self.headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let (response, mut upload) =
            caller.open(request.header("x-request-id", "same").body(()).unwrap()).await;
        let early = if detour { Some(app.next().await) } else { None };
        upload.send_data("q".repeat(self.body).into(), true).unwrap();
        let mut call = match early {
            Some(call) => call,
            None => app.next().await,
        };
        let mut seen = listed(call.request.headers());
        seen.push(format!("{} {}", call.request.method(), call.request.uri()));
        seen.push(read_all(call.request.body_mut()).await.unwrap());

        let head = Response::builder().status(self.status);
        let head = self.lines.iter().fold(head, |it, (name, value)| it.header(*name, *value));
        let (head, mut output) = (head.body(()).unwrap(), None);
        match self.ending {
            Ending::ResetBeforeHead => call.reply.send_reset(Reason::INTERNAL_ERROR),
            Ending::WithHead => drop(call.reply.send_response(head, true).unwrap()),
            _ => output = Some(call.reply.send_response(head, false).unwrap()),
        }
        let mut response = soon("a response", response).await.unwrap();
        seen.extend(listed(response.headers()).into_iter().chain([response.status().to_string()]));
        match (&mut output, self.ending) {
            (None, _) => seen.push(format!("ended with its head: {}", response.body().is_end_stream())),
            (Some(output), Ending::ResetAfterHead) => output.send_reset(Reason::INTERNAL_ERROR),
            (Some(output), ending) => {
                output.send_data("r".repeat(self.length).into(), ending == Ending::WithData).unwrap();
                if ending == Ending::WithTrailers {
                    let trailer = ("grpc-status".parse().unwrap(), 5.into());
                    output.send_trailers(HeaderMap::from_iter([trailer])).unwrap();
                }
            }
        }
        seen.push(format!("{:?}", read_all(response.body_mut()).await.map_err(|error| error.reason())));
        seen.extend(response.body_mut().trailers().await.ok().flatten().iter().flat_map(listed));
        seen
    }
}

#[tokio::test]
async fn both_lanes_behave_alike() {
    let mut app = Callee::new(100).await;
    let tidegate = serving(app.address, "kubernetes.io/h2c").await;
    let mut runner = TestRunner::deterministic();
    for _ in 0..CASES {
        let exchange = exchanges().new_tree(&mut runner).unwrap().current();
        let caller = Caller::to(&tidegate).await;
        let direct = format!("{:?}", exchange.run(&caller, &mut app, false).await);
        let general = format!("{:?}", exchange.run(&caller, &mut app, true).await);
        assert!(direct == general, "{exchange:?}\ndirect: {direct:.1500}\ngeneral: {general:.1500}");
    }
    assert_both_were_taken(&tidegate).await;
}
