//! The nginx variables that annotations may use, such as `$host` and `$request_uri`.

use std::borrow::Cow;

use http::HeaderValue;
use http::header::COOKIE;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::connection::RequestId;
use crate::origin::{Origin, authority, cookie, without_port};
use crate::private_cookies::PrivateCookies;
use crate::state::RequestState;
use crate::{RequestHeader, path};

/// The first variable in `text` that [`expand`] does not know.
pub fn unknown(text: &str) -> Option<String> {
    let request = RequestHeader::build_no_case("GET", b"/", None).ok()?;
    let mut first = None;
    substitute(text, |name| {
        if first.is_none() && value(name, &request, &Origin::default()).is_none() {
            first = Some(name.to_owned());
        }
        Cow::Borrowed("")
    });
    first
}

/// Puts each variable's value in its place. Values are not expanded again.
pub fn expand(text: &str, request: &RequestHeader, origin: &Origin) -> String {
    substitute(text, |name| value(name, request, origin).unwrap_or_default())
}

/// The same, with the request's id as `$request_id` and `$req_id`.
pub fn expand_with_state(text: &str, request: &RequestHeader, state: &RequestState) -> String {
    substitute(text, |name| match (name, state.extensions.get()) {
        ("request_id" | "req_id", Some(RequestId(id))) => id.to_str().unwrap_or_default().into(),
        _ => value(name, request, &state.context.origin).unwrap_or_default(),
    })
}

/// Escapes `text` for use as the value of a query parameter.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn substitute<'v>(text: &str, mut value: impl FnMut(&str) -> Cow<'v, str>) -> String {
    let mut pieces = text.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let braced = piece.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let end =
            piece.find(|next: char| !next.is_ascii_alphanumeric() && next != '_').unwrap_or(piece.len());
        let (name, rest) = braced.unwrap_or_else(|| piece.split_at(end));
        result.push_str(&value(name));
        result.push_str(rest);
    }
    result
}

fn value<'r>(name: &str, request: &'r RequestHeader, origin: &Origin) -> Option<Cow<'r, str>> {
    let target = || request.uri.path_and_query().map_or("/", |target| target.as_str());
    let query = request.uri.query().unwrap_or_default();
    let text = |bytes: Option<&'r [u8]>| String::from_utf8_lossy(bytes.unwrap_or_default());
    Some(match name {
        "scheme" | "pass_access_scheme" => origin.scheme().into(),
        "request_id" | "req_id" => text(request.headers.get("x-request-id").map(HeaderValue::as_bytes)),
        "host" | "server_name" => {
            without_port(authority(request).unwrap_or_default()).0.to_ascii_lowercase().into()
        }
        "http_host" | "best_http_host" => authority(request).unwrap_or_default().into(),
        "request_uri" => target().into(),
        "escaped_request_uri" => escape(target()).into(),
        "uri" => path::escape(&path::plain(request.uri.path())).into_owned().into(),
        "args" | "query_string" => query.into(),
        "is_args" => if query.is_empty() { "" } else { "?" }.into(),
        "request_method" => request.method.as_str().into(),
        "remote_addr" | "binary_remote_addr" => {
            origin.client.map(|client| client.to_string()).unwrap_or_default().into()
        }
        _ => match name.split_once('_')? {
            ("http", header) if header.eq_ignore_ascii_case("cookie") => {
                let lines = request.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
                String::from_utf8_lossy(&PrivateCookies::join_others(lines)).into_owned().into()
            }
            ("http", header) => {
                text(request.headers.get(header.replace('_', "-")).map(|value| value.as_bytes()))
            }
            ("cookie", name) if name.starts_with(PrivateCookies::PREFIX) => "".into(),
            ("cookie", name) => text(cookie(request, name)),
            ("arg", name) => query
                .split('&')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
                .unwrap_or_default()
                .into(),
            _ => return None,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_replaced_once() {
        let mut request = RequestHeader::build("GET", b"/a%20b?user=$host&x=1", None).unwrap();
        request.insert_header("host", "App.test:8080").unwrap();
        request.insert_header("x-team", "blue").unwrap();
        request.insert_header("cookie", "a=1; id=7").unwrap();
        let expanded = expand(
            "$scheme://${host}x$request_uri $arg_user $http_x_team $cookie_id",
            &request,
            &Origin::default(),
        );
        assert_eq!(expanded, "http://app.testx/a%20b?user=$host&x=1 $host blue 7");
    }

    #[test]
    fn no_variable_gives_a_private_cookie_away() {
        let mut request = RequestHeader::build("GET", b"/", None).unwrap();
        request.insert_header("cookie", "tidegate-private-a=secret; b=1").unwrap();
        let expanded =
            expand("$http_cookie $http_COOKIE ${cookie_tidegate-private-a}", &request, &Origin::default());
        assert_eq!(expanded, "b=1 b=1 ");
    }

    #[test]
    fn an_unknown_variable_is_named() {
        assert_eq!(unknown("https://$host/$server_port").as_deref(), Some("server_port"));
        assert_eq!(unknown("https://$host/?rd=$escaped_request_uri"), None);
    }
}
