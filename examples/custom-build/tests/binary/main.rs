//! Both builds, through their commands and their gateways.

mod harness;

use std::process::Command;

use harness::{Tidegate, check, echo_app, eventually};
use serde_json::{Value, json};

const EXAMPLE: &str = env!("CARGO_BIN_EXE_custom-tidegate");
const WITH_TEST_PLUGINS: &str = env!("CARGO_BIN_EXE_tidegate-with-test-plugins");
const APP: &str = include_str!("../../app.yaml");
const HELLO: &str = "hello.default.localhost";

/// A Plugin that is named after its type.
fn plugin(type_: &str, config: Value) -> Value {
    json!({"apiVersion": "tidegate.dev/v1", "kind": "Plugin", "metadata": {"name": type_}, "spec": {"type": type_, "config": config}})
}

/// A Service that sleeps until its first request, and then greets its own name.
fn greeter(name: &str, plugins: &str) -> Value {
    let container = json!({"image": "tidegate", "command": [EXAMPLE, "hello", "--target", name]});
    let asleep = json!({"annotations": {"autoscaling.knative.dev/initial-scale": "0"}});
    json!({
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Service",
        "metadata": {"name": name, "annotations": {"tidegate.dev/plugins": plugins}},
        "spec": {"template": {"metadata": asleep, "spec": {"containers": [container]}}},
    })
}

/// Runs the second build with `echo.test` behind these Plugins.
fn start(plugins: &str, objects: &[Value]) -> Tidegate {
    Tidegate::start(WITH_TEST_PLUGINS, &json!([&echo_app(plugins), objects].concat()).to_string())
}

#[test]
fn check_and_the_reference_know_the_new_type() {
    assert_eq!(check(EXAMPLE, APP), Ok(()));
    let error = check(EXAMPLE, &APP.replace("/login", "login")).unwrap_err();
    assert_eq!(
        error,
        "app.yaml:8:19: error: spec.config.exceptPaths[0]: it is no path\n  fix: start it with /\n"
    );
    assert!(check(WITH_TEST_PLUGINS, APP).unwrap_err().contains("there is no plugin type \"read-only\""));

    let reference = Command::new(EXAMPLE).arg("plugin-types").output().unwrap().stdout;
    assert!(
        String::from_utf8(reference)
            .unwrap()
            .contains("| `exceptPaths` | list of string | `[]` | The paths that")
    );
}

#[test]
fn the_new_type_is_configured_by_its_plugin_object_and_follows_edits() {
    let tidegate = Tidegate::start(EXAMPLE, APP);
    assert_eq!(tidegate.get(HELLO, "/").body, "Hello World!\n");
    assert_eq!(tidegate.send(HELLO, "POST /login", "", "").status, 200);
    let refused = tidegate.send(HELLO, "POST /order", "", "");
    assert!(refused.status == 403 && refused.head.contains("tidegate-reason: readonly"), "{refused:?}");
    tidegate.wait_metric("read_only_refusals_total{plugin=\"default/frozen\"} 1");

    tidegate.edit(&APP.replace("/login", "/order"));
    eventually("the edit", || (tidegate.send(HELLO, "POST /order", "", "").status == 200).then_some(()));
}

#[test]
fn a_plugin_of_the_first_release_runs_all_four_of_its_hooks() {
    let tidegate = start("released", &[plugin("released", json!({}))]);
    assert_eq!(tidegate.get("echo.test", "/private").status, 403);
    assert_eq!(tidegate.get("echo.test", "/").status, 401);
    let response = tidegate.send("echo.test", "GET /", "X-Token: 1\r\nX-User: eve\r\n", "");
    assert!(response.head.contains("x-released: yes"), "{response:?}");
    assert!(response.body.contains("x-user: ada"), "{response:?}");
    assert!(!response.body.contains("eve") && !response.body.contains("x-token"), "{response:?}");
}

#[test]
fn a_reply_is_sent_as_it_is_but_never_ahead_of_an_access_rule() {
    let tidegate = start(
        "canned, released",
        &[plugin("canned", json!({"text": "secret"})), plugin("released", json!({}))],
    );
    assert_eq!(tidegate.get("echo.test", "/canned").status, 401);
    let response = tidegate.send("echo.test", "GET /canned", "X-Token: 1\r\n", "");
    assert_eq!((response.status, response.body.as_str()), (200, "secret"));
}

#[test]
fn typed_state_reaches_both_body_filters_and_the_end_of_the_request() {
    let tidegate = start("shout", &[plugin("shout", json!(null))]);
    assert!(tidegate.send("echo.test", "POST /", "", "high tide").body.ends_with("\n\nhigh tide"));
    assert!(tidegate.send("echo.test", "POST /?shout", "", "high tide").body.ends_with("\n\nHIGH_TIDE!"));
    tidegate.wait_metric("shouts_total{status=\"200\"} 1");
}

#[test]
fn a_chosen_back_end_is_woken_and_runs_its_own_plugins() {
    let paths = json!({"/a": {"name": "a"}, "/b": {"group": "serving.knative.dev", "name": "b"}, "/c": {"name": "c"}});
    let objects = [
        plugin("choose", json!({"paths": paths})),
        plugin("released", json!({})),
        greeter("a", ""),
        greeter("b", "released"),
    ];
    let tidegate = start("choose", &objects);
    for name in ["a", "b"] {
        eventually(name, || {
            tidegate.log().contains(&format!("Service default/{name} is ready")).then_some(())
        });
    }
    assert_eq!(tidegate.get("echo.test", "/a").body, "Hello a!\n");
    assert_eq!(tidegate.get("echo.test", "/b").status, 401);
    assert_eq!(tidegate.send("echo.test", "GET /b", "X-Token: 1\r\n", "").body, "Hello b!\n");
    assert_eq!(tidegate.get("echo.test", "/c").status, 503);
    assert!(tidegate.get("echo.test", "/d").body.starts_with("get /d"));
}

#[test]
fn the_http_client_wakes_a_sleeping_app() {
    let ask = plugin("ask", json!({"url": "http://oracle.default.svc.cluster.local/"}));
    let tidegate = start("ask", &[ask, greeter("oracle", "")]);
    eventually("the route", || tidegate.log().contains("Service default/oracle is ready").then_some(()));
    assert!(!tidegate.log().contains("greeting oracle"), "it was not asleep");
    assert!(tidegate.get("echo.test", "/").body.contains("x-answer: hello oracle!"));
}

#[test]
fn a_panic_costs_only_its_own_config_route_or_request() {
    let faulty = |stage| plugin("faulty", json!({"stage": stage}));
    assert!(
        check(WITH_TEST_PLUGINS, &faulty("validate").to_string())
            .unwrap_err()
            .contains("panicked on this config")
    );

    let tidegate = start("faulty", &[faulty("build"), greeter("hello", "")]);
    assert_eq!(tidegate.get("echo.test", "/").status, 500);
    assert_eq!(tidegate.get(HELLO, "/").status, 200);

    let tidegate = start("faulty", &[faulty("request")]);
    for (path, status) in [("/panic", 500), ("/", 200), ("/panic", 500), ("/", 200)] {
        assert_eq!(tidegate.get("echo.test", path).status, status);
    }
}
