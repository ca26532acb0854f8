use nix::sys::socket::{setsockopt, sockopt};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::yield_now;

use super::*;

/// With little room in the kernel, and the tally of this thread's unsent bytes.
async fn pair() -> (CoalescedWriter, TcpStream, InFlight) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    near.set_nodelay(true).unwrap();
    setsockopt(&near, sockopt::SndBuf, &(64 << 10)).unwrap();
    let tally = InFlight::default();
    count_in(tally.clone());
    (CoalescedWriter::new(near), listener.accept().await.unwrap().0, tally)
}

/// Writes until the kernel has no room for the last write, and says how much that was.
async fn fill(near: &mut CoalescedWriter) -> usize {
    let mut written = 0;
    while near.outgoing.state.lock().unsent.is_empty() {
        written += near.write(&[7; 4000]).await.unwrap();
        yield_now().await;
    }
    written
}

#[tokio::test]
async fn writes_of_any_size_arrive_whole_and_in_order() {
    for seed in 0..8 {
        let (mut near, mut far, _) = pair().await;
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
async fn bytes_that_found_no_room_count_as_work_until_they_are_read() {
    let (mut near, mut far, tally) = pair().await;
    let written = fill(&mut near).await;
    assert_eq!(tally.count(), 1);
    far.read_exact(&mut vec![0; written]).await.unwrap();
    assert_eq!(tally.count(), 0);
}

#[tokio::test]
async fn a_dropped_stream_does_not_wait_for_ever_for_its_reader() {
    let (mut near, _far, tally) = pair().await;
    fill(&mut near).await;
    drop(near);
    tokio::time::sleep(3 * LAST_BYTES).await;
    assert_eq!(tally.count(), 0);
}

#[tokio::test]
async fn a_failed_delivery_fails_a_later_write() {
    let (mut near, far, _) = pair().await;
    drop(far);
    for _ in 0..1000 {
        if near.write(b"x").await.is_err() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    panic!("every write to a closed stream succeeded");
}
