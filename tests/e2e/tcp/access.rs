//! Access rules on TCP. They run before a wake, and one that needs HTTP closes the route.

use tokio::net::TcpSocket;

use super::*;
use crate::harness::nginx;

async fn connect_from(client: &str, address: SocketAddr) -> std::io::Result<TcpSession> {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::new(client.parse().unwrap(), 0)).unwrap();
    TcpSession::start(socket.connect(address).await?).await
}

fn password() -> String {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"ci": "0123456789abcdef"}});
    documents(&[&secret, &plugin("key", "api-key", json!({"secretRefs": [{"name": "keys", "key": "ci"}]}))])
}

#[tokio::test]
async fn source_ranges_on_the_route_or_the_back_end_keep_a_scanner_from_waking_it() {
    let office = plugin("office", "source-ranges", json!({"allow": ["127.0.0.2"]}));
    let parts: [&dyn Display; 7] = [
        &office,
        &with_plugins(tcp_route("route", "open"), "office"),
        &tcp_route("plugin", "guarded"),
        &tcp_route("nginx", "listed"),
        &tcp_app("open"),
        &tcp_app("guarded").annotation("tidegate.dev/plugins", "office"),
        &tcp_app("listed").annotation(&nginx("allowlist-source-range"), "127.0.0.2"),
    ];
    let (tidegate, addresses) = behind_listeners(Setup::new(), ["route", "plugin", "nginx"], &parts).await;
    for (address, app) in addresses.into_iter().zip(["open", "guarded", "listed"]) {
        assert_refused(&tidegate, address, "Forbidden").await;
        assert_asleep(&tidegate, app);
        assert_eq!(connect_from("127.0.0.2", address).await.unwrap().app, app);
    }
}

#[tokio::test]
async fn the_limits_count_connections() {
    let parts: [&dyn Display; 5] = [
        &plugin("one", "concurrency-limit", json!({"requests": 1})),
        &plugin("hourly", "rate-limit", json!({"requests": 1, "period": "1h"})),
        &with_plugins(tcp_route("open", "db"), "one"),
        &with_plugins(tcp_route("new", "db"), "hourly"),
        &tcp_app("db"),
    ];
    let (tidegate, [open, new]) = behind_listeners(Setup::new(), ["open", "new"], &parts).await;
    let first = TcpSession::connect(open).await.unwrap();
    assert_refused(&tidegate, open, "ConcurrencyLimited").await;
    drop(first);
    eventually("its place", async || TcpSession::connect(open).await.ok()).await;
    TcpSession::connect(new).await.unwrap();
    assert_refused(&tidegate, new, "RateLimited").await;
}

#[tokio::test]
async fn a_protection_that_needs_http_closes_the_route_and_any_other_plugin_is_left_out() {
    let parts: [&dyn Display; 7] = [
        &password(),
        &plugin("stamp", "headers", json!({"response": {"set": [{"name": "X-Team", "value": "red"}]}})),
        &tcp_route("backend", "guarded"),
        &with_plugins(tcp_route("route", "edited"), "key"),
        &tcp_route("open", "edited"),
        &tcp_app("guarded").annotation("tidegate.dev/plugins", "key"),
        &tcp_app("edited").annotation("tidegate.dev/plugins", "stamp"),
    ];
    let (tidegate, [backend, route, open]) =
        behind_listeners(Setup::new(), ["backend", "route", "open"], &parts).await;
    for (name, address) in [("backend", backend), ("route", route)] {
        let condition =
            wait_route_reason(&tidegate, "TCPRoute", name, "ResolvedRefs", "UnsupportedProtocol").await;
        assert!(condition["message"].to_string().contains("Plugin default/key"), "{condition}");
        assert_refused(&tidegate, address, "Blocked").await;
    }
    assert_asleep(&tidegate, "guarded");
    assert_eq!(TcpSession::connect(open).await.unwrap().app, "edited");
    tidegate.wait_log("Plugin default/stamp has no effect on TCP connections").await;
}

#[tokio::test]
async fn a_default_plugin_that_needs_http_closes_tcp_routes_until_the_operator_exempts_their_namespace() {
    let setup = Setup::new().settings("{}");
    let (tidegate, [address]) =
        behind_listeners(setup, ["db"], &[&password(), &tcp_route("db", "db"), &tcp_app("db")]).await;
    tidegate.write("settings.yaml", "default-plugins: default/key");
    tidegate.wait_log("TCP connections are refused, since Plugin default/key").await;
    eventually("the refusal", async || TcpSession::connect(address).await.err()).await;
    assert_refused(&tidegate, address, "Blocked").await;
    tidegate.write(
        "settings.yaml",
        r#"{default-plugins: default/key, default-plugins-exempt-hosts: "default/*"}"#,
    );
    eventually("the exemption", async || TcpSession::connect(address).await.ok()).await;
}
