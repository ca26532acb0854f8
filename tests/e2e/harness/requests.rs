//! Requests to a running `tidegate run`.

use http::Request;

use super::{Body, Reply, Tidegate, body, open, open_h2, request};

impl Tidegate {
    /// The future borrows nothing, so it can be spawned. The same holds for `send` and `send_h2`.
    pub fn get(&self, service: &str, path: &str) -> impl Future<Output = Reply> + use<> {
        self.send(request("GET", service, path).body(body("")).unwrap())
    }

    pub fn send(&self, request: Request<Body>) -> impl Future<Output = Reply> + use<> {
        let address = self.address;
        async move { Reply::read(open(address, request).await.unwrap()).await }
    }

    pub fn send_h2(&self, request: Request<Body>) -> impl Future<Output = Reply> + use<> {
        let address = self.address;
        async move { Reply::read(open_h2(address, request).await.unwrap()).await }
    }

    /// A GET on the admin port.
    pub async fn admin(&self, path: &str) -> Reply {
        let request = request("GET", "127.0.0.1", path).body(body("")).unwrap();
        Reply::read(open(self.admin_address, request).await.unwrap()).await
    }
}
