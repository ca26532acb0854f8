//! Where Tidegate differs from nginx on purpose. An entry needs one of three grounds: docs/reference/gateway.md says so, an
//! RFC requires it, or it is safer.

use crate::case::{AppKind, Exchange};
use crate::outcome::{Fields, Outcome, Received};

#[derive(Clone, Copy)]
pub enum Difference {
    /// Tidegate treats an exchange as nginx treats the edited one.
    Input(fn(&mut Exchange)),
    /// Given Tidegate's outcome, turns nginx's into the one that is expected.
    Outcome(fn(&Exchange, &Outcome, &mut Outcome)),
    Both(fn(&mut Exchange), fn(&Exchange, &Outcome, &mut Outcome)),
}

pub const DELIBERATE: &[(&str, Difference)] = &[
    ("no Server header", Difference::Outcome(no_server_header)),
    ("hop-by-hop headers", Difference::Input(hop_by_hop_headers)),
    ("interim responses", Difference::Input(interim_responses)),
    ("request trailers", Difference::Input(request_trailers)),
    ("response trailers", Difference::Outcome(response_trailers)),
    ("the path that the rules saw", Difference::Input(the_path_that_the_rules_saw)),
    ("OPTIONS *", Difference::Both(asterisk_as_a_path, asterisk_restored)),
    ("a stray percent sign", Difference::Both(percent_escaped, percent_restored)),
    ("repairs", Difference::Input(repairs)),
    ("headers of an empty response", Difference::Outcome(headers_of_an_empty_response)),
    ("strict parsing", Difference::Outcome(strict_parsing)),
];

/// Safer: Tidegate does not advertise itself. The `Date` differs only by the clock.
fn no_server_header(_: &Exchange, ours: &Outcome, expected: &mut Outcome) {
    if let (Some(expected), Received::Message(ours)) = (expected.client.message(), &ours.client) {
        expected.headers.remove("server");
        expected.headers.remove("date");
        if let [date] = ours.headers.values("date")[..] {
            expected.headers.add(b"date", date.as_bytes());
        }
    }
}

/// RFC 9110, 7.6.1, and "Headers" in the docs: these stop at a proxy, as do those that `Connection` names. nginx
/// passes most of them on.
fn hop_by_hop_headers(exchange: &mut Exchange) {
    let names = ["keep-alive:", "proxy-", "upgrade:", "x-hop:"];
    for content in [&mut exchange.request, &mut exchange.response] {
        content
            .lines
            .retain(|line| !names.iter().any(|name| line.to_ascii_lowercase().starts_with(name.as_bytes())));
    }
}

/// RFC 9110, 15.2: any number of 1xx responses may come first. nginx takes the first for the final one.
fn interim_responses(exchange: &mut Exchange) {
    exchange.interim.clear();
}

/// "Protocols" in the docs: the trailers of a request are dropped, and with them the header that announces them.
/// nginx passes that header on, and closes an HTTP/2 connection at the trailers.
fn request_trailers(exchange: &mut Exchange) {
    exchange.request.trailers.clear();
    exchange.request.lines.retain(|line| !line.starts_with(b"Trailer:"));
}

/// "Protocols" in the docs: HTTP/1.1 trailers are dropped. nginx sends an HTTP/2 app's after the last chunk,
/// and announces even those that it drops.
fn response_trailers(exchange: &Exchange, _: &Outcome, expected: &mut Outcome) {
    if !exchange.is_http2
        && let Some(response) = expected.client.message()
    {
        response.trailers = Fields::default();
        response.headers.remove("trailer");
    }
}

/// "Paths" in the docs: the app gets the path that the rules saw. nginx passes on dot segments, and a fragment,
/// behind which an app might find more of a path.
fn the_path_that_the_rules_saw(exchange: &mut Exchange) {
    if exchange.oddity == Some("dot segments") {
        exchange.target = b"/b".into();
    }
    if let Some(fragment) = exchange.target.iter().position(|byte| *byte == b'#') {
        exchange.target.truncate(fragment);
    }
}

/// "Paths" in the docs: `OPTIONS *` is forwarded. nginx refuses it.
fn asterisk_as_a_path(exchange: &mut Exchange) {
    if exchange.method == "OPTIONS" && exchange.target == b"*" {
        exchange.target = b"/*".into();
    }
}

fn asterisk_restored(_: &Exchange, _: &Outcome, expected: &mut Outcome) {
    if let Some(request) = expected.app.message() {
        request.start = request.start.replace("OPTIONS /*", "OPTIONS *");
    }
}

/// "Paths" in the docs: a `%` that starts no escape stands for itself. nginx refuses it.
fn percent_escaped(exchange: &mut Exchange) {
    match &exchange.target[..] {
        b"/%zz" => exchange.target = b"/%25zz".into(),
        b"/a%" => exchange.target = b"/a%25".into(),
        _ => {}
    }
}

fn percent_restored(exchange: &Exchange, _: &Outcome, expected: &mut Outcome) {
    if exchange.oddity == Some("invalid escape")
        && let Some(request) = expected.app.message()
    {
        request.start = request.start.replace("%25", "%");
    }
}

/// RFC 9112, 5.1 and 5.2, and RFC 9110, 8.6: a proxy must remove a space before a response's colon, and must repair
/// or refuse a folded response header and a repeated length. nginx refuses them, or passes the lengths on.
fn repairs(exchange: &mut Exchange) {
    match (exchange.oddity.unwrap_or_default(), exchange.is_request_odd) {
        ("space before a colon", false) => *exchange.response.lines.last_mut().unwrap() = b"X-A: 1".into(),
        ("folded header", false) => {
            let continuation = exchange.response.lines.pop().unwrap();
            exchange.response.lines.last_mut().unwrap().extend([b" ", continuation.trim_ascii()].concat());
        }
        ("repeated length", is_request) => {
            let content = if is_request { &mut exchange.request } else { &mut exchange.response };
            content.lines.retain(|line| !line.starts_with(b"Content-Length"));
            content.add("Content-Length: 3");
        }
        _ => {}
    }
}

/// RFC 9110, 7.7 and 8.6: the app's description of its content stands, even if none is sent. nginx drops the type
/// of a 204, gives the length 0 to an HTTP/2 response that ends with its head, and drops trailers after a length of 0.
fn headers_of_an_empty_response(exchange: &Exchange, _: &Outcome, expected: &mut Outcome) {
    let Some(response) = expected.client.message() else { return };
    let mut restore = |name: &str| {
        response.headers.remove(name);
        if let Some(value) = exchange.response.value(name) {
            response.headers.add(name.as_bytes(), value);
        }
    };
    let status = &exchange.status_line;
    if status.ends_with(b"204 Any") {
        restore("content-type");
    }
    if exchange.app == AppKind::H2c && (exchange.method == "HEAD" || status.ends_with(b"304 Any")) {
        restore("content-length");
    }
    if exchange.is_http2 && exchange.response.has("Content-Length: 0") {
        response.trailers = Fields::from(&exchange.response.trailers);
    }
}

/// Safer: what is outside the grammar of RFC 9112, and might be read in another way by the next hop, is refused.
/// nginx guesses at it, or passes it on. The ambiguous paths are under "Paths" in the docs.
fn strict_parsing(exchange: &Exchange, _: &Outcome, expected: &mut Outcome) {
    match (exchange.oddity.unwrap_or_default(), exchange.is_request_odd) {
        ("ambiguous dot segments" | "header outside the grammar" | "chunk outside the grammar", true) => {
            *expected = Outcome { app: Received::Nothing, client: Received::Refusal(400) };
        }
        ("chunk outside the grammar", false) => expected.client = Received::Nothing,
        (
            "header outside the grammar"
            | "invalid status line"
            | "invalid length"
            | "unknown transfer coding"
            | "repeated transfer coding",
            false,
        ) => expected.client = Received::Refusal(502),
        _ => {}
    }
}
