//! The client against a server on loopback, and against a stand-in for the gateway's own apps.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::FutureExt;
use http::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::backend::SubrequestResponse;

/// Serves `app.internal`. It answers with the target, except that it never answers `/hang`.
#[derive(Clone, Default)]
struct App(Arc<AtomicUsize>);

impl InternalRoutes for App {
    fn find(&self, request: &RequestHeader) -> Option<Arc<dyn Backend>> {
        (request.headers[HOST] == "app.internal:81").then(|| Arc::new(self.clone()) as _)
    }
}

impl Backend for App {
    fn send(self: Arc<Self>, request: Subrequest) -> SubrequestResponse {
        self.0.fetch_add(1, SeqCst);
        Box::pin(async move {
            if request.head.uri == "/hang" {
                std::future::pending::<()>().await;
            }
            Ok(Response::new(format!("{} may wake: {}", request.head.uri, request.may_wake).into()))
        })
    }
}

fn client(may_be_local: bool) -> HttpClient {
    HttpClient::new(
        Arc::new(Transport::new(4, Arc::new(App::default()))),
        &RouteId::new("route"),
        may_be_local,
    )
}

/// Returns the port of a server that answers `hello`, and the number of connections that it has had.
async fn server() -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, connections) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
    let counted = connections.clone();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            counted.fetch_add(1, SeqCst);
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            stream
                .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello")
                .await
                .unwrap();
        }
    });
    (port, connections)
}

#[tokio::test]
async fn a_local_address_is_reached_only_where_that_is_allowed() {
    let (port, connections) = server().await;
    let guarded = client(false);
    for host in ["127.0.0.1", "2130706433", "[::ffff:127.0.0.1]", "localhost"] {
        let request = HttpRequest::new(Method::GET, format!("http://{host}:{port}/"));
        assert!(guarded.send(request).await.is_err(), "{host}");
    }
    assert_eq!(connections.load(SeqCst), 0);
    let request = HttpRequest::new(Method::GET, format!("http://127.0.0.1:{port}/"));
    assert_eq!(client(true).send(request).await.unwrap().body(), "hello");
}

#[tokio::test]
async fn a_response_over_the_limit_is_an_error() {
    let (port, _) = server().await;
    let mut request = HttpRequest::new(Method::GET, format!("http://127.0.0.1:{port}/"));
    request.max_response_bytes = Some(4);
    assert!(matches!(client(true).send(request).await, Err(HttpError::ResponseTooLarge)));
}

#[tokio::test]
async fn a_name_that_the_gateway_serves_goes_to_its_back_end() {
    let response = client(false).send(HttpRequest::new(Method::GET, "http://App.internal:81/a?b")).await;
    assert_eq!(response.unwrap().body(), "/a?b may wake: true");
}

#[tokio::test]
async fn one_route_gets_half_of_the_requests_in_flight() {
    let app = App::default();
    let transport = Arc::new(Transport::new(4, Arc::new(app.clone())));
    let clients =
        ["a", "b", "c"].map(|route| HttpClient::new(transport.clone(), &RouteId::new(route), false));
    let (mut requests, mut started) = (Vec::new(), Vec::new());
    for client in &clients {
        for _ in 0..3 {
            let mut request =
                client.send(HttpRequest::new(Method::GET, "http://app.internal:81/hang")).boxed();
            assert!(futures::poll!(&mut request).is_pending());
            requests.push(request);
        }
        started.push(app.0.load(SeqCst));
    }
    assert_eq!(started, [2, 4, 4]);
}
