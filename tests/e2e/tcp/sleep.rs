//! Connections wake an app, keep it awake and take its slots, as requests do.

use super::*;

async fn serve_db(app: Service) -> (Tidegate, SocketAddr) {
    let (tidegate, [address]) = behind_listeners(Setup::new(), ["db"], &[&tcp_route("db", "db"), &app]).await;
    (tidegate, address)
}

fn sleepy() -> Service {
    tcp_app("db").template_annotation("tidegate.dev/idle-timeout", "2s")
}

#[tokio::test]
async fn a_silent_connection_wakes_its_app_and_outlasts_both_the_idle_timeout_and_the_request_timeout() {
    let (tidegate, address) = serve_db(sleepy().spec("timeoutSeconds", 1)).await;
    assert_asleep(&tidegate, "db");
    let mut session = TcpSession::connect(address).await.unwrap();

    // This is said only of a connection that has been open for five seconds.
    let why =
        tidegate.wait_why("db", &format!("TCP port {} from 127.0.0.1 has been open", address.port())).await;
    assert!(why.contains("1 running, 0 held, 1 of them TCP") && why.contains("tcp-idle-after"), "{why}");
    assert!(tidegate.command("status").await.unwrap().contains(" TCP "));
    session.assert_echoes().await;
    drop(session);
    tidegate.wait_processes("db", 0).await;
}

#[tokio::test]
async fn what_a_held_client_sends_before_its_half_close_is_delivered_and_one_that_leaves_frees_its_place() {
    let (tidegate, address) = serve_db(tcp_app("db").env("APP_START_DELAY_MS", 3_600_000)).await;
    let (mut staying, leaving) =
        (TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap());
    staying.write_all(b"early\n").await.unwrap();
    staying.shutdown().await.unwrap();
    tidegate.wait_metric("tidegate_held_requests", 2).await;
    drop(leaving);
    tidegate.wait_metric("tidegate_held_requests", 1).await;

    // The held connection moves to the Revision that takes over the traffic.
    tidegate.edit(documents(&[&tcp_route("db", "db"), &tcp_app("db")])).await;
    let mut session = TcpSession::start(staying).await.unwrap();
    assert_eq!([session.read_line().await.unwrap(), session.read_line().await.unwrap()], ["early", "bye"]);
}

#[tokio::test]
async fn container_concurrency_holds_a_connection_until_another_has_ended() {
    let (tidegate, address) =
        serve_db(tcp_app("db").spec("containerConcurrency", 1).scaling("max-scale", 1)).await;
    let mut first = TcpSession::connect(address).await.unwrap();
    let second = tokio::spawn(TcpSession::connect(address));
    tidegate.wait_metric("tidegate_held_requests", 1).await;
    first.assert_echoes().await;
    assert!(!second.is_finished());
    drop(first);
    second.await.unwrap().unwrap().assert_echoes().await;
}

#[tokio::test]
async fn a_connection_is_no_load_while_it_is_silent_and_is_closed_when_the_app_sleeps() {
    let app = tcp_app("db").template_annotation("tidegate.dev/idle-timeout", "5s");
    let (tidegate, address) = serve_db(app.annotation("tidegate.dev/tcp-idle-after", "1s")).await;
    let mut session = TcpSession::connect(address).await.unwrap();
    // The first pause makes it silent, and the others together outlast the app's idle-timeout.
    for pause in [1500].into_iter().chain([250; 28]) {
        tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
        session.assert_echoes().await;
    }

    assert!(session.read_line().await.is_err());
    tidegate.wait_processes("db", 0).await;
    assert_ne!(TcpSession::connect(address).await.unwrap().pid, session.pid);
}

#[tokio::test]
async fn a_stop_refuses_new_connections_at_once_and_drains_the_open_ones() {
    let (tidegate, address) =
        serve_db(tcp_app("db").template_annotation("tidegate.dev/drain-timeout", "5s")).await;
    let mut session = TcpSession::connect(address).await.unwrap();
    tidegate.command("stop db").await.unwrap();
    eventually("the stop", async || TcpSession::connect(address).await.err()).await;
    session.assert_echoes().await;
    assert_refused(&tidegate, address, "Stopped").await;

    assert!(session.read_line().await.is_err());
    tidegate.wait_processes("db", 0).await;
    assert_eq!(tidegate.metric("tidegate_refusals_total", &[("reason", "DrainTimeout")]).await, 1.0);
}
