//! `tidegate stop` and `resume` against `tidegate run`.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{HTML, STOPPED, config_map};
use crate::gateway::kit::open_body;
use crate::harness::{Reply, Service, Setup, Tidegate, body, documents, open, request};

impl Tidegate {
    /// The Services that have the `stopped` annotation.
    fn stopped_services(&self) -> Vec<String> {
        let is_stopped = |name: &String| {
            self.object("Service", name).unwrap()["metadata"]["annotations"][STOPPED] == "true"
        };
        self.names("Service").into_iter().filter(is_stopped).collect()
    }

    /// Sends twenty requests, and returns how many of them `shop-a` and `shop-b` answered.
    async fn request_counts(&self) -> [usize; 2] {
        let mut counts = [0, 0];
        for _ in 0..20 {
            counts[usize::from(self.get("shop", "/").await.json()["env"]["K_REVISION"] == "shop-b")] += 1;
        }
        counts
    }
}

/// Runs `first` as `shop-a` with 90%, and again as `shop-b` with 10% and the tag `next`.
async fn start_with_split(first: Service, others: &str) -> (Tidegate, Service) {
    let tidegate = Tidegate::start(documents(&[&first.clone().revision_name("shop-a"), &others])).await;
    tidegate.wait_ready("shop").await;
    let both = first.revision_name("shop-b").traffic(json!([
        {"revisionName": "shop-a", "percent": 90},
        {"revisionName": "shop-b", "percent": 10, "tag": "next"},
    ]));
    tidegate.edit(documents(&[&both, &others])).await;
    tidegate.wait_ready("shop").await;
    (tidegate, both)
}

#[tokio::test]
async fn a_stop_drains_and_survives_edits_and_a_crash_and_a_resume_restores_the_split() {
    let shop =
        Service::new("shop").scaling("min-scale", 2).scaling("max-scale", 2).spec("containerConcurrency", 1);
    let page = config_map("off", json!({"page.html": "<p>{{name}} is off"})).to_string();
    let (mut tidegate, shop) =
        start_with_split(shop.annotation("tidegate.dev/stop-page", "off"), &page).await;
    let uploads = [open_body(), open_body()].map(|(chunks, upload)| {
        (chunks, tokio::spawn(tidegate.send(request("POST", "next-shop", "/").body(upload).unwrap())))
    });
    tidegate.wait_running(2).await;
    let held = tokio::spawn(tidegate.send_with_headers("next-shop", "GET /", &[HTML]));
    tidegate.wait_held(1).await;

    let timed_out = tidegate.command("stop shop --wait --timeout 2s").await.unwrap_err();
    assert!(timed_out.contains("gave up waiting"), "{timed_out}");
    let held = held.await.unwrap();
    assert_eq!((held.verdict(), held.text().as_str()), ((503, "Stopped"), "<p>shop is off"));
    for (chunks, running) in uploads {
        drop(chunks);
        assert_eq!(running.await.unwrap().status, 200);
    }
    assert!(
        tidegate.command("stop shop --wait").await.unwrap().ends_with("Service default/shop is stopped\n")
    );
    tidegate.wait_processes("shop", 0).await;

    tidegate.edit(documents(&[&shop.label("edited", "yes"), &page])).await;
    tidegate.stop(Signal::SIGKILL).await;
    tidegate.start_again().await;
    for host in ["shop", "next-shop"] {
        assert_eq!(tidegate.send_with_headers(host, "GET /", &[HTML]).await.text(), "<p>shop is off");
    }
    assert!(tidegate.processes("shop").is_empty());

    assert!(tidegate.command("resume shop --wait").await.unwrap().ends_with("is ready\n"));
    assert_eq!(tidegate.processes("shop").len(), 4);
    assert_eq!(tidegate.names("Revision"), ["shop-a", "shop-b"]);
    assert_eq!(tidegate.request_counts().await, [18, 2]);
}

#[tokio::test]
async fn a_stopped_revision_leaves_its_share_to_the_others_and_shows_its_services_page() {
    let page = config_map("off", json!({"page.txt": "off"})).to_string();
    let (tidegate, _) =
        start_with_split(Service::new("shop").asleep().annotation("tidegate.dev/stop-page", "off"), &page)
            .await;
    tidegate.command("stop revision/shop-b --wait").await.unwrap();
    assert_eq!(tidegate.wait_status_and_reason("next-shop", (503, "Stopped")).await.text(), "off");
    assert_eq!(tidegate.request_counts().await, [20, 0]);

    tidegate.command("stop revision/shop-a --wait").await.unwrap();
    assert_eq!(tidegate.wait_status_and_reason("shop", (503, "Stopped")).await.text(), "off");
    tidegate.command("resume revision/shop-a revision/shop-b --wait").await.unwrap();
    assert_eq!(tidegate.request_counts().await, [18, 2]);
}

#[tokio::test]
async fn a_stopped_revision_is_not_collected_until_it_is_resumed() {
    let shop = |name| Service::new("shop").asleep().revision_name(name);
    let settings = "{min-non-active-revisions: 0, max-non-active-revisions: 0}";
    let tidegate = Setup::new().settings(settings).app(shop("shop-a")).start().await;
    tidegate.wait_ready("shop").await;
    tidegate.command("stop revision/shop-a").await.unwrap();
    for name in ["shop-b", "shop-c"] {
        tidegate.edit(shop(name)).await;
        tidegate.wait_ready("shop").await;
    }
    tidegate.wait_revisions(&["shop-a", "shop-c"]).await;
    tidegate.command("resume revision/shop-a").await.unwrap();
    tidegate.wait_revisions(&["shop-c"]).await;
}

#[tokio::test]
async fn services_are_chosen_by_label_or_namespace_and_a_typo_changes_nothing() {
    let service = |name, team| Service::new(name).asleep().label("team", team);
    let mut remote = service("remote", "red");
    remote.0["metadata"]["namespace"] = "other".into();
    let tidegate =
        Tidegate::start(documents(&[&service("cart", "red"), &service("blog", "blue"), &remote])).await;

    for (line, words) in [
        ("stop blog carts", "did you mean \"cart\"?"),
        ("stop -l team=green", "no Service matches"),
        ("stop --selector=", "is not like"),
        ("stop other/far", "goes after -n"),
        ("stop", "required"),
    ] {
        let error = tidegate.command(line).await.unwrap_err();
        assert!(error.contains(words), "{line}: {error}");
    }
    assert!(tidegate.stopped_services().is_empty());
    for (line, stopped) in [
        ("stop -l team=red", &["cart"][..]),
        ("stop --all -n other", &["cart", "remote"]),
        ("stop --all", &["blog", "cart", "remote"]),
        ("resume -l team!=blue", &["blog", "remote"]),
    ] {
        tidegate.command(line).await.unwrap();
        assert_eq!(tidegate.stopped_services(), stopped, "{line}");
    }
}

#[tokio::test]
async fn the_admin_port_refuses_commands_from_browsers() {
    let tidegate = Tidegate::start(Service::new("shop").asleep()).await;
    let send = async |method, host, header: (&str, &str)| {
        let head = request(method, host, "/control/default/services/shop/stopped").header(header.0, header.1);
        Reply::read(open(tidegate.admin_address, head.body(body("")).unwrap()).await.unwrap()).await.status
    };
    for (method, host, header, status) in [
        ("PUT", "127.0.0.1", ("origin", "http://page.example"), 403),
        ("OPTIONS", "127.0.0.1", ("origin", "null"), 403),
        ("PUT", "127.0.0.1", ("sec-fetch-site", "same-origin"), 403),
        ("PUT", "rebound.example", HTML, 403),
        ("POST", "127.0.0.1", HTML, 404),
        ("GET", "127.0.0.1", HTML, 404),
    ] {
        assert_eq!(send(method, host, header).await, status, "{method} to {host} with {header:?}");
    }
    assert!(tidegate.stopped_services().is_empty());
    assert_eq!(send("PUT", "127.0.0.1", HTML).await, 200);
    assert_eq!(tidegate.stopped_services(), ["shop"]);
}

#[tokio::test]
async fn the_admin_port_of_a_gateway_takes_no_commands() {
    let mut gateway = Setup::gateway_alone().spawn();
    gateway.wait_listening().await;
    let put = request("PUT", "127.0.0.1", "/control/default/services/shop/stopped").body(body("")).unwrap();
    assert_eq!(open(gateway.admin_address, put).await.unwrap().status(), 405);
    assert!(gateway.command("stop shop").await.unwrap_err().contains("404"));
}
