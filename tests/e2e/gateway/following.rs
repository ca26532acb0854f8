//! The gateway's side of its conversation with the scaler.

use std::time::Duration;

use tidegate_proto::{EndpointId, PoolId, Report, RouteId, Update};

use super::kit::{Alone, App, Client, pool, route};

const STREAM: &str = "/events?every=3600000";

fn running(report: &Report) -> u32 {
    report.pools.values().flat_map(|pool| pool.running.values()).sum()
}

#[tokio::test]
async fn it_is_unready_only_before_its_first_table() {
    let (app, mut gateway) = (App::start().await, Alone::start(&[]).await);
    assert_eq!(gateway.admin("/healthz").await.status, 200);
    assert_eq!(gateway.admin("/readyz").await.status, 503);
    assert_eq!(gateway.get("app", "/").await.verdict(), (503, "NotReady"));
    gateway.set("app", app.pool()).await;

    gateway.send_line("{\"not\": \"an update\"}").await;
    gateway.wait_log("cannot understand the scaler").await;
    gateway.hang_up();
    assert_eq!(gateway.admin("/readyz").await.status, 200);
    assert_eq!(gateway.get("app", "/").await.status, 200);

    gateway.set("other", app.pool()).await;
    assert_eq!(gateway.get("other", "/").await.status, 200);
    assert_eq!(gateway.get("app", "/").await.verdict(), (404, "NoRoute"), "a new connection starts afresh");
}

#[tokio::test]
async fn a_held_request_is_reported_as_load_until_its_client_leaves() {
    let mut gateway = Alone::serving([("app", pool(&[])), ("idle", pool(&[]))]).await;
    let request = tokio::spawn(gateway.get("app", "/"));
    let first = gateway.report(|report| !report.pools.is_empty()).await;
    assert_eq!(
        first.pools.iter().map(|(id, pool)| (id.as_str(), pool.held)).collect::<Vec<_>>(),
        [("app", 1)]
    );

    let partial = gateway.report(|report| report.second.is_some()).await;
    let whole = gateway.report(|report| report.second.is_some()).await;
    assert!(whole.second > partial.second);
    assert_eq!(whole.pools[&PoolId::new("app")].load.concurrency, 1.0);

    request.abort();
    gateway.report(|report| report.second.is_some() && report.pools.is_empty()).await;
}

#[tokio::test]
async fn a_draining_or_removed_instance_is_reported_until_its_last_request_ends() {
    let app = App::start().await;
    let mut gateway = Alone::serving([("app", app.pool())]).await;
    let stream = Client::Http1.open_get(&gateway, "app", STREAM).await;

    let mut draining = app.pool();
    draining.endpoints[0].draining = true;
    let report = gateway.set("app", draining).await;
    assert_eq!(report.pools[&PoolId::new("app")].running, [(EndpointId::new("0"), 1)].into());
    let held = tokio::spawn(gateway.get("app", "/"));
    gateway.wait_held(1).await;

    let removal = Update { pools: [(PoolId::new("app"), None)].into(), ..Update::default() };
    assert_eq!(running(&gateway.update(removal).await), 1);
    assert_eq!(held.await.unwrap().verdict(), (503, "NoBackend"));
    drop(stream);
    gateway.report(|report| running(report) == 0).await;
}

#[tokio::test]
async fn a_request_held_for_a_removed_pool_follows_its_route() {
    let app = App::start().await;
    let mut gateway = Alone::serving([("app", pool(&[])), ("successor", app.pool())]).await;
    let held = tokio::spawn(gateway.get("app", "/"));
    gateway.wait_held(1).await;
    let routes = [(RouteId::new("app"), Some(route("app", "successor")))].into();
    gateway.update(Update { routes, pools: [(PoolId::new("app"), None)].into(), ..Update::default() }).await;
    assert_eq!(held.await.unwrap().status, 200);
}

#[tokio::test]
async fn requests_wait_while_the_slots_have_lapsed() {
    let app = App::start().await;
    let mut limited = app.pool();
    limited.endpoints[0].slots = Some(1);
    let mut gateway = Alone::serving([("app", limited), ("unlimited", app.pool())]).await;
    let report = gateway.update(Update { slots_until: Some(Duration::ZERO), ..Update::default() }).await;
    let held = tokio::spawn(gateway.get("app", "/"));
    gateway.wait_held(1).await;
    assert_eq!(gateway.get("unlimited", "/").await.status, 200);

    let slots_until = Some(report.clock + Duration::from_secs(300));
    gateway.update(Update { slots_until, ..Update::default() }).await;
    assert_eq!(held.await.unwrap().status, 200);
}
