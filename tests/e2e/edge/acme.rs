//! Certificates from ACME, against Pebble.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use super::*;
use crate::harness::{Ingress, Pebble, condition, request};

fn setup(settings: &Value) -> Setup {
    Setup::new().settings(settings).args(&["--tls-listen", "127.0.0.1:0"])
}

/// The certificate that is served for `host`, once it is one of Pebble's.
async fn wait_certificate(pebble: &Pebble, address: SocketAddr, host: &str) -> Vec<u8> {
    let connect = async || pebble.root.connect(address, host, "http/1.1").await.ok();
    let stream = eventually(&format!("a certificate for {host}"), connect).await;
    stream.get_ref().1.peer_certificates().unwrap()[0].to_vec()
}

#[tokio::test]
#[ignore = "needs pebble on PATH"]
async fn each_kind_of_host_gets_one_certificate_which_wakes_nothing_and_outlives_a_restart() {
    let pebble = Pebble::start("127.0.0.1", 3600).await;
    let mut settings = pebble.settings(pebble.address);
    settings["domain"] = "apps.test".into();
    settings["http-protocol"] = "redirected".into();
    let target = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "name": "shop"});
    let mapping = json!({"apiVersion": "serving.knative.dev/v1beta1", "kind": "DomainMapping", "metadata": {"name": "shop.test"}, "spec": {"ref": target}});
    let guarded = Ingress::to("wiki.test", "shop")
        .with("force-ssl-redirect", true)
        .with("whitelist-source-range", "192.0.2.1");
    let own = Certificate::new(&["own.test"]);
    let parts: [&dyn std::fmt::Display; 8] = [
        &app("shop"),
        &mapping,
        &guarded,
        &Ingress::to("own.test", "shop").tls("own.test", "own"),
        &own.secret("own"),
        &Ingress::new("any").path("*.any.test", "Prefix", "/", "shop"),
        &app("private").label("networking.knative.dev/visibility", "cluster-local"),
        &app("plain").annotation("networking.knative.dev/disable-external-domain-tls", "true"),
    ];
    let mut tidegate = setup(&settings).app(documents(&parts)).start().await;
    pebble.validation.send_to(tidegate.address);
    let tls = tidegate.listener("tls").await;
    for host in ["shop.default.apps.test", "shop.test", "wiki.test"] {
        wait_certificate(&pebble, tls, host).await;
    }
    own.connect(tls, "own.test", "h2").await.unwrap();
    assert_asleep(&tidegate, "shop");
    let is_issued =
        |object: &Value| condition(object, "CertificateProvisioned")["reason"] == "CertificateIssued";
    tidegate.wait_object("DomainMapping", "shop.test", is_issued).await;
    let record = std::fs::metadata(tidegate.path(".tidegate/acme/tidegate-acme.wiki.test.json")).unwrap();
    assert_eq!(record.permissions().mode() & 0o077, 0);

    let before = wait_certificate(&pebble, tls, "wiki.test").await;
    tidegate.stop(Signal::SIGTERM).await;
    tidegate.start_again().await;
    pebble.validation.send_to(tidegate.address);
    tidegate.write("apps/new.yaml", Ingress::to("new.test", "shop"));
    let tls = tidegate.listener("tls").await;
    wait_certificate(&pebble, tls, "new.test").await;
    assert_eq!(wait_certificate(&pebble, tls, "wiki.test").await, before);
    assert_eq!(pebble.orders(), 4);
}

#[tokio::test]
#[ignore = "needs pebble on PATH"]
async fn a_certificate_is_renewed() {
    let pebble = Pebble::start("127.0.0.1", 9).await;
    let parts =
        documents(&[&app("shop"), &Ingress::to("shop.test", "shop").with("server-alias", "store.test")]);
    let mut settings = pebble.settings(pebble.address);
    settings["domain"] = "svc.cluster.local".into();
    let mut tidegate = setup(&settings).app(parts).start().await;
    pebble.validation.send_to(tidegate.address);
    let tls = tidegate.listener("tls").await;
    let first = wait_certificate(&pebble, tls, "store.test").await;
    eventually("the renewal", async || {
        (wait_certificate(&pebble, tls, "store.test").await != first).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs pebble on PATH"]
async fn a_failure_is_shown_on_the_object_and_a_namespace_has_a_limit() {
    let pebble = Pebble::start("127.0.0.1", 3600).await;
    let mut settings = pebble.settings(pebble.address);
    settings["acme-max-hosts-per-namespace"] = 2.into();
    settings["domain"] = "apps.test".into();
    let untrusting = json!({"acme-directory": settings["acme-directory"], "domain": "apps.test"});
    let tidegate = setup(&untrusting).app(app("shop")).start().await;
    let wait_failure = async |words: &str| {
        let says_so =
            |service: &Value| condition(service, "CertificateReady")["message"].to_string().contains(words);
        tidegate.wait_object("Service", "shop", says_so).await
    };
    wait_failure("acme-ca-certificates").await;

    // The validation's relay has no target, as if the host's DNS pointed elsewhere.
    tidegate.write("settings.yaml", &settings);
    assert_eq!(condition(&wait_failure("The next try is at").await, "Ready")["status"], "True");
    tidegate.write("apps/more.yaml", Ingress::to("a.test", "shop").path("b.test", "Prefix", "/", "shop"));
    tidegate.wait_log("No certificate could be had for a.test: the CA says").await;
    tidegate.wait_log("No certificate is ordered for b.test").await;
    assert_eq!(pebble.orders(), 2);
    assert_eq!(responder(&send(tidegate.address, request("GET", "a.test", "/")).await), "shop");
}
