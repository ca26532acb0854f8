//! Parses and writes HTTP/1 messages. Nothing here does I/O, so the fuzz targets run it as it is.
//!
//! The gateway frames every message anew for the next hop. An app and the gateway therefore cannot disagree on where
//! a request ends, which is what request smuggling needs.

mod authority;
mod body;
mod fields;
mod framing;
mod head;
mod parse;
mod request;
mod target;
mod write;

pub(crate) use self::authority::names_one_host;
pub(crate) use self::body::Decoder;
pub(crate) use self::fields::{Field, Fields, Headers, REQUEST_ID};
pub(crate) use self::framing::{BodyLength, Malformed, content_length, has_token, list_items, may_have_body};
pub(crate) use self::head::{ReceivedResponse, RequestHead, ResponseHead};
pub(crate) use self::parse::{MAX_HEAD_BYTES, Parsed, parse_request, parse_response};
pub(crate) use self::request::ReceivedRequest;
pub(crate) use self::write::{write_request_head, write_response_head};
