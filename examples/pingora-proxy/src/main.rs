//! An ordinary Pingora proxy that gains holding, a 90/10 split and stop pages. See README.md.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use async_trait::async_trait;
use pingora_core::prelude::{HttpPeer, Result, Server};
use pingora_proxy::{ProxyHttp, Session, http_proxy_service};
use tidegate_pingora::{Route, UpstreamPool, WithPlugins, upstream};

struct MyProxy;

#[async_trait]
impl ProxyHttp for MyProxy {
    type CTX = ();

    fn new_ctx(&self) {}

    async fn upstream_peer(&self, session: &mut Session, _: &mut ()) -> Result<Box<HttpPeer>> {
        Ok(Box::new(HttpPeer::new(upstream(session)?, false, String::new())))
    }
}

/// Keeps the pool as its file says: `stopped`, or the addresses that are up. With no file, requests are held.
fn watch(file: PathBuf, pool: UpstreamPool) {
    loop {
        let text = fs::read_to_string(&file).unwrap_or_default();
        match text.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>() {
            Ok(addresses) => pool.set_endpoints(addresses),
            Err(_) if text.trim() == "stopped" => pool.stop(),
            Err(error) => eprintln!("{}: {error}; write `stopped`, or IP:PORT on each line", file.display()),
        }
        thread::sleep(Duration::from_millis(200));
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, address, folder] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: tidegate-pingora-example LISTEN_ADDRESS FOLDER".into());
    };
    let mut pools = Vec::new();
    for (name, weight) in [("stable", 90), ("canary", 10)] {
        let (file, pool) = (Path::new(folder).join(name), UpstreamPool::new(name));
        pools.push((weight, pool.clone()));
        thread::spawn(move || watch(file, pool));
    }

    let mut server = Server::new(None)?;
    server.bootstrap();
    let proxy = WithPlugins::new(MyProxy, Arc::new(Route::new(pools)));
    let mut service = http_proxy_service(&server.configuration, proxy);
    service.add_tcp(address);
    server.add_service(service);
    server.run_forever()
}
