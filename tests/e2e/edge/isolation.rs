//! A large or faulty object harms only itself, and each of its faults is reported.

use super::access::{USERS, as_user};
use super::gateway_api::{backend_refs, behind_gateway};
use super::*;
use crate::gateway::kit::App;
use crate::harness::{Ingress, condition, http_route, request};

/// The hash of the password `a tide of twenty letters`.
const BCRYPT: &str = "$2y$04$pIrgCCROLEOA0ipc4KcSFO719EaggdhpWEZ0bR2uzVVHQfQY3mxBO";

fn secret(name: &str, users: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"auth": users}})
}

fn with_paths(name: &str, host: &str, type_: &str, paths: impl IntoIterator<Item = String>) -> Ingress {
    paths.into_iter().fold(Ingress::new(name), |ingress, path| ingress.path(host, type_, &path, "app"))
}

fn with_password(ingress: Ingress, secret: &str) -> Ingress {
    ingress.with("auth-type", "basic").with("auth-secret", secret)
}

#[tokio::test]
async fn a_large_password_file_serves_many_paths_and_delays_no_other_route() {
    let backend = App::start().await;
    let users: String = (0..14_500).map(|number| format!("user{number}:{BCRYPT}\n")).collect();
    let big = with_paths("big", "big.test", "Prefix", (0..70).map(|number| format!("/p{number}")));
    let (big, users) = (with_password(big, "users"), secret("users", &users));
    let tidegate =
        serve(Setup::new(), &[&big, &users, &service_at("app", backend.address), &app("nap")]).await;
    let signing_in = |user| as_user("big.test", &format!("{user}:a tide of twenty letters")).uri("/p69");
    wait_responder(tidegate.address, "200", || signing_in("user14499")).await;
    assert_eq!(send(tidegate.address, signing_in("user14500")).await.status, 401);
    assert_eq!(responder(&tidegate.get("nap", "/").await), "nap");
    assert!(!tidegate.logs().contains("lost the"));
}

#[tokio::test]
async fn an_object_over_its_budget_is_closed_and_its_neighbours_are_served() {
    let backend = App::start().await;
    let ranges: Vec<_> =
        (0..12_000).map(|number| format!("127.0.{}.{}/32", number / 250, number % 250)).collect();
    let paths = |count| (0..count).map(|number| format!("/p{number}"));
    let listed = |count| {
        with_paths("listed", "shop.test", "Prefix", paths(count))
            .with("allowlist-source-range", ranges.join(","))
    };
    let patterns = (0..40).map(|number| format!("/r{number}/(a{{200}}){{100}}"));
    let patterns =
        with_paths("patterns", "shop.test", "ImplementationSpecific", patterns).with("use-regex", true);
    let patterns = patterns.path("shop.test", "ImplementationSpecific", "/(en|de)/page", "app");
    let others =
        documents(&[&Ingress::to("shop.test", "app"), &patterns, &service_at("app", backend.address)]);
    let tidegate = serve(Setup::new(), &[&listed(100), &others]).await;
    for name in ["listed", "patterns"] {
        let event = tidegate.wait_log(&format!("Ingress default/{name}: The route is blocked")).await;
        assert!(event.contains("more than 16 MiB. Split it"), "{event}");
    }
    for (path, expected) in [
        ("/p0", (503, "Blocked")),
        ("/p99/a", (503, "Blocked")),
        ("/R39/a", (503, "Blocked")),
        ("/other", (200, "")),
    ] {
        assert_eq!(tidegate.get("shop.test", path).await.verdict(), expected, "{path}");
    }
    tidegate.edit(documents(&[&listed(2), &others])).await;
    wait_responder(tidegate.address, "200", || request("GET", "shop.test", "/p0")).await;
}

#[tokio::test]
async fn a_hash_that_costs_too_much_blocks_its_own_route_alone() {
    let backend = App::start().await;
    let guarded = |name: &str| with_password(Ingress::to(&format!("{name}.test"), "app"), name);
    let costly = secret("costly", &format!("ada:{}", BCRYPT.replace("$04$", "$31$")));
    let rounds = secret("rounds", "ada:$6$rounds=999999999$OxGcFvxV4kU42C9i$x");
    let secrets = documents(&[&costly, &rounds, &secret("good", USERS), &service_at("app", backend.address)]);
    let tidegate =
        serve(Setup::new(), &[&guarded("costly"), &guarded("rounds"), &guarded("good"), &secrets]).await;
    for (name, fix) in [("costly", "a bcrypt cost of at most 14"), ("rounds", "at most 1000000 rounds")] {
        assert!(tidegate.wait_log(&format!("Secret default/{name} has a hash")).await.contains(fix));
        let reply = send(tidegate.address, as_user(&format!("{name}.test"), "ada:guess")).await;
        assert_eq!(reply.verdict(), (503, "Blocked"));
    }
    wait_responder(tidegate.address, "200", || as_user("good.test", "ada:a tide of twenty letters")).await;
}

#[tokio::test]
async fn password_guesses_at_many_paths_of_one_route_do_not_keep_another_routes_users_waiting() {
    const GUESSES: usize = 40;
    let backend = App::start().await;
    let slow = with_paths("slow", "slow.test", "Prefix", (0..GUESSES).map(|number| format!("/p{number}")));
    let good = with_password(Ingress::to("good.test", "app"), "good");
    let slow_users = secret("slow", &format!("ada:{}", BCRYPT.replace("$04$", "$10$")));
    let rest = documents(&[&slow_users, &secret("good", USERS), &service_at("app", backend.address)]);
    let tidegate = serve(Setup::new(), &[&with_password(slow, "slow"), &good, &rest]).await;
    wait_responder(tidegate.address, "401", || request("GET", "good.test", "/")).await;
    let mut guesses = tokio::task::JoinSet::new();
    for number in 0..GUESSES {
        guesses.spawn(send(tidegate.address, as_user("slow.test", "ada:guess").uri(format!("/p{number}"))));
    }
    assert_eq!(guesses.join_next().await.unwrap().unwrap().status, 401);
    assert_eq!(
        send(tidegate.address, as_user("good.test", "ada:a tide of twenty letters")).await.status,
        200
    );
    // Removes the guesses that have been answered by now.
    while guesses.try_join_next().is_some() {}
    assert!(!guesses.is_empty(), "the sign-in waited for every guess");
}

#[tokio::test]
async fn common_regexes_are_served_and_a_bad_one_is_named_by_check() {
    let backend = App::start().await;
    let paths = [r"/a/([\w-]{36})$", r"/b/(\w{24})$", r"/c/([\w.-]{1,64})$", r"/d/(.*)$", "/e/(?!x)"]
        .map(String::from);
    let ingress =
        with_paths("paths", "a.test", "ImplementationSpecific", paths).with("rewrite-target", "/to/$1");
    let tidegate = serve(Setup::new(), &[&ingress, &service_at("app", backend.address)]).await;
    for (prefix, rest) in
        [("a", "x".repeat(36)), ("b", "x".repeat(24)), ("c", "v1.2".into()), ("d", "a%0Ab".into())]
    {
        let reply = tidegate.get("a.test", &format!("/{prefix}/{rest}")).await;
        assert_eq!(reply.json()["uri"], format!("/to/{rest}"));
    }
    assert_eq!(tidegate.get("a.test", "/e/y").await.verdict(), (503, "Blocked"));
    tidegate.wait_log("this path is blocked").await;
    assert!(tidegate.logs().contains("spec.rules[4].http.paths[0].path"));
}

#[tokio::test]
async fn a_certificate_is_reported_as_unused_only_if_it_lists_no_host() {
    let certificate = Certificate::new(&["app.test"]);
    let listed = Ingress::to("app.test", "app").tls("app.test", "listed");
    let mut unlisted = Ingress::new("unlisted").default_backend("app");
    unlisted.0["spec"]["tls"] = json!([{"secretName": "unlisted"}]);
    let secrets = documents(&[&certificate.secret("listed"), &certificate.secret("unlisted")]);
    let tidegate = serve(Setup::new(), &[&listed, &unlisted, &secrets, &app("app")]).await;
    tidegate.wait_log("Secret default/unlisted is offered for no host").await;
    assert_eq!(tidegate.logs().matches("CertificateUnused").count(), 1);
}

#[tokio::test]
async fn each_missing_back_end_is_reported() {
    let ingress = Ingress::to("a.test", "first").path("a.test", "Prefix", "/b", "second");
    let route = http_route(
        "both",
        json!([{"backendRefs": backend_refs("third")}, {"backendRefs": backend_refs("fourth")}]),
    );
    let (tidegate, _) = behind_gateway(&[&ingress, &route]).await;
    for name in ["first", "second"] {
        tidegate.wait_log(&format!("Service default/{name} does not exist")).await;
    }
    let names_both = |route: &Value| {
        let resolved = condition(&json!({"status": route["status"]["parents"][0]}), "ResolvedRefs");
        ["third", "fourth"].iter().all(|name| resolved["message"].to_string().contains(name))
    };
    tidegate.wait_stored("HTTPRoute", "both", names_both).await;
}

#[tokio::test]
async fn a_mirror_that_gets_no_copies_is_reported() {
    let mirror =
        json!([{"type": "RequestMirror", "requestMirror": {"backendRef": backend_refs("vault")[0]}}]);
    let route = http_route("copied", json!([{"filters": mirror, "backendRefs": backend_refs("app")}]));
    let vault = app("vault").annotation(&crate::harness::nginx("allowlist-source-range"), "192.0.2.0/24");
    let (tidegate, _) = behind_gateway(&[&route, &vault, &app("app")]).await;
    assert!(tidegate.wait_log("default/vault gets no copies").await.ends_with("(MirrorSkipped)"));
}
