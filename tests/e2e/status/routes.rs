//! `tidegate routes` and `tidegate why URL`, and the route in the metrics and the access log.

use serde_json::{Value, json};

use super::empty_service;
use crate::edge::access::USERS;
use crate::edge::{app, assert_asleep, serve, service_at};
use crate::gateway::kit::App;
use crate::harness::{
    Certificate, Ingress, Port, Setup, Tidegate, body, eventually, gateway_with, http_route, plugin, request,
    with_plugins,
};

fn users() -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "users"}, "stringData": {"auth": USERS}})
}

impl Tidegate {
    /// The status and reason that `why` predicts. They are 200 and no reason if an app would get the request.
    async fn predict(&self, arguments: &str) -> (u16, String) {
        let output = self.command(&format!("why {arguments} -o json")).await.unwrap();
        let verdict = serde_json::from_str::<Value>(&output).unwrap()["verdict"].take();
        let of_backend = &verdict["matched"]["hosts"][0]["rules"][0]["backends"][0]["answer"];
        let answer = if verdict["refusal"].is_null() { of_backend } else { &verdict["refusal"] };
        (
            answer["status"].as_u64().unwrap_or(200) as u16,
            answer["reason"].as_str().unwrap_or_default().into(),
        )
    }
}

#[tokio::test]
async fn why_predicts_what_the_gateway_answers_to_every_host_path_and_method() {
    let backend = App::start().await;
    let site = Ingress::to("site.test", "plain")
        .path("site.test", "Prefix", "/empty", "empty")
        .path("site.test", "Exact", "/gone", "gone")
        .path("site.test", "Prefix", "/stopped", "stopped");
    let parts = Ingress::new("parts").path("*.parts.test", "Prefix", "/a", "plain");
    let moved = Ingress::to("moved.test", "plain").with("permanent-redirect", "https://site.test");
    let blocked = with_plugins(Ingress::to("blocked.test", "plain").0, "missing");
    let monitored = app("monitored").annotation("tidegate.dev/no-wake-paths", "*");
    let services = [service_at("plain", backend.address), empty_service("empty").to_string()];
    let objects: [&dyn std::fmt::Display; 8] =
        [&site, &parts, &moved, &blocked, &monitored, &app("stopped"), &services[0], &services[1]];
    let tidegate = serve(Setup::new(), &objects).await;
    tidegate.command("stop stopped --wait").await.unwrap();

    let mut reasons = std::collections::BTreeSet::new();
    for (host, paths) in [
        (
            "site.test",
            &[
                "/",
                "/empty/x",
                "/emptyish",
                "/gone",
                "/gone/",
                "//%73topped",
                "/empty/../stopped",
                "/a/..%2Fb",
            ][..],
        ),
        ("SITE.test.", &["/empty"]),
        ("x.parts.test", &["/a/b", "/b"]),
        ("y.x.parts.test", &["/a"]),
        ("moved.test", &["/"]),
        ("blocked.test", &["/"]),
        ("monitored.default.localhost", &["/"]),
        ("nobody.test", &["/"]),
    ] {
        for (path, method) in paths.iter().flat_map(|path| [(path, "GET"), (path, "POST")]) {
            let (status, reason) = tidegate.predict(&format!("http://{host}{path} -X {method}")).await;
            let reply = tidegate.send(request(method, host, path).body(body("")).unwrap()).await;
            let answered = (reply.status.as_u16(), reply.header("tidegate-reason").unwrap_or_default());
            assert_eq!((status, reason.as_str()), answered, "{method} {host}{path}");
            reasons.insert(reason);
        }
    }
    let expected = [
        "",
        "Asleep",
        "BackendMissing",
        "BadRequest",
        "Blocked",
        "NoEndpoints",
        "NoRoute",
        "Redirect",
        "Stopped",
    ];
    assert_eq!(Vec::from_iter(reasons), expected);
}

#[tokio::test]
async fn routes_and_why_name_plugins_back_ends_certificates_and_faults_and_wake_nothing() {
    let staff = plugin("staff", "basic-auth", json!({"secretRef": {"name": "users", "key": "auth"}}));
    let shop = Ingress::new("shop").path("shop.test", "Prefix", "/cart", "shop").tls("shop.test", "shop-tls");
    let shop = with_plugins(shop.path("shop.test", "Prefix", "/old", "gone").0, "staff");
    let secret = Certificate::new(&["shop.test"]).secret("shop-tls");
    let mut orphan = http_route("orphan", json!([{"backendRefs": [{"name": "shop", "port": 80}]}]));
    orphan["spec"]["hostnames"] = json!(["orphan.test"]);
    let tidegate = serve(Setup::new(), &[&app("shop"), &shop, &staff, &users(), &secret, &orphan]).await;

    let parts = [
        "shop.test",
        "ingress/shop",
        "basic-auth (default/staff)",
        "shop-00001 (asleep)",
        "shop-tls (",
        " days left)",
    ];
    let table = tidegate
        .wait_output("routes", &[&parts[..], &["Ingress default/shop has faults:", "ksvc/shop"]].concat())
        .await;
    assert!(!table.contains("svc.cluster.local"), "{table}");
    tidegate.wait_output("routes cluster --internal", &["shop.default.svc.cluster.local"]).await;
    let json = tidegate.command("routes -o json").await.unwrap();
    assert!(!json.contains("apr1") && !json.contains("PRIVATE KEY"), "{json}");

    for (url, parts) in [
        (
            "https://shop.test/cart/1",
            &[
                "meets a rule of the Ingress default/shop",
                "have not been tried: basic-auth",
                "It wakes shop-00001",
            ][..],
        ),
        ("shop.test/cart", &["308 Redirect", "It redirects to https://shop.test/cart."]),
        (
            "https://shop.test/",
            &["404 NoRoute", "shop.test has rules, but none takes GET /.", "for: /cart, /old"],
        ),
        ("https://shop.default.localhost", &["no answer (NoCertificate)", "acme-directory"]),
        (
            "http://shop.default.svc.cluster.local",
            &["Knative Service default/shop", "only inside the cluster"],
        ),
        (
            "orphan.test",
            &["No route serves orphan.test", "HTTPRoute default/orphan names this host, but is not served"],
        ),
    ] {
        tidegate.wait_output(&format!("why {url}"), parts).await;
    }
    for (line, error) in [
        ("why ssh://shop.test", "only http and https"),
        ("why http://[", "is no URL"),
        ("why shop -X POST", "give its URL"),
        ("why shop.test -H nonsense", "expected a header"),
    ] {
        assert!(tidegate.command(line).await.unwrap_err().contains(error), "{line}");
    }
    assert_asleep(&tidegate, "shop");
    assert_eq!(
        tidegate.metric("tidegate_route_requests_total", &[("route", "ingress/default/shop")]).await,
        0.0
    );
}

#[tokio::test]
async fn a_gateways_port_headers_and_weights_are_explained_without_using_up_a_turn() {
    let port = Port::reserve();
    let (address, backend) =
        (port.address(), |name, weight| json!({"name": name, "port": 80, "weight": weight}));
    let gateway = gateway_with(json!([{"name": "http", "port": address.port(), "protocol": "HTTP"}]));
    let by_header = json!({"matches": [{"headers": [{"name": "x-canary", "value": "1"}]}], "backendRefs": [backend("b", 1)]});
    let route = http_route("split", json!([by_header, {"backendRefs": [backend("a", 1), backend("b", 1)]}]));
    let tidegate = serve(Setup::new(), &[&app("a"), &app("b"), &gateway, &route]).await;
    let why = format!("why http://any.test:{}/", address.port());
    tidegate
        .wait_output(&format!("{why} -H x-canary:1"), &["with header x-canary = 1", "It wakes b-00001"])
        .await;

    let mut responders = Vec::new();
    for _ in 0..2 {
        tidegate.wait_output(&why, &["HTTPRoute default/split", "With a chance of 50% it"]).await;
        responders
            .push(crate::edge::responder(&crate::edge::send(address, request("GET", "any.test", "/")).await));
    }
    responders.sort();
    assert_eq!(responders, ["a", "b"]);
}

#[tokio::test]
async fn a_routes_series_have_its_configured_host_and_outlast_an_edit_but_not_the_route() {
    const REQUESTS: &str = "tidegate_route_requests_total";
    let backend = App::start().await;
    let (plain, site) = (
        service_at("plain", backend.address),
        Ingress::new("site").path("*.site.test", "Prefix", "/", "plain"),
    );
    let tidegate = serve(Setup::new(), &[&site, &plain]).await;
    for (host, status) in
        [("a.site.test", 200), ("b.site.test", 502), ("c.site.test", 598), ("d.site.test", 599)]
    {
        tidegate.get(host, &format!("/?status={status}")).await;
    }
    tidegate.edit(format!("{}\n---\n{plain}", site.path("*.site.test", "Prefix", "/new", "plain"))).await;
    tidegate.wait_output("routes site", &["/new"]).await;
    tidegate.wait_output("why x.site.test", &["this host had 4 requests, and 3 got a 5xx"]).await;
    for (code, count) in [("200", 1.0), ("502", 1.0), ("5xx", 2.0)] {
        let labels = [
            ("namespace", "default"),
            ("route", "ingress/default/site"),
            ("host", "*.site.test"),
            ("code", code),
        ];
        assert_eq!(tidegate.metric(REQUESTS, &labels).await, count, "{code}");
    }
    assert!(!tidegate.admin("/metrics").await.text().contains("a.site.test"));

    tidegate.edit(plain).await;
    let is_gone = async || (!tidegate.admin("/metrics").await.text().contains("site.test")).then_some(());
    eventually("the series to go", is_gone).await;
}

#[tokio::test]
async fn the_access_log_has_the_route_the_pod_the_referrer_and_only_a_user_who_has_signed_in() {
    let ingress = Ingress::to("shop.test", "shop").with("auth-type", "basic").with("auth-secret", "users");
    let setup = Setup::new().settings("logging.enable-request-log: true").args(&["--log-format", "json"]);
    let tidegate = serve(setup, &[&app("shop"), &ingress, &users()]).await;
    let logged = async |path: &str, password: &str| {
        let credentials =
            base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("ada:{password}"));
        let get = request("GET", "shop.test", path).header("authorization", format!("Basic {credentials}"));
        tidegate
            .send(get.header("referer", "https://from.test/page?token=secret").body(body("")).unwrap())
            .await;
        serde_json::from_str::<Value>(&tidegate.wait_log(&format!(r#""path":"{path}""#)).await).unwrap()
    };
    let line = logged("/admitted", "a tide of twenty letters").await;
    assert_eq!(
        [&line["route"], &line["user"], &line["referer"]],
        ["ingress/default/shop", "ada", "https://from.test/page"]
    );
    assert!(line["pod"].as_str().unwrap().starts_with("shop-00001"), "{line}");
    let line = logged("/refused", "a guess").await;
    assert!(line["status"] == 401 && line["user"].is_null() && line["pod"].is_null(), "{line}");
}
