//! The dashboard: who may load it, and what it shows in headless Chromium.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::edge::{serve, service_at};
use crate::gateway::kit::App;
use crate::harness::{
    Browser, Certificate, DEADLINE, Ingress, Load, Reply, Service, Setup, Tidegate, body, documents, host,
    http_route, in_namespace, open, request,
};

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const ROWS: &str = "[...document.querySelectorAll('tr.app')]";

#[tokio::test]
async fn the_dashboard_is_read_only_and_refuses_a_host_name_that_dns_could_rebind() {
    let tidegate = Tidegate::start(Service::new("shop").asleep()).await;
    tidegate.wait_ready("shop").await;
    let send = async |method, host, path| {
        let request = request(method, host, path).body(body("")).unwrap();
        Reply::read(open(tidegate.admin_address, request).await.unwrap()).await
    };
    for path in ["/", "/main.js", "/overview.json", "/routes.json"] {
        let reply = send("GET", "127.0.0.1", path).await;
        assert_eq!(reply.status, 200);
        assert!(reply.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
        assert_eq!(send("GET", "rebound.example", path).await.status, 403);
        assert_eq!(send("POST", "127.0.0.1", path).await.status, 405);
    }
    assert_eq!(send("GET", "prometheus.example", "/metrics").await.status, 200);
    assert_eq!(tidegate.get("127.0.0.1", "/overview.json").await.verdict(), (404, "NoRoute"));
}

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn the_dashboard_shows_traffic_rollouts_and_wakes_and_never_renders_markup() {
    let shop = Service::new("shop").annotation("serving.knative.dev/rollout-duration", "1h");
    let broken =
        Service::new("broken").container("command", json!(["sh", "-c", format!("echo '{MARKUP}'; exit 1")]));
    let others = documents(&[&broken, &Service::new("wiki").asleep()]);
    let mut tidegate = Tidegate::start(documents(&[&shop, &others])).await;
    tidegate.wait_ready("shop").await;
    tidegate.wait_ready("wiki").await;
    let mut browser = Browser::on_dashboard(tidegate.admin_address).await;
    browser.wait_text("#connection", "Live from 1 gateway").await;
    browser.wait_text("#rows", r"wiki\s+default\s+asleep\s+0/0").await;

    let load = Load::start(tidegate.address, &host("shop"), "/?sleep=100", 2);
    tidegate.edit(documents(&[&shop.env("VERSION", 2), &others])).await;
    tidegate.send(request("GET", "wiki", "/").header("user-agent", MARKUP).body(body("")).unwrap()).await;
    browser.wait_text("#rows", r"shop\s+default\s+rolling out\s+[\d.]+\s+\d/\d\s+\d\s+\d\s+9\d / \d").await;
    browser
        .wait_text("#starts", r"wiki-00001\s+[\d.]+ m?s\s+.*<img src=x .*\s+scale write[^]*first byte")
        .await;
    browser.wait_text("#rows", r"broken\s+default\s+failing[^]*exited with").await;
    browser.click("broken").await;
    browser.click("shop").await;
    browser
        .wait_text("#rows", r"<img src=x onerror=alert\(1\)>[^]*rollout-duration of 1h[^]*shop-00002")
        .await;
    browser.wait_text("#totals", r"Pod-hours saved\s+[\d.]+\s+[1-9][\d.]* m?s of sleep").await;
    browser
        .wait_for("document.images.length == 1 && document.activeElement.textContent == 'shopdefault'")
        .await;
    browser
        .wait_for("performance.getEntriesByType('resource').every(entry => entry.name.startsWith(origin))")
        .await;
    load.finish().await.assert_flawless();
    browser.assert_legible("dashboard", 1400).await;

    // The window is now a phone's, and the output that explains the failure must be on it with its lines intact.
    browser
        .wait_for(
            "[...document.querySelectorAll('.detail li, .detail pre, .state')]
                .every(part => part.getBoundingClientRect().right <= innerWidth)
            && getComputedStyle(document.querySelector('.detail pre')).whiteSpace == 'pre'",
        )
        .await;

    // A frozen Tidegate refuses no connection, so only the lack of answers shows that it has gone.
    tidegate.signal(Signal::SIGSTOP);
    browser.wait_for("(scrollTo(0, document.body.scrollHeight), scrollY > 0)").await;
    browser.wait_text("#connection", r"Out of date: this is from \d+ s ago").await;
    let is_plainly_stale = "document.getElementById('connection').getBoundingClientRect().top >= 0
        && getComputedStyle(document.querySelector('main')).filter == 'grayscale(1)'";
    browser.wait_for(is_plainly_stale).await;
    browser.assert_legible("dashboard-stale", 1400).await;
    tidegate.signal(Signal::SIGCONT);
    browser.wait_text("#connection", "Live from").await;
    tidegate.stop(Signal::SIGTERM).await;
    browser.wait_text("#connection", "Out of date.*cannot be reached").await;
    browser.call("Browser.close", json!({})).await;
}

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn the_dashboard_pages_searches_and_filters_a_thousand_apps() {
    let apps: String =
        (0..1000).map(|n| format!("---\n{}\n", Service::new(&format!("app-{n:03}")).asleep())).collect();
    let mut tidegate = Setup::new().app(apps).spawn();
    tidegate.wait_listening().await;
    let settled = async {
        while tidegate.logs().matches(" is ready at ").count() < 1000 {
            sleep(Duration::from_secs(1)).await;
        }
    };
    // A debug build on a loaded machine needs longer than the usual deadline for a thousand Services.
    timeout(DEADLINE * 10, settled).await.unwrap();
    let mut browser = Browser::on_dashboard(tidegate.admin_address).await;
    browser.wait_text("#states", "^1,000 asleep$").await;
    assert_eq!(browser.wait_for(&format!("{ROWS}.length")).await, 50);
    browser.click("Next").await;
    browser.wait_text("#pages", "51–100 of 1,000").await;
    browser.wait_text("#rows", "^app-050").await;

    tidegate.get("app-777", "/").await;
    browser.click("1 awake").await;
    browser
        .wait_for(&format!("{ROWS}.map(row => row.querySelector('button').firstChild.data) == 'app-777'"))
        .await;
    browser.click("1 awake").await;
    browser.search("search", "app-99").await;
    browser.wait_for(&format!("{ROWS}.length == 10")).await;
    assert_eq!(tidegate.command("status").await.unwrap().lines().count(), 1001);
    browser.call("Browser.close", json!({})).await;
}

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn rows_stay_put_while_they_are_read_and_the_search_survives_going_back() {
    let app = |name| Service::new(name).asleep().scaling("window", "10m");
    let namesake = in_namespace(app("zoo").0, "other");
    let tidegate = serve(Setup::new(), &[&app("ant"), &app("bee"), &app("zoo"), &namesake]).await;
    let mut browser = Browser::on_dashboard(tidegate.admin_address).await;
    let wait_order = async |browser: &mut Browser, order: &str| {
        browser
            .wait_for(&format!("{ROWS}.map(row => row.querySelector('button').textContent) == '{order}'"))
            .await;
    };
    browser.click("4 asleep").await;
    browser.click("zoodefault").await;
    tidegate.get("zoo", "/").await;
    tidegate.get("zoo.other.localhost", "/").await;
    browser.wait_text("#rows", r"zoo\s+default\s+awake[^]*zoo\s+other\s+awake").await;
    wait_order(&mut browser, "antdefault,beedefault,zoodefault,zooother").await;
    browser.wait_for("document.activeElement.textContent == 'zoodefault'").await;
    browser.wait_text("#starts", "other/zoo-00001[^]*default/zoo-00001").await;

    browser.click("zoodefault").await;
    browser.wait_for("document.activeElement.blur() ?? true").await;
    wait_order(&mut browser, "antdefault,beedefault").await;

    browser.search("search", "bee").await;
    browser.click("beedefault").await;
    browser.wait_for("document.querySelector('#rows a').click() ?? true").await;
    browser.wait_for("location.hostname == 'bee.default.localhost'").await;
    browser.wait_for("history.back() ?? true").await;
    browser
        .wait_for(&format!("document.getElementById('search').value == 'bee' && {ROWS}.length == 1"))
        .await;
    browser.call("Browser.close", json!({})).await;
}

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn the_dashboard_shows_routes_errors_and_a_refused_edit_without_a_click() {
    let backend = App::start().await;
    let secret = Certificate::new(&["shop.test"]).secret("shop-tls");
    let ingress = Ingress::to("plain.test", "plain").path("plain.test", "Prefix", "/old", "gone");
    let secure = Ingress::to("shop.test", "shop").tls("shop.test", "shop-tls");
    let shop = Service::new("shop").asleep();
    let others = documents(&[&ingress, &secure, &secret, &service_at("plain", backend.address)]);
    let tidegate = serve(Setup::new(), &[&shop, &others]).await;
    tidegate.command("stop shop --wait").await.unwrap();
    let mut browser = Browser::on_dashboard(tidegate.admin_address).await;
    for (host, path) in [("shop", "/"), ("shop.test", "/"), ("plain.test", "/?status=500")] {
        tidegate.get(host, path).await;
    }
    browser.wait_text("#rows", r"shop\s+default\s+stopped[^]*1 error in the last minute").await;
    browser.wait_text("#route-rows", r"shop.test\s+.*shop-tls, [\d,]+ days left[^]*503 Stopped").await;

    tidegate.write("apps/app.yaml", documents(&[&shop.scaling("window", "banana"), &others]));
    browser.wait_text("#warnings", "The files are refused[^]*banana").await;
    browser.assert_legible("dashboard-routes", 1400).await;
    browser.search("route-search", "https://plain.test/old").await;
    browser.wait_for("document.querySelectorAll('tr.route').length == 1").await;
    for pattern in [
        r"plain\s+1 ready",
        r"/old\s+503 BackendMissing",
        "1 error in the last minute",
        "Service default/gone does not exist",
    ] {
        browser.wait_text("#route-rows", pattern).await;
    }
    browser.call("Browser.close", json!({})).await;
}

#[tokio::test]
#[ignore = "needs chromium on PATH"]
async fn the_search_for_routes_finds_whatever_decides_on_an_address() {
    let backend = App::start().await;
    let many = (0..20)
        .fold(Ingress::new("many"), |many, n| many.path("many.test", "Prefix", &format!("/{n}"), "plain"));
    let many = many.path("many.test", "Prefix", "/last", "gone");
    let canary = Ingress::new("next").path("many.test", "Prefix", "/0", "plain").with("canary", true);
    let mut orphan = http_route("orphan", json!([]));
    orphan["spec"]["hostnames"] = json!(["lost.test"]);
    let fallback = Ingress::new("fallback").default_backend("plain");
    let tidegate =
        serve(Setup::new(), &[&many, &canary, &orphan, &service_at("plain", backend.address)]).await;
    tidegate.write("apps/fallback.yaml", fallback);
    let mut browser = Browser::on_dashboard(tidegate.admin_address).await;
    for (search, pattern) in [
        ("many.test:8080/api", r"/last\s+503 BackendMissing[^]*and 9 more"),
        ("http://lost.test?page=1", r"^\s*lost.test[^]*Not served[^]*Gateway default/web does not exist"),
        ("default/next", r"^\s*many.test[^]*A canary"),
        ("unknown.test", r"^\s*\*\s+default/fallback"),
    ] {
        browser.search("route-search", search).await;
        browser.wait_text("#route-rows", pattern).await;
    }
    browser.call("Browser.close", json!({})).await;
}
