//! What becomes of a connection's bytes, and of its end.

use std::io::ErrorKind::ConnectionReset;

use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use super::*;

#[tokio::test]
async fn bytes_arrive_whole_and_in_order_however_they_are_written_and_a_half_close_passes() {
    let (tidegate, [address]) =
        behind_listeners(Setup::new(), ["db"], &[&tcp_route("db", "db"), &tcp_app("db")]).await;
    let mut total = 0;
    for seed in 0..12 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut sent = vec![0; random.random_range(0..2 << (2 * seed))];
        random.fill_bytes(&mut sent);
        let (mut reader, mut writer) = tokio::io::split(TcpSession::connect(address).await.unwrap().stream);
        let write = async {
            let mut rest = &sent[..];
            while !rest.is_empty() {
                let most = 1 << random.random_range(0..18);
                writer.write_all(rest.split_off(..rest.len().min(most)).unwrap()).await.unwrap();
            }
            writer.shutdown().await.unwrap();
        };
        let mut received = Vec::new();
        let ((), read) =
            soon("the echo", async { tokio::join!(write, reader.read_to_end(&mut received)) }).await;
        read.unwrap();
        assert!(received == [&sent[..], b"bye\n"].concat(), "seed {seed}");
        total += sent.len();
    }
    tidegate.wait_metric("tidegate_tcp_connections_total", 12).await;
    assert_eq!(tidegate.metric("tidegate_tcp_bytes_total", &[("direction", "upload")]).await, total as f64);
}

#[tokio::test]
async fn a_server_that_closes_its_half_still_gets_the_clients_bytes_and_a_reset_stays_a_reset() {
    let (listener, service) = server("db").await;
    let (_tidegate, [address]) =
        behind_listeners(Setup::new(), ["db"], &[&tcp_route("db", "db"), &service]).await;
    let connect = async || (TcpStream::connect(address).await.unwrap(), accept(&listener).await);

    let (mut client, mut app) = connect().await;
    app.shutdown().await.unwrap();
    assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    client.write_u8(7).await.unwrap();
    assert_eq!(app.read_u8().await.unwrap(), 7);

    for resets_client in [true, false] {
        let (client, app) = connect().await;
        let (mut resetting, mut other) = if resets_client { (client, app) } else { (app, client) };
        resetting.write_u8(7).await.unwrap();
        assert_eq!(other.read_u8().await.unwrap(), 7);
        resetting.set_zero_linger().unwrap();
        drop(resetting);
        assert_eq!(soon("the reset", other.read(&mut [0])).await.unwrap_err().kind(), ConnectionReset);
    }
}

#[tokio::test]
async fn a_client_that_vanishes_after_its_half_close_frees_its_slot_though_the_app_says_nothing() {
    let (listener, service) = server("db").await;
    let (tidegate, [address]) =
        behind_listeners(Setup::new(), ["db"], &[&tcp_route("db", "db"), &service]).await;
    let (mut client, mut app) = (TcpStream::connect(address).await.unwrap(), accept(&listener).await);
    client.shutdown().await.unwrap();
    assert_eq!(app.read(&mut [0]).await.unwrap(), 0);
    tidegate.wait_metric("tidegate_open_tcp_connections", 1).await;
    client.set_zero_linger().unwrap();
    drop(client);
    tidegate.wait_metric("tidegate_open_tcp_connections", 0).await;
}

#[tokio::test]
async fn weights_share_the_connections_and_a_missing_back_end_refuses_its_share() {
    let mut route = tcp_route("db", "blue");
    route["spec"]["rules"][0]["backendRefs"] = json!([
        {"name": "blue", "port": 80, "weight": 2},
        {"group": "serving.knative.dev", "kind": "Service", "name": "green"},
        {"name": "missing", "port": 80},
    ]);
    let (tidegate, [address]) =
        behind_listeners(Setup::new(), ["db"], &[&route, &tcp_app("blue"), &tcp_app("green")]).await;
    wait_route_reason(&tidegate, "TCPRoute", "db", "ResolvedRefs", "BackendNotFound").await;
    let mut apps = Vec::new();
    for _ in 0..4 {
        apps.push(TcpSession::connect(address).await.map_or("refused".into(), |session| session.app));
    }
    apps.sort();
    assert_eq!(apps, ["blue", "blue", "green", "refused"]);
}

#[tokio::test]
async fn the_app_learns_the_client_by_the_proxy_protocol_also_from_behind_a_load_balancer() {
    let app = |name, version| tcp_app(name).annotation("tidegate.dev/tcp-proxy-protocol", version);
    let setup = Setup::new().settings("{trusted-proxies: 127.0.0.1, proxy-protocol: true}");
    let parts: [&dyn Display; 4] =
        [&tcp_route("v1", "one"), &tcp_route("v2", "two"), &app("one", "v1"), &app("two", "v2")];
    let (_tidegate, [v1, v2]) = behind_listeners(setup, ["v1", "v2"], &parts).await;
    let from_balancer = async |address| {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(b"PROXY TCP4 192.0.2.1 192.0.2.99 4711 80\r\n").await.unwrap();
        TcpSession::start(stream).await.unwrap()
    };

    // The app echoes the header. This client is trusted but sends none, since it waits for the greeting.
    let mut direct = TcpSession::connect(v1).await.unwrap();
    let own_port = direct.stream.get_ref().local_addr().unwrap().port();
    assert_eq!(
        direct.read_line().await.unwrap(),
        format!("PROXY TCP4 127.0.0.1 127.0.0.1 {own_port} {}\r", v1.port())
    );
    let line = from_balancer(v1).await.read_line().await.unwrap();
    assert_eq!(line, format!("PROXY TCP4 192.0.2.1 192.0.2.99 4711 {}\r", v1.port()));
    let mut header = [0; 28];
    from_balancer(v2).await.stream.read_exact(&mut header).await.unwrap();
    assert_eq!(&header[..26], b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x63\x12\x67");
}

#[tokio::test]
async fn a_connection_outlives_its_route_and_holds_up_a_shutdown_and_is_then_logged() {
    let setup = Setup::new().settings("logging.enable-request-log: true");
    let (listener, service) = server("db").await;
    let (mut tidegate, [address]) =
        behind_listeners(setup, ["db"], &[&tcp_route("db", "db"), &service]).await;
    drop((TcpStream::connect(address).await.unwrap(), accept(&listener).await));
    assert!(tidegate.wait_log("bytes_received=0").await.contains(r#"service="db""#));
    let (mut client, mut app) = (TcpStream::connect(address).await.unwrap(), accept(&listener).await);
    tidegate.edit(&service).await;
    tidegate.signal(Signal::SIGTERM);
    eventually("the port to close", async || TcpStream::connect(address).await.err()).await;

    client.write_all(b"abc").await.unwrap();
    app.read_exact(&mut [0; 3]).await.unwrap();
    app.write_all(b"de").await.unwrap();
    client.read_exact(&mut [0; 2]).await.unwrap();
    drop((client, app, listener));
    assert!(tidegate.wait_exit().await.success());
    let line = tidegate.wait_log("bytes_received=3").await;
    for field in ["client=127.0.0.1", "bytes=2", &format!("port={}", address.port())] {
        assert!(line.contains(field), "{line}");
    }
}

#[tokio::test]
async fn a_port_that_is_not_open_yet_is_waited_for() {
    let port = crate::harness::Port::reserve();
    let parts: [&dyn Display; 2] = [&tcp_route("db", "db"), &service_at("db", port.address())];
    let (tidegate, [address]) = behind_listeners(Setup::new(), ["db"], &parts).await;
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_u8(7).await.unwrap();
    let has_failed =
        async || (tidegate.metric("tidegate_connect_failures_total", &[]).await > 1.0).then_some(());
    eventually("two attempts", has_failed).await;
    let listener = TcpListener::bind(port.address()).await.unwrap();
    assert_eq!(accept(&listener).await.read_u8().await.unwrap(), 7);
}
