use nix::sys::socket::{setsockopt, sockopt};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::yield_now;

use super::*;

/// A connection with little room in the kernel.
async fn pair() -> (CoalescedWriter, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    near.set_nodelay(true).unwrap();
    setsockopt(&near, sockopt::SndBuf, &(64 << 10)).unwrap();
    (CoalescedWriter::new(near), listener.accept().await.unwrap().0)
}

/// Writes until the kernel has no room for the last write, and says how much that was.
async fn fill(near: &mut CoalescedWriter) -> usize {
    let mut written = 0;
    while near.handle.0.buffer.lock().unsent.is_empty() {
        written += near.write(&[7; 4000]).await.unwrap();
        yield_now().await;
    }
    written
}

#[tokio::test]
async fn writes_of_any_size_arrive_whole_and_in_order() {
    for seed in 0..8 {
        let (mut near, mut far) = pair().await;
        let mut random = StdRng::seed_from_u64(seed);
        let sent: Vec<u8> = (0..500_000).map(|_| random.random()).collect();
        let write = async {
            let mut rest = &sent[..];
            while !rest.is_empty() {
                let length = (1 << random.random_range(0..16)).min(rest.len());
                near.write_all(rest.split_off(..length).unwrap()).await.unwrap();
                if random.random() {
                    yield_now().await;
                }
            }
            if seed % 2 == 0 {
                near.shutdown().await.unwrap();
            }
            drop(near);
        };
        let mut received = Vec::new();
        tokio::join!(write, far.read_to_end(&mut received)).1.unwrap();
        assert!(received == sent, "seed {seed}");
    }
}

#[tokio::test]
async fn bytes_that_found_no_room_count_as_undelivered_until_they_are_read() {
    let (mut near, mut far) = pair().await;
    let written = fill(&mut near).await;
    assert!(near.handle.undelivered_bytes() > 4000, "the kernel's queue counts too");
    far.read_exact(&mut vec![0; written]).await.unwrap();
    // The acknowledgement may be delayed.
    let delivered = async {
        while near.handle.undelivered_bytes() > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), delivered).await.unwrap();
}

#[tokio::test]
async fn a_dropped_stream_does_not_wait_for_ever_for_its_reader() {
    let (mut near, _far) = pair().await;
    fill(&mut near).await;
    let writer = Arc::downgrade(&near.handle.0);
    drop(near);
    assert!(writer.upgrade().is_some());
    tokio::time::sleep(3 * DROPPED_STREAM_TIMEOUT).await;
    assert!(writer.upgrade().is_none());
}

#[tokio::test]
async fn a_failed_delivery_fails_a_later_write() {
    let (mut near, far) = pair().await;
    drop(far);
    for _ in 0..1000 {
        if near.write(b"x").await.is_err() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    panic!("every write to a closed stream succeeded");
}
