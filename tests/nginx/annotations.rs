//! Annotations and snippets against a real nginx, which is given what ingress-nginx's template makes of them.

use std::convert::Infallible;
use std::net::SocketAddr;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::harness::{Ingress, Port, Reply, Setup, body, documents, open, request};
use crate::proxies::{Nginx, service_at};

const COMPARED_HEADERS: [&str; 5] = ["location", "set-cookie", "x-added", "x-always", "x-app"];

#[derive(Default)]
struct Case {
    /// The Ingress's path. It is `/` if empty.
    path: &'static str,
    annotations: &'static [(&'static str, &'static str)],
    /// What the template makes of the annotations that are no snippets.
    directives: &'static str,
    targets: &'static [&'static str],
}

fn snippet(annotations: &'static [(&'static str, &'static str)], targets: &'static [&'static str]) -> Case {
    Case { annotations, targets, ..Case::default() }
}

fn cases() -> Vec<Case> {
    const PATH: &str = "configuration-snippet";
    const HOST: &str = "server-snippet";
    vec![
        snippet(
            &[(
                PATH,
                "add_header X-Added \"a 'b'\"; add_header X-Always $request_uri always; proxy_hide_header X-App;",
            )],
            &["/a?b", "/status/404", "/status/302"],
        ),
        snippet(
            &[(
                PATH,
                "proxy_set_header X-Seen \"$scheme://$host$request_uri\"; # why\nproxy_set_header X-Client '';",
            )],
            &["/a%20b?c=d"],
        ),
        snippet(&[(PATH, "deny 192.0.2.1; allow 127.0.0.0/8; deny all;")], &["/"]),
        snippet(&[(PATH, "deny 127.0.0.1; allow all;")], &["/"]),
        snippet(&[(PATH, "return 301 https://new.test$request_uri;")], &["/a?b=c"]),
        snippet(&[(PATH, "sub_filter OLD new; sub_filter '</p>' '!</p>';")], &["/"]),
        snippet(&[(PATH, "sub_filter old 'http://$host/'; sub_filter_once off;")], &["/"]),
        snippet(
            &[(HOST, "location = /robots.txt { return 200 'Disallow: /'; }")],
            &["/robots.txt", "/robots.txt/a"],
        ),
        snippet(
            &[(HOST, r"location ~* \.(env|git)$ { deny all; } location /metrics { return 404; }")],
            &["/a/.ENV", "/a/.env/", "/metrics2", "/%6detrics", "/a/../metrics", "//metrics", "/"],
        ),
        snippet(
            &[(HOST, "location ^~ /open { return 204; } location ~ secret { deny all; }")],
            &["/open/secret", "/secret", "/open"],
        ),
        snippet(&[(HOST, "deny all; location /health { allow all; return 200 ok; }")], &["/", "/health"]),
        snippet(&[(HOST, "add_header X-Added host;"), (PATH, "add_header X-Always path;")], &["/"]),
        snippet(&[(HOST, "add_header X-Added host;")], &["/"]),
        Case { path: "/docs/", targets: &["/docs", "/docs?a=b", "/docs/a"], ..Case::default() },
        Case {
            path: "/app(/|$)(.*)",
            annotations: &[("rewrite-target", "/$2")],
            directives: "rewrite '(?i)/app(/|$)(.*)' /$2 break;",
            targets: &[
                "/app",
                "/APP/a?b=c",
                "/app/a%20b",
                "/app/a%3Fb",
                "/app/a%25b",
                "/app/%C3%A9",
                "/app/%FF",
                "/app/a+b;c=d@e",
            ],
        },
        Case {
            annotations: &[
                ("proxy-redirect-from", "http://app.test/"),
                ("proxy-redirect-to", "https://web.test/app/"),
                ("proxy-cookie-path", "/ /app/"),
                ("proxy-cookie-domain", "app.test web.test"),
            ],
            directives: "proxy_redirect http://app.test/ https://web.test/app/; proxy_cookie_path / /app/; proxy_cookie_domain app.test web.test;",
            targets: &["/status/302"],
            ..Case::default()
        },
    ]
}

/// Answers with a page that shows what it was asked.
async fn answer(request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let status = request.uri().path().strip_prefix("/status/").unwrap_or("200");
    let seen = ["x-seen", "x-client"].map(|name| request.headers().get(name));
    let response =
        Response::builder().status(status).header("content-type", "text/html").header("x-app", "yes");
    let response = response
        .header("location", "http://app.test/next")
        .header("set-cookie", "id=1; Path=/in; Domain=app.test");
    Ok(response.body(format!("<p>old Old {} {seen:?}</p></p>", request.uri())).unwrap())
}

fn server_block(case: &Case, host: &str, nginx: SocketAddr, app: SocketAddr) -> String {
    let snippet =
        |wanted: &str| case.annotations.iter().find(|(name, _)| *name == wanted).map_or("", |(_, text)| text);
    let location = match case.path {
        "" => "/".into(),
        path if case.directives.starts_with("rewrite") => format!("~* '^{path}'"),
        path => path.into(),
    };
    let (of_host, of_path) = (snippet("server-snippet"), snippet("configuration-snippet"));
    format!(
        "server {{ listen {nginx}; server_name {host};\n{of_host}\nlocation {location} {{\n{of_path}\n{} proxy_pass http://{app}; }} }}\n",
        case.directives
    )
}

/// Each proxy has error pages of its own, so only other bodies count.
async fn observe(address: SocketAddr, host: &str, target: &str) -> String {
    let asked = request("GET", host, target).header("x-client", "sent").body(body("")).unwrap();
    let reply = Reply::read(open(address, asked).await.unwrap()).await;
    let has_own_body = reply.status.is_success() || reply.text().starts_with("<p>");
    let headers = COMPARED_HEADERS
        .map(|name| reply.header(name).map(|value| value.replace(&format!("http://{host}/docs"), "/docs")));
    format!("{} {headers:?} {:?}", reply.status, has_own_body.then(|| reply.text()))
}

#[tokio::test]
#[ignore = "needs nginx on PATH"]
async fn annotations_and_snippets_do_what_they_do_in_nginx() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (app, port, cases) = (listener.local_addr().unwrap(), Port::reserve(), cases());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service_fn(answer)),
            );
        }
    });
    let [service, slice] = service_at("app", app.port());
    let (mut setup, mut servers) = (Setup::new().app(documents(&[&service, &slice])), String::new());
    for (index, case) in cases.iter().enumerate() {
        let (host, path) = (format!("case{index}.test"), if case.path.is_empty() { "/" } else { case.path });
        let ingress =
            Ingress::new(&format!("case{index}")).path(&host, "ImplementationSpecific", path, "app");
        let ingress =
            case.annotations.iter().fold(ingress, |ingress, (name, value)| ingress.with(name, value));
        setup = setup.file(&format!("apps/{host}.yaml"), ingress);
        servers += &server_block(case, &host, port.address(), app);
    }
    let tidegate = setup.start().await;
    tidegate.wait_ingresses().await;
    let folder = TempDir::new().unwrap();
    let temporary = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
        .map(|kind| format!("{kind}_temp_path temp;"))
        .concat();
    let http = format!("access_log off; port_in_redirect off; {temporary}\n{servers}");
    let config = format!("daemon off; master_process off; pid nginx.pid; events {{}} http {{ {http} }}");
    std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let _nginx = Nginx::start(folder, port.address()).await;

    let mut differences = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        for target in case.targets {
            let host = format!("case{index}.test");
            let (theirs, ours) = tokio::join!(
                observe(port.address(), &host, target),
                observe(tidegate.address, &host, target)
            );
            if theirs != ours {
                differences.push(format!(
                    "{:?} {target}\n  nginx:    {theirs}\n  Tidegate: {ours}",
                    case.annotations
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
