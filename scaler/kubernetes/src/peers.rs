//! Connections between scalers, over mutual TLS: each follower dials the leader.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tidegate_scaler::ScalerHandle;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::certificates::Bundle;
use crate::gateway_pods::Addresses;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// Any pod can connect to the peer port, so the connections that are not yet authenticated are limited.
const MAX_CONCURRENT_HANDSHAKES: usize = 64;
const RETRY_DELAY: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct Peers {
    pub scaler_handle: ScalerHandle,
    pub certificates: watch::Receiver<Arc<Bundle>>,
}

impl Peers {
    /// Accepts connections from followers. Their reports are used only while this scaler leads.
    pub async fn accept(self, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_CONCURRENT_HANDSHAKES));
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let Ok((stream, from)) = listener.accept().await else {
                sleep(RETRY_DELAY).await;
                continue;
            };
            let peers = self.clone();
            tokio::spawn(async move {
                let acceptor = TlsAcceptor::from(peers.certificates.borrow().peer_server.clone());
                let _ = stream.set_nodelay(true);
                let secured = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await;
                drop(permit);
                let Ok(Ok(stream)) = secured else { return tracing::debug!(%from, "refused a stranger") };
                if let Err(error) = peers.scaler_handle.serve_follower(stream).await {
                    tracing::info!(%from, %error, "lost a follower");
                }
            });
        }
    }

    /// Stays connected to whichever other pod leads. Whenever that connection ends, it notifies `check_lease`, so
    /// that a new leader is found quickly.
    pub async fn follow_leader(
        self,
        mut leader: watch::Receiver<Option<String>>,
        addresses: watch::Receiver<Addresses>,
        port: u16,
        check_lease: Arc<Notify>,
    ) {
        loop {
            let name = leader.borrow_and_update().clone();
            let attempts = async {
                let Some(name) = name else { return std::future::pending().await };
                let mut last_error = None;
                loop {
                    let address = addresses.borrow().get(&name).map(|ip| SocketAddr::new(*ip, port));
                    if let Some(address) = address {
                        let error = self.report_to(address).await.err().map(|error| error.to_string());
                        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                            tracing::warn!(leader = name, error, "cannot reach the leader");
                        }
                        last_error = error;
                    }
                    check_lease.notify_one();
                    sleep(RETRY_DELAY).await;
                }
            };
            tokio::select! {
                () = attempts => {}
                changed = leader.changed() => if changed.is_err() { return },
            }
        }
    }

    async fn report_to(&self, address: SocketAddr) -> io::Result<()> {
        self.scaler_handle.follow_leader(self.dial(address).await?).await.map_err(io::Error::other)
    }

    pub async fn dial(&self, address: SocketAddr) -> io::Result<TlsStream<TcpStream>> {
        let bundle = self.certificates.borrow().clone();
        let connect = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            TlsConnector::from(bundle.peer_client.clone()).connect(bundle.peer_name.clone(), stream).await
        };
        timeout(HANDSHAKE_TIMEOUT, connect).await?
    }
}
