//! Plugins and holding inside a `ProxyHttp`, through real sockets.

#![cfg(test)]

mod harness;
mod probe;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request};
use rand::prelude::*;
use tidegate_pingora::{Route, UpstreamPool};
use tidegate_plugin::{Backend, Origin, Refusal, RequestHeader, Subrequest};
use tidegate_proto::Page;

use crate::harness::{Body, body, eventually, listen, send, start_app, start_proxy};
use crate::probe::{Log, Probe};

const SEED: u64 = 14;
const CASES: usize = 300;

fn pool(address: SocketAddr) -> UpstreamPool {
    let pool = UpstreamPool::new("app");
    pool.set_endpoints([address]);
    pool
}

fn probed(
    pool: UpstreamPool,
    name: &'static str,
    log: &Log,
    backend: Option<Arc<dyn Backend>>,
) -> Arc<Route> {
    Arc::new(Route::new([(1, pool)]).with_plugin(Box::new(Probe { name, log: log.clone(), backend })))
}

fn post(proxy: SocketAddr, text: &str) -> Request<Body> {
    Request::post(format!("http://{proxy}/")).body(body(text.to_owned().into(), false)).unwrap()
}

/// Each hook of each plugin in turn, before the next hook of any.
fn calls(plugins: &[&str], hooks: &[&str]) -> Vec<String> {
    hooks.iter().flat_map(|hook| plugins.iter().map(move |plugin| format!("{plugin} {hook}"))).collect()
}

#[tokio::test]
async fn every_hook_runs_as_documented_for_any_protocol_body_and_decision() {
    let log = Log::default();
    let inner = probed(pool(start_app("second").await), "inner", &log, None);
    let proxy = start_proxy(probed(pool(start_app("first").await), "outer", &log, Some(inner))).await;
    let mut random = StdRng::seed_from_u64(SEED);
    for case in 0..CASES {
        let paths =
            ["/", "/", "/route", "/route", "/panic", "/refuse", "/fail-check", "/reply", "/refuse-body"];
        let path = *paths.choose(&mut random).unwrap();
        let method =
            [Method::POST, Method::POST, Method::GET, Method::HEAD].choose(&mut random).unwrap().clone();
        let is_forwarded = matches!(path, "/" | "/route");
        // A client that is refused in the middle of a large upload may see its connection reset.
        let sizes: &[usize] = if is_forwarded { &[0, 1, 2500, 200_000] } else { &[0, 1] };
        let size = if method == Method::POST { *sizes.choose(&mut random).unwrap() } else { 0 };
        let [h2_client, h2_app, streams_in, streams_out] = random.random::<[bool; 4]>();
        let streams_in = streams_in && size > 0 && is_forwarded;
        let described =
            format!("case {case}: {method} {path} {size} {:?}", [h2_client, h2_app, streams_in, streams_out]);

        println!("{described}");
        let mut request =
            Request::builder().method(&method).uri(format!("http://{proxy}{path}")).header("x_user", "eve");
        for (name, is_set) in [("x-h2-app", h2_app), ("x-stream", streams_out)] {
            if is_set {
                request = request.header(name, "1");
            }
        }
        let text = "b".repeat(size);
        let response = send(
            request.header("x-user", "eve").body(body(text.clone().into(), streams_in)).unwrap(),
            h2_client,
        )
        .await;

        let plugins: &[&str] = if path == "/route" { &["outer", "inner"] } else { &["outer"] };
        let (hooks, status, reason): (&[&str], _, _) = match path {
            "/panic" => (&["on_request"], 500, "InvalidRoute"),
            "/refuse" => (&["on_request"], 403, "Forbidden"),
            "/fail-check" => (&["on_request", "check"], 401, "Unauthorized"),
            "/reply" => (&["on_request", "check", "decide"], 202, "Replied"),
            "/refuse-body" => {
                (&["on_request", "check", "decide", "on_forward", "request_body"], 400, "BadRequest")
            }
            _ => (&["on_request", "check", "decide"], 200, "app"),
        };
        let mut expected: Vec<_> = plugins.iter().flat_map(|plugin| calls(&[plugin], hooks)).collect();
        if is_forwarded {
            expected.extend(calls(
                plugins,
                &["on_forward", "request_body", "in ended", "on_response", "response_body"],
            ));
            if method != Method::HEAD {
                expected.extend(calls(plugins, &["out ended"]));
            }
        } else {
            expected.extend(calls(plugins, &["on_response"]));
        }
        expected
            .extend(calls(plugins, &[&format!("on_end {status} {reason} {}", hooks.contains(&"decide"))]));
        let ends = || log.lock().iter().filter(|call| call.contains("on_end")).count();
        eventually(&described, || ends() >= plugins.len()).await;
        assert_eq!(std::mem::take(&mut *log.lock()), expected, "{described}");

        let (headers, last_plugin) = (response.headers(), plugins[plugins.len() - 1]);
        assert_eq!(response.status(), status, "{described}");
        assert_eq!(headers["x-answered-by"], last_plugin, "{described}");
        if is_forwarded {
            assert_eq!(headers["x-forwarded-by"], last_plugin, "{described}");
            assert_eq!(headers.get_all("x-user").iter().collect::<Vec<_>>(), ["ann"], "{described}");
        } else {
            assert_eq!(headers["tidegate-reason"], reason, "{described}");
        }
        let suffixes =
            |direction| plugins.iter().map(|plugin| format!("<{plugin} {direction}>")).collect::<String>();
        let uploaded = if size == 0 { String::new() } else { text + &suffixes("in") };
        let expected_body = match path {
            _ if method == Method::HEAD => String::new(),
            "/" => format!("first:{uploaded}{}", suffixes("out")),
            "/route" => format!("second:{uploaded}{}", suffixes("out")),
            "/reply" => "a reply".into(),
            _ => continue,
        };
        assert!(*response.body() == expected_body, "{described}");
    }
}

#[tokio::test]
async fn a_client_that_leaves_while_held_is_dropped_from_the_queue() {
    let (pool, log) = (UpstreamPool::new("app"), Log::default());
    let proxy = start_proxy(probed(pool.clone(), "only", &log, None)).await;
    for (is_http2, size) in [(false, 0), (false, 20_000), (true, 0), (true, 20_000)] {
        let client = tokio::spawn(send(post(proxy, &"b".repeat(size)), is_http2));
        eventually("it is held", || pool.held() == 1).await;
        client.abort();
        eventually("it has ended", || log.lock().last().is_some_and(|call| call.contains("on_end"))).await;
        assert_eq!(pool.held(), 0);
        let expected = calls(&["only"], &["on_request", "check", "decide", "on_end 0 app true"]);
        assert_eq!(std::mem::take(&mut *log.lock()), expected);
    }
}

#[tokio::test]
async fn a_held_upload_arrives_whole_even_if_the_first_endpoint_is_down() {
    let pool = UpstreamPool::new("app");
    let proxy = start_proxy(Arc::new(Route::new([(1, pool.clone())]))).await;
    // A socket that is bound but not listening refuses connections, and no other test can take its port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (text, app) = ("b".repeat(200_000), start_app("app").await);
    pool.set_endpoints([closed.local_addr().unwrap()]);
    let client = tokio::spawn(send(post(proxy, &text), false));
    eventually("it is held again", || pool.held() == 1).await;
    pool.set_endpoints([app]);
    assert!(*client.await.unwrap().body() == format!("app:{text}"));
    eventually("its slot is free", || pool.running() == 0).await;
}

#[tokio::test]
async fn a_stop_answers_held_requests_with_the_owners_page() {
    let (pool, page) =
        (UpstreamPool::new("shop"), Page { text: Some("{{name}} is shut".into()), ..Page::default() });
    let proxy = start_proxy(Arc::new(Route::new([(1, pool.clone())]).with_stop_page(page))).await;
    let client = tokio::spawn(send(post(proxy, ""), false));
    eventually("it is held", || pool.held() == 1).await;
    pool.stop();
    let response = client.await.unwrap();
    assert_eq!((response.status().as_u16(), response.body().as_str()), (503, "shop is shut"));
}

#[tokio::test]
async fn routes_are_chosen_by_the_resolved_path_and_a_broken_upstream_gets_an_error_page() {
    let (broken, address) = listen().await;
    tokio::spawn(async move { while broken.accept().await.is_ok() {} });
    let route = Arc::new(Route::new([(1, pool(address))]));
    let proxy =
        start_proxy(move |request: &RequestHeader| (request.uri.path() == "/app").then(|| route.clone()))
            .await;
    for (path, status, reason) in [("/x/../app", 502, Some("UpstreamError")), ("/app/../x", 404, None)] {
        let request = Request::post(format!("http://{proxy}{path}")).body(body(Bytes::new(), false));
        let response = send(request.unwrap(), false).await;
        assert_eq!(response.status(), status);
        assert_eq!(response.headers().get("tidegate-reason").map(|value| value.to_str().unwrap()), reason);
    }
}

#[tokio::test]
async fn a_subrequest_passes_the_routes_plugins_and_waits_only_if_it_may_wake() {
    let (pool, log) = (UpstreamPool::new("app"), Log::default());
    let route = probed(pool.clone(), "only", &log, None);
    let mut head = RequestHeader::build("POST", b"/", None).unwrap();
    head.insert_header("host", "app").unwrap();
    let request = Subrequest::new(head, "body".into(), Origin::default());
    let mut copy = request.clone();
    copy.may_wake = false;
    assert_eq!(route.clone().send(copy).await.unwrap_err(), Refusal::NO_ENDPOINTS);

    let response = tokio::spawn(route.send(request));
    eventually("it is held", || pool.held() == 1).await;
    pool.set_endpoints([start_app("app").await]);
    assert_eq!(response.await.unwrap().unwrap().body(), "app:body<only in><only out>");
    assert_eq!(log.lock().last().unwrap(), "only on_end 200 app true");
}
