//! Several worker threads: what they share, and what they must not get wrong by not sharing it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tidegate_proto::{PoolId, Report};

use super::kit::{Mock, Standalone, Wire, pool};
use crate::harness::Setup;

async fn with_four_workers() -> Standalone {
    Standalone::start(&["--threads", "4"]).await
}

#[tokio::test]
async fn a_connection_to_the_app_is_reused_whichever_worker_a_client_has() {
    let (app, mut gateway) = (Mock::new().await, with_four_workers().await);
    gateway.set("app", app.pool()).await;
    let connections = Arc::new(AtomicUsize::new(0));
    let accepted = connections.clone();
    tokio::spawn(async move {
        loop {
            let mut upstream = app.accept().await;
            accepted.fetch_add(1, Ordering::SeqCst);
            tokio::spawn(async move {
                while upstream.try_through("\r\n\r\n").await.is_ok() {
                    upstream.answer("ok").await;
                }
            });
        }
    });
    // Clients that stay connected are spread over all the workers.
    let mut clients = Vec::new();
    for _ in 0..8 {
        let mut client = Wire::asking(&gateway, "GET /", &[]).await;
        assert_eq!(client.message().await.1, "ok");
        clients.push(client);
    }
    // It is one, unless the machine stalls for longer than an idle connection is kept.
    assert!(connections.load(Ordering::SeqCst) < 4, "each worker has opened its own");
}

#[tokio::test]
async fn the_requests_of_all_workers_are_balanced_and_counted_together() {
    let (apps, mut gateway) = ([Mock::new().await, Mock::new().await], with_four_workers().await);
    gateway.set("app", pool(&[apps[0].address(), apps[1].address()])).await;
    let mut clients = Vec::new();
    for running in 1..=8 {
        clients.push(Wire::asking(&gateway, "GET /", &[]).await);
        gateway.wait_running(running).await;
    }
    let running = |report: &Report| -> Vec<_> {
        report.pools.get(&PoolId::new("app")).iter().flat_map(|pool| pool.running.values().copied()).collect()
    };
    let report = gateway.report(|report| running(report).iter().sum::<u32>() == 8).await;
    assert_eq!(running(&report), [4, 4]);
}

#[tokio::test]
async fn a_port_that_another_gateway_has_is_refused() {
    let first = with_four_workers().await;
    let address = first.address.to_string();
    let mut second = Setup::gateway_alone().args(&["--threads", "4", "--listen", &address]).spawn();
    assert!(!second.wait_exit().await.success());
    assert!(second.logs().contains(&format!("cannot listen on {address}")), "{}", second.logs());
}
