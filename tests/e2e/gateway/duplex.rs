//! A request's two directions move independently, whatever is spoken on either side.

use super::kit::{BlockedSender, Client, MAX_BUFFERED, Transports, test_each};
use crate::harness::soon;

/// A length that no test reaches, and no length.
const LENGTHS: [Option<usize>; 2] = [Some(2 * MAX_BUFFERED), None];

#[tokio::test]
async fn each_direction_moves_while_the_other_is_blocked() {
    for length in LENGTHS {
        test_each(Transports::all(), async |proxy| {
            let (upload, response) = proxy.post(length).await;
            let (mut request_body, responder) = proxy.accept().await;

            let blocked = BlockedSender::fill(upload).await;
            let mut download = responder.respond(200, length).await;
            download.send(b"down").await.unwrap();
            let (status, _, mut response_body) = response.head().await;
            assert_eq!((status, response_body.take(4).await), (200, b"down".into()));
            let mut upload = blocked.drain(&mut request_body).await;

            let blocked = BlockedSender::fill(download).await;
            soon("room to upload", upload.send(b"up")).await.unwrap();
            assert_eq!(request_body.take(2).await, b"up");
            let mut download = blocked.drain(&mut response_body).await;

            if length.is_none() {
                upload.finish().await;
                assert_eq!(request_body.next().await, b"");
                download.finish().await;
                assert_eq!(response_body.next().await, b"");
            }
        })
        .await;
    }
}

#[tokio::test]
async fn an_early_response_ends_the_request_although_the_app_neither_reads_nor_closes() {
    test_each(Transports::all(), async |proxy| {
        let (upload, response) = proxy.post(LENGTHS[0]).await;
        let (_unread, responder) = proxy.accept().await;
        let _blocked = BlockedSender::fill(upload).await;
        let mut download = responder.respond(413, Some(3)).await;
        download.send(b"big").await.unwrap();
        download.finish().await;

        let (status, _, mut body) = response.head().await;
        assert_eq!((status, body.take(3).await), (413, b"big".into()));
        proxy.gateway.wait_running(0).await;
    })
    .await;
}

#[tokio::test]
async fn an_early_response_from_an_app_that_closes_reaches_a_client_that_reads_only_after_sending() {
    const SIZE: usize = 12 << 20;
    test_each(Transports::all(), async |proxy| {
        let (mut upload, response) = proxy.post(Some(SIZE)).await;
        let app = async {
            let (mut request_body, responder) = proxy.accept().await;
            request_body.take(1).await;
            let mut download = responder.respond(413, Some(3)).await;
            download.send(b"big").await.unwrap();
            download.finish().await;
        };
        let bytes = vec![0; SIZE];
        let (sent, ()) = tokio::join!(soon("the upload to end", upload.send(&bytes)), app);
        // HTTP/2 can stop an upload without losing the response. Many HTTP/1.1 clients give up if a write fails.
        if matches!(proxy.transports.client, Client::Http1) {
            sent.unwrap();
        }
        let (status, _, mut body) = response.head().await;
        assert_eq!((status, body.take(3).await), (413, b"big".into()));
    })
    .await;
}

#[tokio::test]
async fn a_client_that_leaves_frees_its_slot_while_the_app_is_not_reading_its_upload() {
    for has_responded in [false, true] {
        test_each(Transports::all(), async |proxy| {
            let (upload, response) = proxy.post(None).await;
            let (_unread, responder) = proxy.accept().await;
            let blocked = BlockedSender::fill(upload).await;
            proxy.gateway.wait_running(1).await;
            if has_responded {
                let _download = responder.respond(200, None).await;
                drop((response.head().await, blocked));
                proxy.gateway.wait_running(0).await;
            } else {
                drop((response, blocked));
                proxy.gateway.wait_running(0).await;
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_client_that_leaves_frees_its_slot_while_its_download_is_blocked() {
    test_each(Transports::all(), async |proxy| {
        let (mut upload, response) = proxy.post(None).await;
        upload.finish().await;
        let (_request_body, responder) = proxy.accept().await;
        let _blocked = BlockedSender::fill(responder.respond(200, None).await).await;
        proxy.gateway.wait_running(1).await;
        drop((upload, response));
        proxy.gateway.wait_running(0).await;
    })
    .await;
}
