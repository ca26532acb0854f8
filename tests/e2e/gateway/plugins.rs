//! Plugins' hooks and edits, on their way through the forwarding loop.

use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use serde_json::Value;
use tidegate_gateway::{Config, Gateway};
use tidegate_plugin::{
    BodyFilter, BuildContext, ConfigError, Context, Outcome, Phase, Plugin, PluginSpec, PluginType, Refusal,
    Registry, RequestHeader, RequestState, ResponseHeader,
};
use tidegate_proto::{Cors, Filter, HeaderEdits, PathEdit, Pool, PoolId, RouteId, Timeouts, Update};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, WriteHalf};

use super::kit::{App, Client, GRPC, H2App, Mock, Standalone, pool, route};
use crate::harness::{Reply, body, eventually, open, open_h2, request, soon};

/// A plugin that counts the requests that have begun and not yet ended, and passes responses through a filter.
/// It also tells the client how the request's headers were spelt.
#[derive(Clone, Default)]
struct Counter(Arc<AtomicI32>);

struct Unchanged;

/// A gateway in this process, which has the plugin type `counter`.
struct Embedded {
    address: SocketAddr,
    counter: Counter,
    updates: WriteHalf<DuplexStream>,
    version: u64,
}

impl PluginType for Counter {
    const NAME: &str = "counter";
    const PHASE: Phase = Phase::Transform;
    type Config = Value;

    fn build(&self, _: Value, _: &BuildContext) -> Result<Box<dyn Plugin>, ConfigError> {
        Ok(Box::new(self.clone()))
    }
}

impl Plugin for Counter {
    fn on_request(&self, _: &RequestHeader, _: &mut Context) -> Result<(), Refusal> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    fn response_body(
        &self,
        request: &RequestHeader,
        response: &mut ResponseHeader,
        _: &mut RequestState,
    ) -> Option<Box<dyn BodyFilter>> {
        for (name, _) in request.case_header_iter() {
            response.append_header("Seen", name.as_slice()).unwrap();
        }
        Some(Box::new(Unchanged))
    }

    fn on_end(&self, _: &RequestHeader, _: &Outcome, _: &mut RequestState) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl BodyFilter for Unchanged {
    fn filter(&mut self, chunk: Bytes, _is_last: bool) -> Result<Bytes, Refusal> {
        Ok(chunk)
    }
}

impl Embedded {
    async fn serving(pool: Pool) -> Self {
        let config = Config {
            listen: ([127, 0, 0, 1], 0).into(),
            tls_listen: None,
            is_dialled_directly: false,
            internal_listen: None,
            threads: Some(1.try_into().unwrap()),
        };
        let counter = Counter::default();
        let registry = Registry::default().register(counter.clone());
        let gateway = Gateway::bind_with_plugins(config, registry).unwrap();
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let (mut reports, updates) = tokio::io::split(ours);
        let mut embedded = Self { address: gateway.address(), counter, updates, version: 0 };
        tokio::spawn(async move { gateway.sync_with_scaler(theirs).await });
        tokio::spawn(async move { tokio::io::copy(&mut reports, &mut tokio::io::sink()).await });
        embedded.route_to("first", pool).await;
        embedded
    }

    async fn route_to(&mut self, name: &str, pool: Pool) {
        self.version += 1;
        let update = serving_through(vec![plugin("counter")], name, pool);
        let update = Update { version: self.version, complete: self.version == 1, ..update };
        let line = serde_json::to_string(&update).unwrap() + "\n";
        self.updates.write_all(line.as_bytes()).await.unwrap();
    }

    async fn wait_unended(&self, count: i32) {
        let reached = async || (self.counter.0.load(Ordering::SeqCst) == count).then_some(());
        eventually(&format!("{count} requests that have not ended"), reached).await;
    }
}

fn plugin(type_name: &str) -> Filter {
    let config = serde_json::json!({});
    Filter::Plugin(Arc::new(PluginSpec::new(type_name, type_name, Phase::Transform, config)))
}

/// An update that routes the Service `app` through these filters to this pool.
fn serving_through(filters: Vec<Filter>, pool_name: &str, pool: Pool) -> Update {
    let mut route = route("app", pool_name);
    route.hosts[0].rules[0].filters = filters;
    Update {
        routes: [(RouteId::new("app"), Some(route))].into(),
        pools: [(PoolId::new(pool_name), Some(pool))].into(),
        ..Update::default()
    }
}

#[tokio::test]
async fn compression_cors_and_a_rewrite_work_together_between_any_two_protocols() {
    const PAGE: &str = "https://page.test";
    let (app, mut gateway) = (App::start().await, Standalone::start(&[]).await);
    for (pool, protocol) in [(app.pool(), "HTTP/1.1"), (app.h2c_pool(), "HTTP/2.0")] {
        let filters = vec![
            Filter::Cors(Cors { origins: vec![PAGE.into()], ..Cors::default() }),
            Filter::RewritePath(PathEdit::Prefix("/old".into(), "/new".into())),
            plugin("compression"),
        ];
        gateway.update(serving_through(filters, "app", pool)).await;
        for client in Client::BOTH {
            let post = request("POST", "app", "/old/a?b=c").header("origin", PAGE);
            let post = post.header("accept-encoding", "gzip").body(body("four")).unwrap();
            let reply = client.send(&gateway, post).await;
            assert_eq!(reply.header("access-control-allow-origin"), Some(PAGE), "{client:?} to {protocol}");
            assert_eq!(reply.header("content-encoding"), Some("gzip"), "{client:?} to {protocol}");
            let vary =
                format!("{:?}", reply.headers.get_all("vary").iter().collect::<Vec<_>>()).to_lowercase();
            assert!(vary.contains("origin") && vary.contains("accept-encoding"), "{vary}");

            let mut text = String::new();
            flate2::read::GzDecoder::new(&reply.body[..]).read_to_string(&mut text).unwrap();
            let seen: Value = text.parse().unwrap();
            assert_eq!(seen["uri"], "/new/a?b=c");
            assert_eq!(seen["protocol"], protocol);
            assert_eq!(seen["body_bytes"], 4);
        }
    }
}

#[tokio::test]
async fn a_timeout_never_makes_part_of_a_compressed_file_look_whole() {
    let (mut app, mut gateway) = (H2App::new(10).await, Standalone::start(&[]).await);
    let timeouts = Timeouts { total: Duration::from_secs(2), response_start: None, idle: None };
    gateway
        .update(serving_through(vec![plugin("compression")], "app", Pool { timeouts, ..app.pool() }))
        .await;
    for client in Client::BOTH {
        let get = request("GET", "app", "/").header("accept-encoding", "gzip").body(body("")).unwrap();
        let (response, _unfinished) = tokio::join!(client.open(&gateway, get), async {
            let mut call = app.next().await;
            let head = Response::builder().header("content-type", "text/csv").header("content-length", 1000);
            let mut download = call.reply.send_response(head.body(()).unwrap(), false).unwrap();
            download.send_data("the first row".into(), false).unwrap();
            (call, download)
        });
        assert_eq!(response.headers()["content-encoding"], "gzip");
        assert!(soon("the download to end", response.collect()).await.is_err(), "{client:?}");
    }
}

#[tokio::test]
async fn an_edit_of_content_length_cannot_break_the_framing_of_a_response() {
    let (app, mut gateway) = (App::start().await, Standalone::start(&[]).await);
    let edits = HeaderEdits { set: vec![("content-length".into(), "5".into())], ..HeaderEdits::default() };
    gateway.update(serving_through(vec![Filter::ResponseHeaders(edits)], "app", app.pool())).await;
    for client in Client::BOTH {
        for (path, length) in
            [("/download?bytes=9", Some("9")), ("/download?bytes=0", Some("0")), ("/?status=204", None)]
        {
            let reply = client.get(&gateway, "app", path).await;
            assert_eq!(reply.header("content-length"), length, "{client:?} {path}");
        }
    }
}

#[tokio::test]
async fn a_request_that_is_routed_again_ends_for_the_plugins_of_both_rules() {
    let app = App::start().await;
    let mut gateway = Embedded::serving(pool(&[])).await;
    let response = tokio::spawn(open(gateway.address, request("GET", "app", "/").body(body("")).unwrap()));
    gateway.wait_unended(1).await;
    gateway.route_to("second", app.pool()).await;
    assert_eq!(Reply::read(response.await.unwrap().unwrap()).await.status, 200);
    gateway.wait_unended(0).await;
}

#[tokio::test]
async fn a_body_filter_leaves_a_grpc_status_in_the_frame_that_ends_the_stream() {
    let mut app = H2App::new(10).await;
    let gateway = Embedded::serving(app.pool()).await;
    let call = request("POST", "app", "/").header("content-type", GRPC).body(body("")).unwrap();
    let (response, ()) = tokio::join!(open_h2(gateway.address, call), async {
        let head = Response::builder().header("content-type", GRPC).header("grpc-status", 5);
        app.next().await.reply.send_response(head.body(()).unwrap(), true).unwrap();
    });
    let response = response.unwrap();
    assert_eq!(response.headers()["grpc-status"], "5");
    assert!(hyper::body::Body::is_end_stream(response.body()), "frames follow the status");
}

#[tokio::test]
async fn a_plugin_that_declares_no_fixed_edits_sees_and_keeps_the_case_of_names() {
    let app = Mock::new().await;
    let gateway = Embedded::serving(app.pool()).await;
    let mut client = tokio::net::TcpStream::connect(gateway.address).await.unwrap();
    let request =
        "GET / HTTP/1.1\r\nhOsT: app.default.localhost\r\nSOAPAction: a\r\nConnection: close\r\n\r\n";
    client.write_all(request.as_bytes()).await.unwrap();
    let (mut upstream, _) = soon("the gateway to connect", app.0.accept()).await.unwrap();
    let mut forwarded = Vec::new();
    while !forwarded.ends_with(b"\r\n\r\n") {
        forwarded.push(soon("the request", upstream.read_u8()).await.unwrap());
    }
    assert!(String::from_utf8(forwarded).unwrap().contains("\r\nSOAPAction: a\r\n"));
    upstream.write_all(b"HTTP/1.1 204 Fine\r\nETag: x\r\n\r\n").await.unwrap();

    let mut response = String::new();
    soon("the response", client.read_to_string(&mut response)).await.unwrap();
    for expected in
        ["HTTP/1.1 204 Fine\r\n", "\r\nETag: x\r\n", "\r\nSeen: hOsT\r\n", "\r\nSeen: SOAPAction\r\n"]
    {
        assert!(response.contains(expected), "{response}");
    }
}
