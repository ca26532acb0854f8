//! Copies of requests. One that would have to wait, wake its pool or use much memory is not sent.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::Version;
use http::header::{CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use pingora_core::connectors::ConnectorOptions;
use pingora_core::connectors::http::Connector;
use pingora_error::Result;
use pingora_http::RequestHeader;
use tidegate_activator::{Permit, Wish};
use tidegate_plugin::authority;
use tidegate_proto::Caller;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connection_auth::{self, Owner};
use crate::router::table::Mirror;
use crate::upstream::connect::{self, IDLE};

const LONGEST_BODY: usize = 256 << 10;
const TAKES: Duration = Duration::from_secs(30);

/// How many requests can be in the course of being copied.
static ROOM: Semaphore = Semaphore::const_new(256);

thread_local! {
    static CONNECTOR: Arc<Connector> = Arc::new(Connector::new(Some(ConnectorOptions::from_server_conf(&connect::conf()))));
}

/// A request that is being recorded as it is forwarded.
pub(crate) struct Copy {
    mirrors: Vec<Arc<Mirror>>,
    head: RequestHeader,
    body: BytesMut,
    room: SemaphorePermit<'static>,
}

impl Copy {
    pub(crate) fn begin(mirrors: &[Arc<Mirror>], head: &RequestHeader) -> Option<Box<Self>> {
        let mirrors: Vec<_> = mirrors.iter().filter(|mirror| mirror.is_due()).cloned().collect();
        if mirrors.is_empty() || head.headers.contains_key(UPGRADE) {
            return None;
        }
        Some(Box::new(Self {
            room: ROOM.try_acquire().ok()?,
            mirrors,
            head: head.clone(),
            body: BytesMut::new(),
        }))
    }

    /// Says whether the body still fits.
    pub(crate) fn record(&mut self, part: &[u8]) -> bool {
        self.body.extend_from_slice(part);
        self.body.len() <= LONGEST_BODY
    }

    pub(crate) fn send(self) {
        let Self { mirrors, head, body, room } = self;
        let body = body.freeze();
        tokio::spawn(async move {
            let sending = mirrors.iter().filter_map(|mirror| {
                let wish = Wish { passive: true, affinity: None };
                let permit = mirror.backend.gate.admit(None, wish, &Caller::default).ok()?;
                Some(tokio::time::timeout(TAKES, send(mirror, permit, head.clone(), body.clone())))
            });
            futures::future::join_all(sending.collect::<Vec<_>>()).await;
            drop(room);
        });
    }
}

async fn send(mirror: &Mirror, mut permit: Permit, mut head: RequestHeader, body: Bytes) -> Result<()> {
    let host =
        head.headers.get(HOST).map_or(authority(&head).unwrap_or_default().as_bytes(), |it| it.as_bytes());
    head.insert_header(HOST, host.to_vec())?;
    head.set_version(Version::HTTP_11);
    head.remove_header(&TRANSFER_ENCODING);
    head.remove_header(&EXPECT);
    head.insert_header(CONTENT_LENGTH, body.len())?;

    let owner = connection_auth::signs_in(&head).then(Owner::unique);
    let (connector, peer) = (CONNECTOR.with(Arc::clone), mirror.upstream.peer(permit.slot(), owner));
    let (mut app, _) = connector.get_http_session(&*peer).await?;
    permit.connected();
    app.write_request_header(Box::new(head)).await?;
    app.write_request_body(body, true).await?;
    app.finish_request_body().await?;
    app.read_response_header().await?;
    while app.read_response_body().await?.is_some() {}
    connector.release_http_session(app, &*peer, Some(IDLE)).await;
    Ok(())
}
