//! The script of one client: what it sends, and what the app answers.

use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue};

/// The app's mark on its responses, which tells them from a proxy's own.
pub const APP_HEADER: &str = "x-from-app";

#[derive(Clone)]
pub struct Case {
    pub seed: u64,
    pub tls: bool,
    /// The requests are sent without waiting for responses: pipelined in HTTP/1, and concurrent in HTTP/2.
    pub overlapped: bool,
    /// Both ends cut their writes at random places, and sometimes stall.
    pub fragmented: bool,
    /// They share a connection for as long as the proxy keeps it open.
    pub exchanges: Vec<Exchange>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AppKind {
    Http1,
    Http1OverTls,
    H2c,
}

#[derive(Clone, PartialEq)]
pub struct Exchange {
    /// The request's `X-Request-Id`, by which the app finds this script.
    pub id: String,
    pub is_http2: bool,
    pub app: AppKind,
    /// The name of the one unusual thing about it.
    pub oddity: Option<&'static str>,
    /// Whether that is in the request, and not in the response.
    pub is_request_odd: bool,
    pub cancel: Option<Cancel>,

    pub method: String,
    pub target: Vec<u8>,
    pub version: String,
    pub request: Content,

    /// Whole interim responses.
    pub interim: Vec<u8>,
    pub status_line: Vec<u8>,
    pub response: Content,
}

/// When the client leaves. The body in question stops halfway.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cancel {
    InUpload,
    BeforeResponse,
    InDownload,
}

/// What follows the first line of a message.
#[derive(Clone, Default, PartialEq)]
pub struct Content {
    /// Header lines without their CRLF.
    pub lines: Vec<Vec<u8>>,
    /// In HTTP/1 the bytes on the wire, with any chunk sizes and trailers. In HTTP/2 the data.
    pub body: Vec<u8>,
    /// HTTP/2 only.
    pub trailers: HeaderMap,
    /// The app stops short of the end: it closes its connection, or resets its stream.
    pub is_truncated: bool,
}

impl AppKind {
    pub const ALL: [Self; 3] = [Self::Http1, Self::Http1OverTls, Self::H2c];

    pub fn host(self) -> &'static str {
        match self {
            Self::Http1 => "http.test",
            Self::Http1OverTls => "https.test",
            Self::H2c => "grpc.test",
        }
    }
}

impl Exchange {
    pub fn request_head(&self) -> Vec<u8> {
        self.request
            .head(&[self.method.as_bytes(), b" ", &self.target, b" ", self.version.as_bytes()].concat())
    }

    pub fn response_head(&self) -> Vec<u8> {
        [self.interim.clone(), self.response.head(&self.status_line)].concat()
    }

    /// The part of the request's body that the client sends.
    pub fn upload(&self) -> &[u8] {
        self.request.sent_body(self.cancel == Some(Cancel::InUpload))
    }

    /// The part of the response's body that the app sends.
    pub fn download(&self) -> &[u8] {
        self.response.sent_body(self.cancel == Some(Cancel::InDownload) || self.response.is_truncated)
    }

    /// Fails if the request cannot be said in HTTP/2.
    pub fn http2_request(&self, tls: bool) -> anyhow::Result<http::Request<()>> {
        let uri = http::Uri::builder().scheme(if tls { "https" } else { "http" }).authority(self.app.host());
        let uri = uri.path_and_query(&self.target[..]).build()?;
        let is_intact = uri.path_and_query().is_some_and(|target| target.as_str().as_bytes() == self.target);
        anyhow::ensure!(is_intact && self.target.starts_with(b"/") && self.version == "HTTP/1.1");
        let mut request = http::Request::builder().method(&*self.method).uri(uri).body(())?;
        *request.headers_mut() = self.request.http2_headers()?;
        request.headers_mut().remove("host");
        Ok(request)
    }

    /// Fails if the response cannot be said in HTTP/2.
    pub fn http2_response(&self) -> anyhow::Result<http::Response<()>> {
        let status = self.status_line.strip_prefix(b"HTTP/1.1 ").and_then(|rest| rest.strip_suffix(b" Any"));
        anyhow::ensure!(self.interim.is_empty());
        let mut response = http::Response::builder().status(status.unwrap_or_default()).body(())?;
        *response.headers_mut() = self.response.http2_headers()?;
        Ok(response)
    }
}

impl Content {
    pub fn add(&mut self, line: impl AsRef<[u8]>) {
        self.lines.push(line.as_ref().to_vec());
    }

    pub fn has(&self, line: &str) -> bool {
        self.lines.iter().any(|own| own.eq_ignore_ascii_case(line.as_bytes()))
    }

    /// The first value of a header that the generator wrote in the usual way.
    pub fn value(&self, name: &str) -> Option<&[u8]> {
        let prefix = format!("{name}: ");
        let line = self.lines.iter().find(|line| line.to_ascii_lowercase().starts_with(prefix.as_bytes()))?;
        Some(&line[prefix.len()..])
    }

    fn head(&self, first_line: &[u8]) -> Vec<u8> {
        [first_line, b"\r\n", &self.lines.join(&b"\r\n"[..]), b"\r\n\r\n"].concat()
    }

    fn sent_body(&self, stops_halfway: bool) -> &[u8] {
        if stops_halfway { &self.body[..self.body.len() / 2] } else { &self.body }
    }

    fn http2_headers(&self) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for line in &self.lines {
            let colon = line.iter().position(|byte| *byte == b':').unwrap_or_default();
            let name = HeaderName::from_bytes(&line[..colon])?;
            let value = HeaderValue::from_bytes(line[colon + 1..].trim_ascii())?;
            let hop_by_hop = ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"];
            anyhow::ensure!(!hop_by_hop.contains(&name.as_str()) && (name != "te" || value == "trailers"));
            anyhow::ensure!(name != "host" || !headers.contains_key("host"));
            anyhow::ensure!(!line.contains(&b'\n'));
            headers.append(name, value);
        }
        Ok(headers)
    }
}

/// Escapes bytes for a report, and shortens them if they are long.
pub fn show(bytes: &[u8]) -> String {
    match bytes.len() {
        ..=600 => format!("\"{}\"", bytes.escape_ascii()),
        length => {
            format!(
                "\"{}\" ... \"{}\" ({length} bytes)",
                bytes[..200].escape_ascii(),
                bytes[length - 80..].escape_ascii()
            )
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, tls, overlapped, fragmented, exchanges } = self;
        let oddities: Vec<_> = exchanges.iter().map(|exchange| exchange.oddity.unwrap_or("none")).collect();
        writeln!(
            f,
            "seed {seed}: tls={tls} overlapped={overlapped} fragmented={fragmented} oddities={oddities:?}"
        )
    }
}

impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let client = if self.is_http2 { "Http2" } else { "Http1" };
        writeln!(f, "exchange {}: client={client} app={:?} cancel={:?}", self.id, self.app, self.cancel)?;
        for (sender, head, body, content) in [
            ("client", self.request_head(), self.upload(), &self.request),
            ("app", self.response_head(), self.download(), &self.response),
        ] {
            write!(f, "  the {sender} sends {} {}", show(&head), show(body))?;
            if !content.trailers.is_empty() {
                write!(f, " {:?}", content.trailers)?;
            }
            writeln!(f, "{}", if content.is_truncated { ", and breaks off" } else { "" })?;
        }
        Ok(())
    }
}
