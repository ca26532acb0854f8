//! `tidegate status`, `why` and `routes` with a user's own rights, and the dashboard of a scaler that does not lead.

use std::net::SocketAddr;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use crate::harness::{
    App, Browser, Certificate, Ingress, Namespace, PlainApp, Pod, Reply, SCALER_ADMIN_PORT, SYSTEM_NAMESPACE,
    app_image, body, command, eventually, kubectl, open, request, soon, system_object, tidegate,
    wait_gateways, wait_leader_and_follower,
};

/// A kubeconfig whose context `user` may view this namespace and nothing else.
async fn viewer(namespace: &Namespace) -> NamedTempFile {
    namespace.kubectl("create serviceaccount user").await.assert_success();
    namespace
        .kubectl(&format!(
            "create rolebinding user --clusterrole view --serviceaccount {}:user",
            namespace.name
        ))
        .await
        .assert_success();
    let token = namespace.kubectl("create token user").await.text();
    let mut config = kubectl("config view --minify --flatten -o json").await.json();
    let context =
        json!({"cluster": config["clusters"][0]["name"], "user": "user", "namespace": namespace.name});
    config["users"] = json!([{"name": "user", "user": {"token": token.trim()}}]);
    config["contexts"] = json!([{"name": "user", "context": context}]);
    config["current-context"] = "user".into();
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    file
}

/// Runs a command as the user of a [`viewer`], and returns its standard output and error.
async fn run_as(config: &NamedTempFile, line: &str) -> [String; 2] {
    let mut command = command(env!("CARGO_BIN_EXE_tidegate"), &format!("{line} --context user"));
    let output = soon(line, command.env("KUBECONFIG", config.path()).output()).await.unwrap();
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

/// Forwards a local port to a pod's dashboard, for as long as the process is kept.
async fn port_forward(pod: &Pod) -> (SocketAddr, Child) {
    let mut forward = command("kubectl", &format!("-n {SYSTEM_NAMESPACE} port-forward {} :9091", pod.name))
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(forward.stdout.take().unwrap()).lines();
    let line = soon("the forwarded port", lines.next_line()).await.unwrap().unwrap();
    // kubectl prints a line for each connection, and dies if nobody reads them.
    tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
    (line.split(' ').nth(2).unwrap().parse().unwrap(), forward)
}

async fn overview_at(address: SocketAddr) -> Reply {
    let request = request("GET", "127.0.0.1", "/overview.json").body(body("")).unwrap();
    Reply::read(open(address, request).await.unwrap()).await
}

#[tokio::test]
async fn a_viewer_of_one_namespace_sees_its_apps_over_all_gateways_and_no_others() {
    let namespace = App::asleep().env("APP_START_DELAY_MS", "3000").deploy("status").await;
    let config = viewer(&namespace).await;
    let run = async |line: &str| run_as(&config, line).await;
    let pods = wait_gateways(2).await;
    let (leader, follower) = wait_leader_and_follower(&pods).await;
    let stream = |address| {
        let request = request("GET", &namespace.host("app"), "/events?count=1000&every=500");
        open(address, request.body(body("")).unwrap())
    };
    let _streams = (stream(follower.address()).await.unwrap(), stream(leader.address()).await.unwrap());

    let revision = eventually("both streams and the whole start", async || {
        let overview: Value = serde_json::from_str(&run("status -o json").await[0]).ok()?;
        assert_eq!(overview["apps"].as_array().unwrap().len(), 1);
        let revision = overview["apps"][0]["revisions"][0].clone();
        (revision["running"] == 2 && revision["coldStarts"]["ready"] == 1).then_some(revision)
    })
    .await;
    let phases = revision["coldStart"]["phases"].as_array().unwrap();
    let names = ["scale_write", "scheduled", "image_pulled", "started", "ready", "first_byte"];
    assert_eq!(Vec::from_iter(phases.iter().map(|phase| &phase["phase"])), names);
    assert!(
        phases[..5].iter().map(|phase| phase["seconds"].as_f64().unwrap()).sum::<f64>() >= 3.0,
        "{revision}"
    );
    let [why, _] = run("why app").await;
    eprintln!("{why}");
    assert!(why.contains("ago by GET /events from ") && why.contains("image pulled"), "{why}");

    for line in ["status -A", "why app -n default"] {
        assert!(run(line).await[1].contains("forbidden"), "{line}");
    }
    let [table, note] = run("status --tidegate-namespace elsewhere").await;
    assert!(table.contains("app    awake   1/1    -         -      100% app-00001"), "{table}");
    assert!(note.contains("--tidegate-namespace"), "{note}");
    let proxy = format!(
        "get --raw /api/v1/namespaces/{SYSTEM_NAMESPACE}/services/https:tidegate-webhook:443/proxy/overview"
    );
    assert_eq!(kubectl(&format!("{proxy}?uids=app,,*")).await.json()["apps"], json!([]));
    assert!(!kubectl(&proxy).await.is_success, "an overview without UIDs is refused");
    assert!(tidegate("status -A").await.text().contains(&namespace.host("app")));

    assert!(leader.metric(SCALER_ADMIN_PORT, "tidegate_ready_pods").await >= Some(1.0));
    assert_eq!(follower.metric(SCALER_ADMIN_PORT, "tidegate_ready_pods").await, Some(0.0));
    assert_eq!(overview_at(SocketAddr::new(leader.ip, SCALER_ADMIN_PORT)).await.status, 403);
    let (dashboard, _forward) = port_forward(&follower).await;
    let overview = overview_at(dashboard).await.json();
    let ours = overview["apps"].as_array().unwrap().iter().find(|app| app["namespace"] == *namespace.name);
    assert_eq!([&overview["leader"]["gateways"], &ours.unwrap()["revisions"][0]["running"]], [2, 2]);
}

#[tokio::test]
async fn a_deployment_behind_an_ingress_works_with_status_why_stop_and_resume() {
    let namespace = Namespace::new("status-plain").await;
    let (host, labels) = (format!("{}.test", namespace.name), json!({"app": "web"}));
    let container =
        json!({"name": "web", "image": app_image(), "readinessProbe": {"tcpSocket": {"port": 8080}}});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let rule =
        json!({"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    let annotations = json!({"tidegate.dev/scale-target": "deployment/web"});
    for manifest in [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
            "spec": {"selector": {"matchLabels": labels}, "template": pod}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "annotations": annotations},
            "spec": {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}}),
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "web"},
            "spec": {"ingressClassName": "tidegate", "rules": [rule]}}),
    ] {
        namespace.apply(manifest).await;
    }
    let run = async |line: &str| tidegate(&format!("{line} -n {}", namespace.name)).await.text();
    let wait_output = async |line: &str, part: &str| {
        eventually(part, async || run(line).await.contains(part).then_some(())).await;
    };
    wait_output(
        "status",
        &format!("web    awake   1/1    0         0      100% deployment/web   http://{host}\n"),
    )
    .await;

    assert!(run("stop web --wait").await.ends_with("/web is stopped\n"));
    assert_eq!(namespace.object("deployment/web").await["spec"]["replicas"], 0);
    wait_output("why web", "It was stopped by hand").await;
    wait_output("status --tidegate-namespace elsewhere", "web    stopped   -").await;
    assert!(run("resume --all --wait").await.ends_with("/web is ready\n"));

    let visit = || namespace.send(request("GET", &host, "/cart").body(body("")).unwrap());
    eventually("an answer", async || (visit().await.status == 200).then_some(())).await;
    wait_output("why web", "ago by GET /cart from ").await;
}

#[tokio::test]
async fn routes_and_why_url_show_a_viewer_only_its_own_and_an_app_gets_only_a_url_that_is_served() {
    let own = Namespace::new("routes").await;
    let other = App::asleep().deploy_in(own.sibling("routes-other").await).await;
    let config = viewer(&own).await;
    let (secure, foreign) = (own.custom_host("secure"), own.custom_host("foreign"));
    let mut of_nginx = Ingress::to(&foreign, "web");
    of_nginx.0["spec"]["ingressClassName"] = "nginx".into();
    own.apply(
        PlainApp::deployment("web").with_scale_target().annotation("autoscaling.knative.dev/min-scale", "1"),
    )
    .await;
    own.apply(of_nginx).await;
    own.apply(Certificate::new(&[&secure]).secret("tls")).await;
    own.apply(Ingress::to(&secure, "web").tls(&secure, "tls")).await;
    let wait_output = async |line: &str, part: &str| {
        let output =
            async || Some(run_as(&config, line).await.concat()).filter(|output| output.contains(part));
        eventually(&format!("`{line}` to say {part:?}"), output).await
    };

    wait_output("status", &format!("https://{secure}\n")).await;
    let table = wait_output("routes", "web (1 ready)").await;
    assert!(
        table.contains("days left") && !table.contains(&foreign) && !table.contains(&other.name),
        "{table}"
    );
    wait_output("routes -A", "forbidden").await;
    wait_output(&format!("why https://{secure}/"), "It goes to web, which has 1 ready pod.").await;
    wait_output(&format!("why http://{foreign}/"), "It is not of Tidegate's class").await;

    let elsewhere = format!("why http://{}/", other.host("app"));
    wait_output(&elsewhere, "an object that you may not list").await;
    let [json, _] = run_as(&config, &format!("{elsewhere} -o json")).await;
    assert!(json.contains("verdict") && !json.contains(&other.name), "{json}");
    assert!(tidegate(&elsewhere).await.text().contains("It wakes app-00001"));
    let proxy =
        format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/services/https:tidegate-webhook:443/proxy/routes");
    // That is `{}`, which would ask for every route.
    assert!(!kubectl(&format!("get --raw {proxy}?query=e30")).await.is_success);
}

#[tokio::test]
async fn the_dashboard_keeps_the_days_savings_and_wakes_through_a_change_of_leader() {
    let namespace = App::asleep().deploy_in(Namespace::exclusive("history").await).await;
    let (leader, follower) = wait_leader_and_follower(&wait_gateways(2).await).await;
    let (dashboard, _forward) = port_forward(&follower).await;
    let wait_last_day = async |is_wanted: &dyn Fn(&Value, &Value) -> bool| {
        eventually("the last day", async || {
            let overview = Some(overview_at(dashboard).await).filter(|reply| reply.status == 200)?.json();
            let app = overview["apps"].as_array()?.iter().find(|app| app["namespace"] == *namespace.name)?;
            is_wanted(&overview["leader"], &app["lastDay"])
                .then(|| (overview["leader"].clone(), app["lastDay"].clone()))
        })
        .await
    };
    wait_last_day(&|_, day| day["savedPodSeconds"].as_u64() >= Some(2)).await;
    assert_eq!(namespace.get("app", "/before").await.status, 200);
    let (first, before) = wait_last_day(&|_, day| day["coldStarts"] == 1).await;
    let is_stored = async || {
        let stored = system_object("configmap/tidegate-history").await;
        stored["data"]["history.json"].as_str()?.contains("/before").then_some(())
    };
    eventually("the history to be stored", is_stored).await;
    let mut browser = Browser::on_dashboard(dashboard).await;
    browser.wait_text("#connection", "Live from 2 gateways").await;

    kubectl(&format!("-n {SYSTEM_NAMESPACE} delete pod {} --wait=false", leader.name)).await.assert_success();
    let (_, after) =
        wait_last_day(&|leader, day| leader["since"] != first["since"] && day["coldStarts"] == 1).await;
    assert!(
        after["savedPodSeconds"].as_u64() >= before["savedPodSeconds"].as_u64(),
        "{before}, then {after}"
    );
    wait_gateways(2).await;
    browser.wait_text("#connection", "Live from 2 gateways").await;
    browser.wait_text("#starts", &format!("{}/app-00001[^]*by GET /before", namespace.name)).await;
    browser.search("route-search", &namespace.host("app")).await;
    browser.wait_text("#route-rows", "Knative Service[^]*app-00001").await;
    browser.assert_legible("dashboard-cluster", 1400).await;
    browser.call("Browser.close", json!({})).await;
}
