//! The entry to the pipeline, which the listener calls for each request.

use tidegate_plugin::Refusal;

use super::abort::Abort;
use super::connection_info::ConnectionInfo;
use super::exchange::Exchange;
use super::shared::Pipeline;
use super::{admission, forward, local_reply};
use crate::http::codec::{BodyLength, MAX_HEAD_BYTES, ReceivedRequest};
use crate::http::{Client, Timer};

/// A request whose head has been read, and whose body has not.
pub(crate) struct Request {
    pub(crate) head: Box<ReceivedRequest>,
    /// The size of an HTTP/1 head on the wire. `h2` enforces the same limit itself.
    pub(crate) head_bytes: usize,
    pub(crate) body: BodyLength,
}

impl Pipeline {
    pub(crate) async fn serve(
        &self,
        Request { head, head_bytes, body }: Request,
        client: &mut dyn Client,
        connection: &ConnectionInfo,
        timer: &mut Timer,
    ) {
        let mut exchange = Exchange::for_client(self, head, body, client, connection, timer);
        let result = if head_bytes > MAX_HEAD_BYTES {
            Err(Refusal::HEADERS_TOO_LARGE.into())
        } else {
            admit_and_forward(&mut exchange).await
        };
        if let Err(abort) = result {
            // Rare steps are boxed, so that every request does not carry the room for them.
            Box::pin(local_reply::finish(&mut exchange, abort)).await;
        }
    }
}

async fn admit_and_forward(exchange: &mut Exchange<'_>) -> Result<(), Abort> {
    admission::admit(exchange).await?;
    forward::forward(exchange).await
}
