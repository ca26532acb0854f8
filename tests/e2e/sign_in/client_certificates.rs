//! Client certificates by ingress-nginx's `auth-tls-*` annotations, with curl as the client.

use rcgen::{CertificateParams, DnType};

use super::*;
use crate::harness::{Authority, Certificate, Ingress, eventually};

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// The certificate and its key, as one file.
fn issue(params: &CertificateParams, authority: &Authority) -> String {
    let Certificate { pem, key } = authority.issue(params);
    pem + &key
}

#[tokio::test]
#[ignore = "needs curl on PATH"]
async fn only_a_valid_certificate_of_the_hosts_own_authority_wakes_the_app() {
    let (staff, server) = (Authority::new(), Certificate::new(&["shop.test", "maybe.test", "open.test"]));
    let ingress = |host| Ingress::to(host, "shop").tls(host, "server").with("ssl-redirect", false);
    let required = ingress("shop.test")
        .with("auth-tls-secret", "default/staff")
        .with("auth-tls-match-cn", "CN=(ada|old)");
    let optional = ingress("maybe.test")
        .with("auth-tls-secret", "default/staff")
        .with("auth-tls-verify-client", "optional");
    let mut expired = named("old");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let setup = Setup::new()
        .args(&["--tls-listen", "127.0.0.1:0"])
        .file("server.pem", &server.pem)
        .file("ada.pem", issue(&named("ada"), &staff))
        .file("eve.pem", issue(&named("eve"), &staff))
        .file("expired.pem", issue(&expired, &staff))
        .file("forged.pem", issue(&named("ada"), &Authority::new()));
    let parts: [&dyn std::fmt::Display; 6] = [
        &required,
        &optional,
        &ingress("open.test"),
        &app("shop"),
        &server.secret("server"),
        &secret("staff", json!({"ca.crt": staff.pem()})),
    ];
    let mut tidegate = serve(setup, &parts).await;
    let tls = tidegate.listener("tls").await;
    let curl = async |name: &str, arguments: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "--cacert",
            "server.pem",
            "-w",
            "\n%{http_code}",
            "-H",
            "Ssl-Client-Verify: SUCCESS",
        ]);
        curl.args(["--connect-to", &format!("::{tls}"), &format!("https://{name}/")])
            .args(arguments.split_whitespace());
        let text =
            String::from_utf8(curl.current_dir(tidegate.dir()).output().await.unwrap().stdout).unwrap();
        let (body, status) = text.rsplit_once('\n').unwrap();
        (status.to_owned(), serde_json::from_str::<Value>(body).unwrap_or_default()["headers"].take())
    };
    eventually("the route", async || (curl("shop.test", "").await.0 == "400").then_some(())).await;
    for (name, arguments, status) in [
        ("shop.test", "--cert forged.pem", "400"),
        ("shop.test", "--cert expired.pem", "400"),
        ("shop.test", "--cert eve.pem", "403"),
        ("maybe.test", "--cert forged.pem", "400"),
        ("open.test", "-H Host:shop.test", "421"),
    ] {
        assert_eq!(curl(name, arguments).await.0, status, "{name} {arguments}");
    }
    assert!(send(tidegate.address, request("GET", "shop.test", "/")).await.status.is_client_error());
    assert_asleep(&tidegate, "shop");
    for version in ["--http1.1 --tls-max 1.2", "--http2"] {
        let (_, seen) = curl("shop.test", &format!("--cert ada.pem {version}")).await;
        assert_eq!(
            ["ssl-client-verify", "ssl-client-subject-dn"].map(|name| seen[name].as_str()),
            [Some("SUCCESS"), Some("CN=ada")]
        );
    }
    assert_eq!(curl("maybe.test", "").await.1["ssl-client-verify"], "NONE");
}
