"""A client that makes a TLS connection for each request. h2load can do neither that nor resume a session."""

import socket
import ssl
import sys
import time


def fetch(
    context: ssl.SSLContext, address: tuple[str, int], host: str, session: ssl.SSLSession | None
) -> ssl.SSLSession:
    """Returns the session that the server offers for the next connection."""
    with socket.create_connection(address, timeout=30) as tcp:
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with context.wrap_socket(tcp, server_hostname=host, session=session) as tls:
            tls.sendall(f"GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n".encode())
            with tls.makefile("rb") as reader:
                response = reader.read()
            if not response.startswith(b"HTTP/1.1 200") or tls.session is None:
                sys.exit(f"the response was {response[:100]!r}")
            if tls.session_reused != (session is not None):
                sys.exit("the session was not resumed")
            return tls.session


def main(ip: str, port: str, host: str, count: str, kind: str) -> None:
    """Prints the connections per second."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # Browsers prefer this group, whatever the machine's OpenSSL does.
    context.set_ecdh_curve("X25519")
    began, session = time.perf_counter(), None
    for _ in range(int(count)):
        offered = fetch(context, (ip, int(port)), host, session)
        session = offered if kind == "resumed" else None
    print(int(count) / (time.perf_counter() - began))


if __name__ == "__main__":
    main(*sys.argv[1:])
