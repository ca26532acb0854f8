//! The unusual and malformed pieces that the generator puts into otherwise ordinary exchanges.

/// The part of an exchange that an oddity replaces or adds to.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Method,
    Target,
    Version,
    RequestHeaders,
    /// Framing headers, an empty line, and the body.
    RequestBody,
    Interim,
    StatusLine,
    ResponseHeaders,
    ResponseBody,
}

impl Part {
    pub fn is_in_request(self) -> bool {
        matches!(self, Self::Method | Self::Target | Self::Version | Self::RequestHeaders | Self::RequestBody)
    }
}

/// Variants of one kind of oddity.
pub struct Oddity {
    pub name: &'static str,
    pub parts: &'static [Part],
    pub variants: &'static [&'static [u8]],
}

const HEADERS: &[Part] = &[Part::RequestHeaders, Part::ResponseHeaders];
const BODIES: &[Part] = &[Part::RequestBody, Part::ResponseBody];

const fn oddity(name: &'static str, parts: &'static [Part], variants: &'static [&'static [u8]]) -> Oddity {
    Oddity { name, parts, variants }
}

macro_rules! chunked {
    ($($body:literal),* $(,)?) => {
        &[$(concat!("Transfer-Encoding: chunked\r\n\r\n", $body).as_bytes()),*]
    };
}

#[rustfmt::skip]
pub const ODDITIES: &[Oddity] = &[
    oddity("extension method", &[Part::Method], &[b"PROPFIND", b"M-SEARCH", b"QUERY"]),
    oddity("invalid method", &[Part::Method], &[b"GE(T", b"G\x01T"]),
    oddity("empty line first", &[Part::Method], &[b"\r\nPUT"]),

    oddity("odd target", &[Part::Target], &[
        b"//a//b/", b"/a?", b"/a??b?", b"/%41%2f%e9", b"/a;b=c", b"/a\\b", b"/...", b"/.a/..b", b"/?a=%zz&b=100%", b"/?%00",
    ]),
    oddity("unescaped target", &[Part::Target], &[
        b"/?q=up{job=\"a\"}", b"/?a<b>c", b"/a`b", b"/\"<>\"", b"/[a]|^{}", b"/caf\xc3\xa9?\xc3\xa9", b"/caf\xe9", b"/?caf\xe9",
    ]),
    oddity("invalid target", &[Part::Target], &[b"/a b", b"/a\x01", b"/?a\x7f", b"/a\tb", b"/a\0", b"a/b", b"?a", b""]),
    oddity("asterisk", &[Part::Target], &[b"*"]),
    oddity("invalid escape", &[Part::Target], &[b"/%zz", b"/a%", b"/a%00"]),
    oddity("fragment", &[Part::Target], &[b"/a#b", b"/a?b#c"]),
    oddity("dot segments", &[Part::Target], &[b"/a/../b", b"/./b", b"/a/%2e%2E/b"]),
    oddity("ambiguous dot segments", &[Part::Target], &[b"/a/..%2Fb", b"/a/..;/b"]),
    oddity("absolute target", &[Part::Target], &[b"http://http.test/a?b", b"HTTP://http.test", b"http://http.test?a"]),

    oddity("invalid version", &[Part::Version], &[b"HTTP/1.1x", b"http/1.1", b"HTTP/1", b"HTTP/1.1\r"]),

    oddity("repeated header", HEADERS, &[b"X-A: 1\r\nX-B: 2\r\nx-a: 3", b"X-A: 1\r\nX-A: 1", b"Vary: a\r\nVary: b"]),
    oddity("odd header value", HEADERS, &[b"X-A:", b"X-A:1", b"X-A:   1  ", b"X-A: a\tb  c", b"X-A: caf\xe9", b"X-A: a: \"b\\"]),
    oddity("odd header name", HEADERS, &[b"X_Under_Score: 1", b"x.dot~!#: 1", b"1: 1"]),
    oddity("invalid header", HEADERS, &[b": 1", b"X A: 1", b"X-A: a\0b", b"X-A: a\rb"]),
    oddity("space before a colon", HEADERS, &[b"X-A : 1"]),
    oddity("header outside the grammar", HEADERS, &[b"No-Colon", b"X(A): 1", b"X-\xe9: 1", b"X-A: a\x01b"]),
    oddity("folded header", HEADERS, &[b"X-A: 1\r\n 2", b"X-A: 1\r\n\tX-B: 2"]),
    oddity("bare LF in a head", HEADERS, &[b"X-A: 1\nX-B: 2"]),
    oddity("hop-by-hop header", HEADERS, &[
        b"Keep-Alive: timeout=5", b"Proxy-Connection: keep-alive", b"Connection: x-hop\r\nX-Hop: 1",
        b"Connection: X-HOP , keep-alive\r\nx-hop: 1", b"Upgrade: h2c", b"Trailer: x-sum",
    ]),
    oddity("hop-by-hop header", &[Part::RequestHeaders], &[b"TE: trailers", b"TE: gzip", b"Proxy-Authorization: Basic eDp5"]),
    oddity("hop-by-hop header", &[Part::ResponseHeaders], &[b"Proxy-Authenticate: Basic"]),
    oddity("second host", &[Part::RequestHeaders], &[b"Host: other.test"]),
    oddity("forged forwarding header", &[Part::RequestHeaders], &[
        b"X-Forwarded-For: 192.0.2.1", b"X-Real-IP: 192.0.2.1", b"Forwarded: for=192.0.2.1", b"X-Forwarded-Proto: ftp",
    ]),
    oddity("split cookie", &[Part::RequestHeaders], &[b"Cookie: a=1\r\nCookie: b=2"]),
    oddity("expectation", &[Part::RequestHeaders], &[b"Expect: 100-continue", b"Expect: 100-Continue", b"Expect: other"]),

    oddity("odd length", BODIES, &[b"Content-Length: 003\r\n\r\nabc", b"content-length:3  \r\n\r\nabc"]),
    oddity("repeated length", BODIES, &[
        b"Content-Length: 3\r\nContent-Length: 3\r\n\r\nabc", b"Content-Length: 3, 3\r\n\r\nabc",
    ]),
    oddity("invalid length", BODIES, &[
        b"Content-Length: 3\r\nContent-Length: 2\r\n\r\nabc", b"Content-Length: +3\r\n\r\nabc", b"Content-Length: -3\r\n\r\nabc",
        b"Content-Length: 0x3\r\n\r\nabc", b"Content-Length:\r\n\r\n", b"Content-Length: 18446744073709551619\r\n\r\nabc",
    ]),
    oddity("length and chunks", BODIES, &[
        b"Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\nContent-Length: 13\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
    ]),
    oddity("odd chunks", BODIES, &[b"transfer-encoding:  CHUNKED \r\n\r\n00A\r\n0123456789\r\n000\r\n\r\n"]),
    oddity("unknown transfer coding", BODIES, &[
        b"Transfer-Encoding: gzip, chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n", b"Transfer-Encoding: chunked, gzip\r\n\r\n0\r\n\r\n",
        b"Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n",
    ]),
    oddity("identity coding", BODIES, &[b"Transfer-Encoding: identity\r\n\r\n"]),
    oddity("repeated transfer coding", BODIES, &[b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"]),
    oddity("chunk extension", BODIES, chunked!["3;a=b\r\nabc\r\n0;c\r\n\r\n", "3;a=\"b;c\"\r\nabc\r\n0\r\n\r\n", "3 ; a\r\nabc\r\n0\r\n\r\n"]),
    oddity("trailers", BODIES, chunked!["3\r\nabc\r\n0\r\nX-Sum: 1\r\n\r\n", "0\r\nContent-Length: 5\r\nHost: other.test\r\n\r\n"]),
    oddity("invalid chunk", BODIES, chunked![
        "\r\n\r\n", "g\r\n\r\n", "+3\r\nabc\r\n0\r\n\r\n", "0x3\r\nabc\r\n0\r\n\r\n", " 3\r\nabc\r\n0\r\n\r\n", "3\r\nabcde0\r\n\r\n",
        "10000000000000003\r\nabc\r\n0\r\n\r\n", "3\r\nabc\r\n;a\r\n\r\n", "3\rabc\r\n0\r\n\r\n",
    ]),
    oddity("chunk outside the grammar", BODIES, chunked![
        "3\nabc\r\n0\r\n\r\n", "3\r\nabc\n0\r\n\r\n", "3;a\nabc\r\n0\r\n\r\n", "3\r\nabc\r\n0\r\n\n", "3 4\r\nabc\r\n0\r\n\r\n",
    ]),

    oddity("interim response", &[Part::Interim], &[
        b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n",
        b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n",
    ]),
    oddity("odd status line", &[Part::StatusLine], &[
        b"HTTP/1.1 200", b"HTTP/1.1 200 ", b"HTTP/1.1 299 Caf\xe9 au lait", b"HTTP/1.1 999 Any",
    ]),
    oddity("invalid status line", &[Part::StatusLine], &[b"this is not HTTP", b"HTTP/1.1 20 Any", b"HTTP/1.1 OK"]),
    oddity("more than the length", &[Part::ResponseBody], &[b"Content-Length: 2\r\n\r\nabcdef"]),
];
