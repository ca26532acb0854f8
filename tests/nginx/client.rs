//! Plays a case's client against one proxy.

use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use h2::client::SendRequest;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::app::Script;
use crate::case::{APP_HEADER, Cancel, Case, Exchange};
use crate::fragment::{Fragmented, Io};
use crate::http1::{ReadError, read_body, read_head};
use crate::outcome::{EXCHANGE_TIMEOUT, Fields, Message, Outcome, Received};
use crate::proxies::Proxy;

type Reader = BufReader<ReadHalf<Box<dyn Io>>>;

/// Returns the outcome of each exchange.
pub async fn run(case: &Case, proxy: &Proxy) -> Vec<Outcome> {
    let fragment_seed = case.fragmented.then_some(case.seed);
    let scripts: Vec<_> =
        case.exchanges.iter().map(|exchange| proxy.app.add_script(exchange, fragment_seed)).collect();
    let mut responses = Vec::new();
    while responses.len() < scripts.len() {
        let (remaining, is_http2) = (&scripts[responses.len()..], case.exchanges[0].is_http2);
        let mut stream = proxy.connect(case.tls, is_http2).await;
        if let Some(seed) = fragment_seed {
            stream = Box::new(Fragmented::new(stream, seed));
        }
        responses.extend(match is_http2 {
            true => run_http2(stream, case, remaining).await,
            false => run_http1(stream, case, remaining).await,
        });
    }

    let mut outcomes = Vec::new();
    for (script, mut client) in scripts.iter().zip(responses) {
        // Whether a proxy has passed a head on when the rest turns out to be broken is a matter of timing.
        let breaks_after_head = script.exchange.response.is_truncated
            || script
                .exchange
                .oddity
                .is_some_and(|name| name.starts_with("chunk ") || name == "invalid chunk");
        if breaks_after_head && client == Received::Refusal(502) {
            client = Received::Nothing;
        }
        outcomes.push(Outcome { app: script.received().await, client });
        proxy.app.remove_script(&script.exchange.id);
    }
    outcomes
}

/// Completes when the client is to leave without having had a response.
async fn time_to_leave(script: &Script) {
    match script.exchange.cancel {
        Some(Cancel::InUpload) => script.wait_for_head().await,
        Some(Cancel::BeforeResponse) => script.wait_for_request().await,
        Some(Cancel::InDownload) | None => pending().await,
    }
}

fn response_has_body(exchange: &Exchange, status: u16) -> bool {
    exchange.method != "HEAD" && ![204, 304].contains(&status)
}

fn classify(exchange: &Exchange, status: u16, mut response: Message) -> Received {
    if response.headers.values(APP_HEADER).is_empty() {
        return Received::Refusal(status);
    }
    response.start = status.to_string();
    response.remove_framing(response_has_body(exchange, status));
    Received::Message(response)
}

/// Returns the responses that came on this connection, which are at least one.
async fn run_http1(stream: Box<dyn Io>, case: &Case, scripts: &[Arc<Script>]) -> Vec<Received> {
    let (reader, mut writer) = tokio::io::split(stream);
    let mut reader = BufReader::new(reader);
    let mut responses = Vec::new();
    for batch in scripts.chunks(if case.overlapped { scripts.len() } else { 1 }) {
        let interim = Notify::new();
        let send = async {
            // A failed write is no outcome in itself, since the proxy may have answered before it closed.
            send_http1(&mut writer, batch, &interim).await.ok();
            time_to_leave(&batch[0]).await;
        };
        let receive = async {
            for script in batch {
                let read =
                    timeout(EXCHANGE_TIMEOUT, read_response(&mut reader, &script.exchange, &interim)).await;
                let (response, stays_open) = match read {
                    Ok(Ok(response)) => response,
                    Ok(Err(error)) => (error.into(), false),
                    Err(_) => (Received::TimedOut, false),
                };
                responses.push(response);
                if !stays_open {
                    return false;
                }
            }
            true
        };
        let stays_open = tokio::select! {
            biased;
            () = send => {
                responses.push(Received::Nothing);
                false
            }
            stays_open = receive => stays_open,
        };
        if !stays_open {
            break;
        }
    }
    responses
}

async fn send_http1(
    writer: &mut WriteHalf<Box<dyn Io>>,
    batch: &[Arc<Script>],
    interim: &Notify,
) -> std::io::Result<()> {
    let mut bytes = Vec::new();
    for Script { exchange, .. } in batch.iter().map(Arc::as_ref) {
        bytes.extend(exchange.request_head());
        if exchange.request.has("Expect: 100-continue") && !exchange.upload().is_empty() {
            writer.write_all(&std::mem::take(&mut bytes)).await?;
            writer.flush().await?;
            interim.notified().await;
        }
        bytes.extend(exchange.upload());
    }
    writer.write_all(&bytes).await?;
    writer.flush().await
}

/// Returns the response, and whether the connection may be used again.
async fn read_response(
    reader: &mut Reader,
    exchange: &Exchange,
    interim: &Notify,
) -> Result<(Received, bool), ReadError> {
    let (status, mut response) = loop {
        let head = read_head(reader).await?;
        let status = head.start.strip_prefix("HTTP/1.").and_then(|rest| rest.get(2..5)?.parse::<u16>().ok());
        match status {
            None => return Err(ReadError::Invalid(format!("the status line {:?}", head.start))),
            Some(100..200) if exchange.version != "HTTP/1.0" => interim.notify_one(),
            Some(status) => break (status, head),
        }
    };
    if exchange.cancel == Some(Cancel::InDownload) {
        return Ok((classify(exchange, status, response), false));
    }
    let connection = response.headers.values("connection").concat().to_lowercase();
    let mut stays_open =
        if exchange.version == "HTTP/1.0" { connection == "keep-alive" } else { connection != "close" };
    if exchange.version == "HTTP/1.0" && !response.headers.values("transfer-encoding").is_empty() {
        return Err(ReadError::Invalid("chunks, which HTTP/1.0 does not have".into()));
    }
    if response_has_body(exchange, status) && !read_body(reader, &mut response).await? {
        reader.read_to_end(&mut response.body).await?;
        stays_open = false;
    }
    Ok((classify(exchange, status, response), stays_open))
}

/// Returns the responses that came on this connection, which are at least one.
async fn run_http2(stream: Box<dyn Io>, case: &Case, scripts: &[Arc<Script>]) -> Vec<Received> {
    let (client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let mut responses = Vec::new();
    for batch in scripts.chunks(if case.overlapped { scripts.len() } else { 1 }) {
        let streams = batch.iter().map(async |script| {
            let response = timeout(EXCHANGE_TIMEOUT, exchange_http2(client.clone(), case.tls, script)).await;
            response.map_or(Received::TimedOut, Result::unwrap_or_default)
        });
        responses.extend(join_all(streams).await);
    }
    responses
}

async fn exchange_http2(
    client: SendRequest<Bytes>,
    tls: bool,
    script: &Script,
) -> Result<Received, h2::Error> {
    let exchange = &script.exchange;
    let trailers = &exchange.request.trailers;
    let ends_with_head = exchange.upload().is_empty() && trailers.is_empty();
    let (response, mut upload) =
        client.ready().await?.send_request(exchange.http2_request(tls).unwrap(), ends_with_head)?;
    if !ends_with_head {
        let is_whole = exchange.cancel != Some(Cancel::InUpload);
        upload.send_data(Bytes::copy_from_slice(exchange.upload()), is_whole && trailers.is_empty())?;
        if is_whole && !trailers.is_empty() {
            upload.send_trailers(trailers.clone())?;
        }
    }
    let (head, mut body) = tokio::select! {
        response = response => response?.into_parts(),
        () = time_to_leave(script) => return Ok(Received::Nothing),
    };
    let mut response = Message { headers: Fields::from(&head.headers), ..Message::default() };
    if exchange.cancel != Some(Cancel::InDownload) {
        response.read_http2_body(&mut body).await?;
    }
    Ok(classify(exchange, head.status.as_u16(), response))
}
