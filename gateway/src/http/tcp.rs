//! What the kernel can tell about a TCP connection without anything being read from it.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::TcpStream;

/// Whether the peer has neither closed nor sent anything. It costs no system call unless it has.
pub(super) fn is_quiet(stream: &TcpStream) -> bool {
    stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// Returns when the peer has reset the connection.
pub(crate) async fn reset(stream: &TcpStream) {
    stream.ready(Interest::ERROR).await.ok();
}

/// Returns when the peer has closed its sending side, even if unread bytes are in front of that.
#[cfg(target_os = "linux")]
pub(super) async fn closed(stream: &TcpStream) {
    // This interest is ready on urgent data or on a close. Tokio never asks the kernel for urgent data on a
    // `TcpStream`, so only a close wakes it, and ordinary input does not.
    stream.ready(Interest::PRIORITY).await.ok();
}

#[cfg(not(target_os = "linux"))]
pub(super) async fn closed(stream: &TcpStream) {
    while stream.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// How much of the send queue the peer has yet to acknowledge.
#[cfg(target_os = "linux")]
pub(super) fn unacknowledged_bytes(stream: &TcpStream) -> usize {
    use std::os::fd::AsRawFd;
    let mut bytes: nix::libc::c_int = 0;
    #[expect(
        unsafe_code,
        reason = "no crate wraps this ioctl, which writes one int while the socket is borrowed"
    )]
    let status = unsafe { nix::libc::ioctl(stream.as_raw_fd(), nix::libc::TIOCOUTQ, &raw mut bytes) };
    if status == 0 { bytes.try_into().unwrap_or(0) } else { 0 }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn unacknowledged_bytes(_stream: &TcpStream) -> usize {
    0
}

/// Has the kernel end the connection if what is sent goes unacknowledged for `timeout`, as when a node has died.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn set_user_timeout(stream: &TcpStream, timeout: Duration) {
    #[cfg(target_os = "linux")]
    {
        use nix::sys::socket::{setsockopt, sockopt};
        setsockopt(stream, sockopt::TcpUserTimeout, &timeout.as_millis().try_into().unwrap_or(0)).ok();
    }
}

/// Has the kernel end a silent connection about two minutes after its peer has vanished.
pub(crate) fn set_keepalive(stream: &TcpStream) {
    const PROBES: TcpKeepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10))
        .with_retries(6);
    SockRef::from(stream).set_tcp_keepalive(&PROBES).ok();
}

/// Makes closing the socket send a reset, so that the peer does not take what it has got for complete.
pub(crate) fn reset_on_close(stream: &TcpStream) {
    SockRef::from(stream).set_linger(Some(Duration::ZERO)).ok();
}
