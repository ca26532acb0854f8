//! Requests that plugins make, such as a mirror's copies. They take the same loop as any other, with a buffer in the
//! client's place.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http::Response;
use tidegate_plugin::{Refusal, Subrequest, SubrequestResponse};
use tidegate_proto::Listener;
use tokio::task::JoinSet;

use super::abort::Abort;
use super::connection_info::ConnectionInfo;
use super::exchange::Exchange;
use super::shared::Pipeline;
use super::{admission, forward};
use crate::http::codec::{BodyLength, ReceivedRequest, ResponseHead};
use crate::http::{Client, Frame, Peer, Timer};
use crate::router::{Rule, SubrequestSender};

struct BufferedClient {
    request_body: Bytes,
    response_head: Option<Response<()>>,
    response_body: BytesMut,
    /// With `None`, the body is discarded.
    max_response_bytes: Option<usize>,
}

impl SubrequestSender for Pipeline {
    fn send(self: Arc<Self>, rule: Arc<Rule>, request: Subrequest) -> SubrequestResponse {
        Box::pin(async move {
            // A back end's plugins may make subrequests in turn. In a task of their own, those cannot overflow the
            // stack. Dropping the set cancels the task.
            let mut task = JoinSet::new();
            task.spawn(async move { self.serve_subrequest(&rule, request).await });
            task.join_next().await.and_then(Result::ok).unwrap_or(Err(Refusal::UPSTREAM_ERROR))
        })
    }
}

impl Pipeline {
    async fn serve_subrequest(
        &self,
        rule: &Arc<Rule>,
        request: Subrequest,
    ) -> Result<Response<Bytes>, Refusal> {
        let Subrequest { head, body, origin, may_wake, max_response_bytes, .. } = request;
        let length = if body.is_empty() { BodyLength::Empty } else { BodyLength::Fixed(body.len() as u64) };
        let mut client = BufferedClient {
            request_body: body,
            response_head: None,
            response_body: BytesMut::new(),
            max_response_bytes,
        };
        let connection = ConnectionInfo::plain(Listener::Internal, Ipv4Addr::UNSPECIFIED.into());
        let mut timer = Timer::default();

        let mut exchange = Exchange::for_subrequest(
            self,
            ReceivedRequest::new(head),
            length,
            &mut client,
            &connection,
            &mut timer,
            origin,
        );
        let mut result = admission::admit_to(&mut exchange, rule, may_wake).await;
        if result.is_ok() {
            result = forward::forward(&mut exchange).await;
        }
        drop(exchange);

        match (result, client.response_head) {
            (Ok(()), Some(head)) => Ok(head.map(|()| client.response_body.freeze())),
            (Err(Abort::Reply(reply)), _) => {
                let mut response = Response::new(reply.body);
                *response.status_mut() = reply.status;
                *response.headers_mut() = reply.headers;
                Ok(response)
            }
            (Err(Abort::Refuse(refusal)), _) => Err(*refusal),
            (Ok(()), None) | (Err(Abort::ClientLeft), _) => Err(Refusal::UPSTREAM_ERROR),
        }
    }
}

impl Peer for BufferedClient {
    fn poll_frame(&mut self, _: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        Poll::Ready(Ok(Frame::last(std::mem::take(&mut self.request_body))))
    }

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn send_frame(&mut self, frame: Frame) -> io::Result<()> {
        let Some(max_bytes) = self.max_response_bytes else { return Ok(()) };
        if self.response_body.len() + frame.data.len() > max_bytes {
            return Err(io::Error::other("the response to a plugin's request is too long"));
        }
        self.response_body.extend_from_slice(&frame.data);
        Ok(())
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Client for BufferedClient {
    fn send_interim(&mut self, _head: ResponseHead) -> io::Result<()> {
        Ok(())
    }

    fn send_head(&mut self, head: ResponseHead, _body: BodyLength) -> io::Result<()> {
        let response = self.response_head.insert(Response::new(()));
        *response.status_mut() = head.status;
        *response.headers_mut() = head.fields.to_header_map().map_err(io::Error::other)?;
        Ok(())
    }

    fn start_tunnel(&mut self, _head: ResponseHead) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// A plugin leaves by dropping the request.
    fn poll_disconnect(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    fn abort(&mut self) {}
}
