//! Signing in with Chromium, at a real provider, through two gateways that share nothing but their files.

use std::net::Ipv4Addr;

use super::*;
use crate::harness::{Browser, Ingress, Relay, Tidegate, eventually};

struct Site {
    browser: Browser,
    balancer: Relay,
    gateways: [Tidegate; 2],
    turn: usize,
}

impl Site {
    async fn start(balancer: Relay, parts: &[&dyn std::fmt::Display]) -> Self {
        let gateways = [serve(Setup::new(), parts).await, serve(Setup::new(), parts).await];
        Self { browser: Browser::start().await, balancer, gateways, turn: 0 }
    }

    fn switch_gateway(&mut self) {
        self.turn += 1;
        self.balancer.send_to(self.gateways[self.turn % 2].address);
    }

    /// Each page comes from the other gateway than the last.
    async fn open(&mut self, host: &str, path: &str) {
        self.switch_gateway();
        self.browser.call("Page.navigate", json!({"url": url(&self.balancer, host, path)})).await;
    }

    async fn click(&mut self, label: &str) {
        let button = format!(
            "[...document.querySelectorAll('button')].find(button => button.innerText === '{label}')"
        );
        self.browser
            .wait_for(&format!("(button => button ? (button.click(), true) : false)({button})"))
            .await;
    }

    /// The callback goes to the other gateway than the one that began the sign-in.
    async fn sign_in(&mut self, user: &str) {
        self.browser.wait_for(&format!("(form => form?.login ? (form.login.value = form.password.value = '{user}') : false)(document.forms[0])")).await;
        self.switch_gateway();
        self.click("Sign-in").await;
        self.click("Continue").await;
    }

    async fn wait_text(&mut self, text: &str) {
        self.browser.wait_for(&format!("document.body?.innerText.includes('{text}')")).await;
    }

    /// What the app of this name says of the request.
    async fn seen_by(&mut self, name: &str) -> Value {
        let page = "JSON.parse(document.querySelector('pre').innerText)";
        self.browser.wait_for(&format!("(page => page.env.NAME === '{name}' && page)({page})")).await
    }
}

fn url(balancer: &Relay, host: &str, path: &str) -> String {
    format!("http://{host}.apps.localhost:{}{path}", balancer.address.port())
}

async fn site_with_oidc(token_seconds: u32) -> (Site, Provider) {
    let balancer = Relay::start(Ipv4Addr::LOCALHOST).await;
    let provider = Provider::start(token_seconds, &url(&balancer, "wiki", "/oauth2/callback")).await;
    let config = json!({
        "issuer": provider.issuer(),
        "clientIdRef": {"name": "oidc", "key": "id"},
        "clientSecretRef": {"name": "oidc", "key": "client"},
        "cookieSecretRef": {"name": "oidc", "key": "cookie"},
        "hosts": ["wiki.apps.localhost", "shop.apps.localhost"],
        "allowedGroups": ["staff"],
    });
    let keys = secret(
        "oidc",
        json!({"id": "apps\n", "client": CLIENT_SECRET, "cookie": "0123456789abcdefghijklmnopqrstuv\n"}),
    );
    let [wiki, shop] = ["wiki", "shop"]
        .map(|name| with_plugins(Ingress::to(&format!("{name}.apps.localhost"), name).0, "staff"));
    let stranger = Ingress::to("stranger.apps.localhost", "stranger");
    let parts: [&dyn std::fmt::Display; 8] = [
        &plugin("staff", "oidc", config),
        &keys,
        &wiki,
        &shop,
        &stranger,
        &app("wiki"),
        &app("shop"),
        &app("stranger"),
    ];
    (Site::start(balancer, &parts).await, provider)
}

#[tokio::test]
#[ignore = "needs chromium and node on PATH, and npm ci in tests/e2e/sign_in/provider"]
async fn one_sign_in_serves_two_hosts_until_the_logout_and_an_outsider_wakes_nothing() {
    let (mut site, provider) = site_with_oidc(600).await;
    site.open("shop", "/").await;
    site.sign_in("eve").await;
    site.wait_text("may not use this app").await;
    for gateway in &site.gateways {
        let script = request("GET", "shop.apps.localhost", "/").header("accept", "application/json");
        assert_eq!(send(gateway.address, script).await.status, 401);
        let replayed = request("GET", "wiki.apps.localhost", "/oauth2/callback?code=a&state=b");
        assert_eq!(send(gateway.address, replayed).await.header("tidegate-reason"), Some("SignInExpired"));
        assert_asleep(gateway, "shop");
        assert_asleep(gateway, "wiki");
    }
    site.open("shop", "/oauth2/logout").await;
    site.click("Yes, sign me out").await;
    site.wait_text("Sign-out Success").await;

    site.open("shop", "/cart?item=%3Cb%3E").await;
    site.sign_in("ada").await;
    assert_eq!(site.seen_by("shop").await["uri"], "/cart?item=%3Cb%3E");
    site.open("wiki", "/").await;
    let seen = site.seen_by("wiki").await["headers"].take();
    assert_eq!(
        ["x-forwarded-user", "x-forwarded-email"].map(|name| seen[name].as_str()),
        [Some("ada"), Some("ada@example.com")]
    );
    assert_eq!(provider.grants("authorization_code"), 2);
    // The browser sends the session to every host of the domain, but no app gets it.
    site.open("stranger", "/").await;
    for headers in [seen, site.seen_by("stranger").await["headers"].take()] {
        assert!(!headers["cookie"].to_string().contains("tidegate"), "{headers}");
    }

    site.open("wiki", "/oauth2/logout").await;
    site.click("Yes, sign me out").await;
    site.wait_text("Sign-out Success").await;
    site.open("shop", "/").await;
    site.wait_text("Sign-in").await;
}

#[tokio::test]
#[ignore = "needs chromium and node on PATH, and npm ci in tests/e2e/sign_in/provider"]
async fn either_gateway_refreshes_a_session_once_for_requests_that_come_together() {
    let (mut site, provider) = site_with_oidc(5).await;
    site.open("wiki", "/").await;
    site.sign_in("ada").await;
    site.seen_by("wiki").await;
    // The provider rotates its refresh tokens, and would end the session if one were used twice.
    let script = "Promise.all([1, 2, 3, 4].map(number => fetch('/' + number).then(reply => reply.status)))";
    eventually("two refreshes", async || {
        site.switch_gateway();
        let call = json!({"expression": script, "awaitPromise": true, "returnByValue": true});
        assert_eq!(
            site.browser.call("Runtime.evaluate", call).await["result"]["value"],
            json!([200, 200, 200, 200])
        );
        (provider.grants("refresh_token") >= 2).then_some(())
    })
    .await;
    assert_eq!(provider.grants("authorization_code"), 1);
}

#[tokio::test]
#[ignore = "needs chromium, oauth2-proxy and node on PATH, and npm ci in tests/e2e/sign_in/provider"]
async fn oauth2_proxy_guards_an_ingress_with_the_annotations_that_its_own_docs_give() {
    let (balancer, port) = (Relay::start(Ipv4Addr::LOCALHOST).await, Port::reserve());
    let (address, callback) = (port.address(), url(&balancer, "auth", "/oauth2/callback"));
    let provider = Provider::start(600, &callback).await;
    let mut command = Command::new("oauth2-proxy");
    command.args([
        "--provider=oidc",
        "--client-id=apps",
        "--code-challenge-method=S256",
        "--email-domain=*",
        "--upstream=static://202",
    ]);
    command.args([
        "--reverse-proxy",
        "--set-xauthrequest",
        "--skip-provider-button",
        "--whitelist-domain=.apps.localhost:*",
    ]);
    command.args([
        "--cookie-secure=false",
        "--cookie-domain=.apps.localhost",
        "--cookie-secret=0123456789abcdefghijklmnopqrstu!",
    ]);
    command.args([format!("--http-address={address}"), format!("--oidc-issuer-url={}", provider.issuer())]);
    command.args([format!("--client-secret={CLIENT_SECRET}"), format!("--redirect-url={callback}")]);
    let _proxy = Program::start(&mut command, address).await;

    let wiki = Ingress::to("wiki.apps.localhost", "wiki")
        .with("auth-url", format!("http://{address}/oauth2/auth"))
        .with("auth-signin", url(&balancer, "auth", "/oauth2/start"))
        .with("auth-response-headers", "X-Auth-Request-Email");
    let parts: [&dyn std::fmt::Display; 4] =
        [&wiki, &app("wiki"), &Ingress::to("auth.apps.localhost", "proxy"), &service_at("proxy", address)];
    let mut site = Site::start(balancer, &parts).await;
    site.open("wiki", "/page?a=b&c=d").await;
    site.wait_text("Sign-in").await;
    for gateway in &site.gateways {
        assert_asleep(gateway, "wiki");
    }
    site.sign_in("ada").await;
    let seen = site.seen_by("wiki").await;
    assert_eq!(
        (&seen["uri"], &seen["headers"]["x-auth-request-email"]),
        (&json!("/page?a=b&c=d"), &json!("ada@example.com"))
    );
}
