//! Makes a case from a seed: ordinary exchanges, of which one may have an oddity.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::case::{APP_HEADER, AppKind, Cancel, Case, Content, Exchange};
use crate::oddities::{ODDITIES, Part};

/// Bodies repeat this, so that a proxy which loses track of the framing sends the app a request of no client's.
const FILLER: &[u8] = b"0\r\n\r\nGET /smuggled HTTP/1.1\r\nHost: http.test\r\n\r\n\xff\0";

#[derive(Clone, Copy)]
struct Variant {
    name: &'static str,
    part: Part,
    bytes: &'static [u8],
}

struct Generator(Xoshiro256PlusPlus);

/// Seeds go through the oddities in turn, so that a short run has them all. A third of the seeds have none.
fn variant(seed: u64) -> Option<Variant> {
    let mut all = Vec::new();
    for oddity in ODDITIES {
        for &part in oddity.parts {
            all.extend(oddity.variants.iter().map(|bytes| Variant { name: oddity.name, part, bytes }));
        }
    }
    all.get(seed as usize % (all.len() * 3 / 2)).copied()
}

pub fn case(seed: u64) -> Case {
    let mut generator = Generator(Xoshiro256PlusPlus::seed_from_u64(seed));
    loop {
        let case = generator.case(seed);
        if case.exchanges.iter().all(fits_its_protocols) {
            return case;
        }
    }
}

/// The HTTP/2 library of the client and the app sends and accepts only well-formed messages.
fn fits_its_protocols(exchange: &Exchange) -> bool {
    let is_absolute = exchange.oddity == Some("absolute target");
    if exchange.app == AppKind::H2c {
        let mut request = exchange.clone();
        request.version = "HTTP/1.1".into();
        request
            .request
            .lines
            .retain(|line| !line.starts_with(b"Transfer-") && !line.starts_with(b"Connection"));
        if exchange.http2_response().is_err() || request.http2_request(false).is_err() {
            return false;
        }
    }
    (!exchange.is_http2 || exchange.http2_request(false).is_ok())
        && (!is_absolute || exchange.app == AppKind::Http1)
}

impl Generator {
    fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    fn case(&mut self, seed: u64) -> Case {
        let variant = variant(seed);
        let is_http2 = self.chance(0.35) && variant.is_none_or(|variant| variant.part != Part::RequestBody);
        let count = self.0.random_range(1..=3);
        let odd_index = self.0.random_range(0..count);
        let exchanges: Vec<_> = (0..count)
            .map(|index| {
                self.exchange(format!("{seed}-{index}"), is_http2, variant.filter(|_| index == odd_index))
            })
            .collect();
        let waits = |exchange: &Exchange| exchange.cancel.is_some() || exchange.oddity == Some("expectation");
        let overlapped = self.chance(0.4) && (is_http2 || !exchanges.iter().any(waits));
        Case { seed, tls: self.chance(0.3), overlapped, fragmented: self.chance(0.5), exchanges }
    }

    fn exchange(&mut self, id: String, is_http2: bool, variant: Option<Variant>) -> Exchange {
        let part = variant.map(|variant| variant.part);
        let mut app = self.pick(&[AppKind::Http1, AppKind::Http1, AppKind::Http1OverTls, AppKind::H2c]);
        if part == Some(Part::ResponseBody) && app == AppKind::H2c {
            app = AppKind::Http1;
        }
        let mut exchange = Exchange {
            id,
            is_http2,
            app,
            oddity: variant.map(|variant| variant.name),
            is_request_odd: part.is_some_and(Part::is_in_request),
            cancel: None,
            method: self.pick(&["GET", "GET", "HEAD", "POST", "POST", "PUT", "DELETE", "OPTIONS"]).into(),
            target: self.pick(&["/", "/a/b.c", "/a//b%2Fc?d=/../e", "/v1/x?y&z=%20+"]).into(),
            version: if !is_http2 && variant.is_none() && self.chance(0.15) {
                "HTTP/1.0"
            } else {
                "HTTP/1.1"
            }
            .into(),
            request: Content::default(),
            interim: Vec::new(),
            status_line: Vec::new(),
            response: Content::default(),
        };
        if variant.is_some() && exchange.method == "HEAD" || part == Some(Part::RequestBody) {
            exchange.method = "POST".into();
        }
        if exchange.oddity == Some("asterisk") {
            exchange.method = self.pick(&["OPTIONS", "OPTIONS", "GET"]).into();
        }
        self.fill_request(&mut exchange, part != Some(Part::RequestBody));
        self.fill_response(&mut exchange, part);
        match variant {
            Some(variant) => apply(variant, &mut exchange),
            None => self.maybe_break_off(&mut exchange),
        }
        exchange
    }

    fn fill_request(&mut self, exchange: &mut Exchange, may_have_body: bool) {
        let request = &mut exchange.request;
        request.add(format!("Host: {}", exchange.app.host()));
        request.add(format!("X-Request-Id: {}", exchange.id));
        self.add_some(
            request,
            &[
                "Accept-Encoding: gzip",
                "Origin: https://a.test",
                "Authorization: Bearer x",
                "Range: bytes=1-",
            ],
        );
        if !exchange.is_http2 && self.chance(0.2) {
            request.add(self.pick(&["Connection: close", "Connection: keep-alive"]));
        }
        let usually_has_body = ["POST", "PUT"].contains(&&*exchange.method);
        if may_have_body && self.chance(if usually_has_body { 0.9 } else { 0.1 }) {
            let has_length = exchange.version == "HTTP/1.0" || self.chance(0.5);
            self.add_body(request, has_length, exchange.is_http2);
            if exchange.is_http2 && self.chance(0.05) {
                request.trailers.insert("x-sum", 1.into());
            }
        }
    }

    fn fill_response(&mut self, exchange: &mut Exchange, odd_part: Option<Part>) {
        let is_http2 = exchange.app == AppKind::H2c;
        let status =
            if odd_part.is_some() { 200 } else { self.pick(&[200, 200, 200, 201, 204, 302, 304, 404, 500]) };
        exchange.status_line = format!("HTTP/1.1 {status} Any").into();
        let response = &mut exchange.response;
        response.add(format!("{APP_HEADER}: {}", exchange.id));
        let lines = [
            "Content-Type: text/plain",
            "Set-Cookie: a=1",
            "Set-Cookie: b=2",
            "ETag: \"7\"",
            "Location: http://a.test/",
        ];
        self.add_some(response, &lines);

        let is_ended_by_close = !is_http2 && odd_part.is_none() && self.chance(0.15);
        // Whether a proxy would reuse its connection after an odd response depends on how the bytes arrive.
        let is_odd = matches!(odd_part, Some(Part::ResponseBody | Part::StatusLine));
        if !is_http2 && (is_ended_by_close || is_odd || self.chance(0.2)) {
            response.add("Connection: close");
        }
        if is_ended_by_close {
            response.body = self.data();
            if self.chance(0.5) {
                exchange.status_line = format!("HTTP/1.0 {status} Any").into();
            }
        } else if odd_part != Some(Part::ResponseBody) && status != 204 {
            let has_length = self.chance(0.5);
            self.add_body(response, has_length, is_http2);
        }
        if exchange.method == "HEAD" || [204, 304].contains(&status) {
            response.body.clear();
        } else if is_http2 && self.chance(0.3) {
            response.trailers.insert("grpc-status", 5.into());
        }
    }

    /// Lets the client leave, or the app fail, in the middle of the exchange.
    fn maybe_break_off(&mut self, exchange: &mut Exchange) {
        let can_halve = |content: &Content| content.body.len() >= 100;
        match self.0.random_range(0..12) {
            0 if can_halve(&exchange.request) => exchange.cancel = Some(Cancel::InUpload),
            1 if self.chance(0.5) => exchange.cancel = Some(Cancel::BeforeResponse),
            2 if can_halve(&exchange.response) => exchange.cancel = Some(Cancel::InDownload),
            // A response that is ended by a close would merely be shorter, and so would any to an HTTP/1.0 client.
            3 if can_halve(&exchange.response) && exchange.version == "HTTP/1.1" => {
                exchange.response.is_truncated = !exchange.response.has("Connection: close");
            }
            _ => {}
        }
    }

    fn add_some(&mut self, content: &mut Content, lines: &[&str]) {
        for line in lines {
            if self.chance(0.2) {
                content.add(line);
            }
        }
        if self.chance(0.03) {
            content.add(format!("X-Long: {}", "x".repeat(self.0.random_range(3000..12_000))));
        }
    }

    fn data(&mut self) -> Vec<u8> {
        let length = match self.0.random_range(0..10) {
            0 => 0,
            1..4 => self.0.random_range(1..10),
            4..8 => self.0.random_range(100..500),
            // Around the sizes of buffers, frames and windows.
            8 => self.pick(&[4096, 8192, 16_384, 65_536]) + self.0.random_range(0..3) - 1,
            _ => self.0.random_range(1000..200_000),
        };
        FILLER.repeat(length / FILLER.len() + 1)[..length].to_vec()
    }

    fn add_body(&mut self, content: &mut Content, has_length: bool, is_http2: bool) {
        let data = self.data();
        if has_length {
            content.add(format!("Content-Length: {}", data.len()));
        }
        if has_length || is_http2 {
            content.body = data;
            return;
        }
        content.add("Transfer-Encoding: chunked");
        let mut rest = &data[..];
        while !rest.is_empty() {
            let (chunk, later) = rest.split_at(self.0.random_range(1..=rest.len()));
            content.body.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
            rest = later;
        }
        content.body.extend(b"0\r\n\r\n");
    }
}

fn apply(Variant { part, bytes, .. }: Variant, exchange: &mut Exchange) {
    match part {
        Part::Method => exchange.method = String::from_utf8_lossy(bytes).into(),
        Part::Target => exchange.target = bytes.into(),
        Part::Version => exchange.version = String::from_utf8_lossy(bytes).into(),
        Part::RequestHeaders => add_lines(&mut exchange.request, bytes),
        Part::RequestBody => set_body(&mut exchange.request, bytes),
        Part::Interim => exchange.interim = bytes.into(),
        Part::StatusLine => exchange.status_line = bytes.into(),
        Part::ResponseHeaders => add_lines(&mut exchange.response, bytes),
        Part::ResponseBody => set_body(&mut exchange.response, bytes),
    }
}

fn split_once<'a>(bytes: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(separator.len()).position(|window| window == separator)?;
    Some((&bytes[..at], &bytes[at + separator.len()..]))
}

fn add_lines(content: &mut Content, mut lines: &[u8]) {
    while let Some((line, rest)) = split_once(lines, b"\r\n") {
        content.add(line);
        lines = rest;
    }
    content.add(lines);
}

fn set_body(content: &mut Content, framed: &[u8]) {
    let (lines, body) = split_once(framed, b"\r\n\r\n").unwrap();
    add_lines(content, lines);
    content.body = body.into();
}
