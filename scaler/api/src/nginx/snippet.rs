//! Interprets the directives of a snippet that are on an allow-list. Any other may restrict access, so it is an error.

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderValue;
use ipnet::IpNet;
use tidegate_proto::{PathMatch, is_framing_header};

use super::syntax::{self, Directive};
use super::values::{
    is_visible, on_or_off, pattern, size, text_with_route_variables, text_with_variables, time, token,
};
use crate::value::{Parsed, ranges};

/// Each costs a regular expression, or a search through every response.
const MAX_LOCATIONS: usize = 64;
const MAX_SUBSTITUTIONS: usize = 64;
/// It is above the length of any path, and below the ranks of exact paths and of ACME's challenges.
const EXPRESSION_RANK: usize = usize::MAX / 2;

/// These tune nginx's buffers, logs and connections, and have no counterpart here.
const TUNING: &[&str] = &[
    "access_log",
    "chunked_transfer_encoding",
    "client_body_buffer_size",
    "client_body_timeout",
    "client_header_buffer_size",
    "client_header_timeout",
    "error_log",
    "gzip",
    "gzip_comp_level",
    "gzip_min_length",
    "gzip_proxied",
    "gzip_types",
    "gzip_vary",
    "keepalive_requests",
    "keepalive_timeout",
    "large_client_header_buffers",
    "log_not_found",
    "proxy_buffer_size",
    "proxy_buffering",
    "proxy_buffers",
    "proxy_busy_buffers_size",
    "proxy_cache_bypass",
    "proxy_connect_timeout",
    "proxy_headers_hash_bucket_size",
    "proxy_headers_hash_max_size",
    "proxy_http_version",
    "proxy_max_temp_file_size",
    "proxy_no_cache",
    "proxy_pass_header",
    "proxy_request_buffering",
    "send_timeout",
    "sendfile",
    "server_tokens",
    "tcp_nodelay",
    "tcp_nopush",
];
/// These ask for what the gateway does anyway, but only with this argument.
const ALREADY_SO: &[(&str, &str)] = &[
    ("proxy_cache", "off"),
    ("proxy_pass_request_headers", "on"),
    ("proxy_redirect", "off"),
    ("underscores_in_headers", "on"),
];
/// Headers that the gateway sets itself, with the values that ask for no more than that.
const OWN_HEADERS: &[(&str, &[&str])] = &[
    ("connection", &["upgrade", "$connection_upgrade", "$http_connection", "keep-alive", ""]),
    ("upgrade", &["$http_upgrade", "websocket"]),
    ("x-forwarded-for", &["$proxy_add_x_forwarded_for", "$remote_addr"]),
    ("x-forwarded-port", &["$server_port", "$pass_port"]),
];

/// What the directives of one block ask for. Texts may have variables.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Snippet {
    /// `proxy_set_header`. An empty value removes the header.
    pub request_headers: Vec<(String, String)>,
    /// The same where the value is from `auth_request_set`: the app's header, and the auth server's.
    pub auth_headers: Vec<(String, String)>,
    /// `proxy_method`
    pub method: Option<String>,
    /// `proxy_hide_header`
    pub hidden_headers: Vec<String>,
    /// `more_set_headers` and `more_clear_headers`. An empty value removes the header.
    pub set_headers: Vec<(String, String)>,
    /// `add_header`, each with whether it says `always`.
    pub added_headers: Vec<(String, String, bool)>,
    /// `allow` and `deny` in their order, each range with whether it is allowed.
    pub source_rules: Vec<(IpNet, bool)>,
    /// `return`: the status, and the URL or the body.
    pub response: Option<(u16, Option<String>)>,
    /// `default_type`
    pub default_type: Option<String>,
    /// `sub_filter`
    pub substitutions: Vec<(String, String)>,
    /// `sub_filter_once off`
    pub substitutes_repeatedly: bool,
    /// `sub_filter_types`
    pub substituted_types: Vec<String>,
    /// `sub_filter_last_modified`
    pub keeps_last_modified: bool,
    /// `client_max_body_size`
    pub body_limit: Option<u64>,
    /// `proxy_read_timeout`
    pub read_timeout: Option<Duration>,
    /// `proxy_send_timeout`
    pub send_timeout: Option<Duration>,
    /// `proxy_intercept_errors off`
    pub keeps_app_errors: bool,
    /// `location`. None of them leads to the app, since that would take `proxy_pass`.
    pub locations: Vec<(PathMatch, Snippet)>,
}

/// Where a snippet's directives stand in nginx's configuration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    /// `auth-snippet`
    AuthRequest,
    /// `configuration-snippet`
    Path,
    /// `server-snippet`
    Host,
    /// A `location` inside one of those.
    Location,
}

struct Interpreter {
    context: Context,
    snippet: Snippet,
    /// The auth server's header behind each variable of `auth_request_set`.
    auth_variables: BTreeMap<String, String>,
}

impl Snippet {
    /// The error names the directive and its line, and gives the fix.
    pub(super) fn parse(text: &str, context: Context) -> Result<Self, String> {
        Self::interpret(&syntax::parse(text)?, context)
    }

    fn interpret(directives: &[Directive], context: Context) -> Result<Self, String> {
        let mut interpreter =
            Interpreter { context, snippet: Self::default(), auth_variables: BTreeMap::new() };
        // nginx lets a variable be used above the line that sets it.
        let (definitions, others): (Vec<_>, Vec<_>) =
            directives.iter().partition(|directive| directive.name == "auth_request_set");
        for Directive { line, name, arguments, block } in definitions.into_iter().chain(others) {
            let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
            let is_known = match block {
                Some(block) if name == "location" && matches!(context, Context::Path | Context::Host) => {
                    let inner = Self::interpret(block, Context::Location)?;
                    interpreter.add_location(&arguments, inner).map(|()| true)
                }
                Some(_) => Ok(false),
                None => interpreter.apply(name, &arguments),
            };
            match is_known {
                Ok(true) => {}
                Ok(false) => {
                    return Err(format!(
                        "Tidegate does not interpret {name:.40} as on line {line}, and it may restrict access; use \
                         only the directives that docs/reference/ingress.md lists"
                    ));
                }
                Err(expected) => {
                    return Err(format!("{name} on line {line} cannot be used so; use {expected}"));
                }
            }
        }
        Ok(interpreter.snippet)
    }
}

impl Interpreter {
    /// Returns whether the directive, with this many arguments and in this context, is on the allow-list.
    fn apply(&mut self, name: &str, arguments: &[&str]) -> Parsed<bool> {
        let snippet = &mut self.snippet;
        match (name, arguments) {
            _ if TUNING.contains(&name) => {}
            (_, [argument]) if ALREADY_SO.contains(&(name, argument)) => {}
            ("proxy_set_header" | "grpc_set_header", [header, value]) => {
                self.set_request_header(header, value)?
            }
            ("proxy_method", [method]) if self.context == Context::AuthRequest => {
                snippet.method =
                    Some(if *method == "$request_method" { (*method).into() } else { token(method)? });
            }
            _ if self.context == Context::AuthRequest => return Ok(false),
            ("auth_request_set", [variable, value]) if self.context == Context::Path => {
                let Some(header) = value.strip_prefix("$upstream_http_") else { return Ok(false) };
                self.auth_variables.insert((*variable).into(), token(&header.replace('_', "-"))?);
            }
            ("proxy_hide_header", [header]) => snippet.hidden_headers.push(editable(header)?),
            ("more_clear_headers", [_, ..]) => {
                for header in arguments {
                    snippet.set_headers.push((editable(header)?, String::new()));
                }
            }
            ("more_set_headers", [_, ..]) => {
                for line in arguments {
                    let (header, value) = line.split_once(':').unwrap_or((line, ""));
                    snippet.set_headers.push((editable(header.trim())?, header_value(value.trim())?));
                }
            }
            ("add_header", [header, value, rest @ ..]) if matches!(rest, [] | ["always"]) => {
                snippet.added_headers.push((editable(header)?, header_value(value)?, !rest.is_empty()));
            }
            ("allow" | "deny", [range]) => {
                let networks = ranges(if *range == "all" { "0.0.0.0/0, ::/0" } else { range })?;
                snippet.source_rules.extend(networks.into_iter().map(|network| (network, name == "allow")));
            }
            ("return", [_] | [_, _]) => {
                snippet.response.get_or_insert(response(arguments)?);
            }
            ("default_type", [media_type]) => snippet.default_type = Some(header_value(media_type)?),
            ("sub_filter", [from, to]) => self.add_substitution(from, to)?,
            ("sub_filter_once", [flag]) => snippet.substitutes_repeatedly = !on_or_off(flag)?,
            ("sub_filter_last_modified", [flag]) => snippet.keeps_last_modified = on_or_off(flag)?,
            ("sub_filter_types", [_, ..]) => {
                snippet.substituted_types.extend(arguments.iter().map(|&text| text.into()))
            }
            ("client_max_body_size", [limit]) => snippet.body_limit = Some(size(limit)?),
            ("proxy_read_timeout" | "grpc_read_timeout", [text]) => snippet.read_timeout = Some(time(text)?),
            ("proxy_send_timeout" | "grpc_send_timeout", [text]) => snippet.send_timeout = Some(time(text)?),
            ("proxy_intercept_errors", [flag]) => snippet.keeps_app_errors = !on_or_off(flag)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn set_request_header(&mut self, name: &str, value: &str) -> Parsed<()> {
        let is_own = |(own, values): &(&str, &[&str])| {
            own.eq_ignore_ascii_case(name) && values.iter().any(|usual| usual.eq_ignore_ascii_case(value))
        };
        let has_no_body = self.context == Context::AuthRequest
            && name.eq_ignore_ascii_case("content-length")
            && value.is_empty();
        if has_no_body || OWN_HEADERS.iter().any(is_own) {
            return Ok(());
        }
        match self.auth_variables.get(value) {
            Some(source) => self.snippet.auth_headers.push((editable(name)?, source.clone())),
            None if self.context == Context::AuthRequest => {
                self.snippet
                    .request_headers
                    .push((editable(name)?, text_with_variables(&header_value(value)?)?));
            }
            None => self.snippet.request_headers.push((editable(name)?, header_value(value)?)),
        }
        Ok(())
    }

    fn add_substitution(&mut self, from: &str, to: &str) -> Parsed<()> {
        let literal = ["$http_host", "$host", "$scheme"]
            .iter()
            .fold(to.to_owned(), |text, variable| text.replace(variable, ""));
        if from.contains('$') || literal.contains('$') {
            return Err("no variables but $scheme, $host and $http_host, in the replacement".into());
        }
        if self.snippet.substitutions.len() == MAX_SUBSTITUTIONS || !(1..=255).contains(&from.len()) {
            return Err(format!("up to {MAX_SUBSTITUTIONS} of them, each for a text of 1 to 255 bytes"));
        }
        self.snippet.substitutions.push((from.into(), to.into()));
        Ok(())
    }

    fn add_location(&mut self, arguments: &[&str], inner: Snippet) -> Parsed<()> {
        let locations = &mut self.snippet.locations;
        if locations.len() == MAX_LOCATIONS {
            return Err(format!("up to {MAX_LOCATIONS} of them"));
        }
        // In nginx, the first expression that matches beats every prefix but one after `^~`.
        let rank = EXPRESSION_RANK - locations.len();
        let path = match arguments {
            ["=", path] if path.starts_with('/') => PathMatch::Exact((*path).into()),
            [path] if path.starts_with('/') => PathMatch::Start((*path).into()),
            ["^~", path] if path.starts_with('/') => {
                PathMatch::StartAnyCase((*path).into(), EXPRESSION_RANK + path.len())
            }
            ["~", expression] => PathMatch::Pattern(pattern(expression)?, rank),
            ["~*", expression] => PathMatch::Pattern(pattern(&format!("(?i){expression}"))?, rank),
            _ => return Err("a path, or one after =, ^~, ~ or ~* and a space".into()),
        };
        locations.push((path, inner));
        Ok(())
    }
}

/// The name of a header that does not decide where a message ends.
fn editable(name: &str) -> Parsed<String> {
    if name.starts_with('-') || name.contains('*') || is_framing_header(name) {
        return Err("the plain name of a header that is not about the connection, with no options".into());
    }
    token(name)
}

/// nginx would send a line break as it is, which folds a long policy over several lines.
fn header_value(text: &str) -> Parsed<String> {
    let text = Vec::from_iter(text.lines().map(str::trim)).join(" ");
    HeaderValue::try_from(&text).map_err(|_| "a value with no control character")?;
    text_with_route_variables(&text)
}

fn response(arguments: &[&str]) -> Parsed<(u16, Option<String>)> {
    let (status, text) = match arguments {
        [url] if ["http://", "https://", "$scheme"].iter().any(|start| url.starts_with(start)) => {
            ("302", Some(*url))
        }
        _ => (arguments[0], arguments.get(1).copied()),
    };
    match (status.parse().unwrap_or(0), text) {
        (status @ (301..=303 | 307 | 308), Some(url)) if is_visible(url) => {
            Ok((status, Some(text_with_variables(url)?)))
        }
        (301..=303 | 307 | 308, _) => Err("a URL with no spaces after the status".into()),
        // nginx closes the connection for this one. Here other requests may be using it.
        (444, _) => Ok((403, None)),
        (200..=599, Some(body)) if body.contains('$') => Err("a body with no variables".into()),
        (status @ 200..=599, body) => Ok((status, body.map(String::from))),
        _ => Err("a status from 200 to 599".into()),
    }
}
