//! A head's header lines, in their order and with their names as the sender spelt them.
//!
//! The gateway forwards most lines as they came. So it keeps them as slices of the bytes that were read, and builds a
//! header map only for those who need one: plugins, and HTTP/2.

use std::ops::Range;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use pingora_http::{RequestHeader, ResponseHeader, header_value_from_raw, header_value_from_slice};

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// How many lines a head usually gains on its way.
const ADDED_FIELDS: usize = 10;

/// Any form of a head's headers.
pub(crate) trait Headers {
    /// The value of each line with this name.
    fn values_of(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &[u8]>;

    #[inline(always)]
    fn first_of(&self, name: &'static str) -> Option<&[u8]> {
        self.values_of(name).next()
    }

    #[inline(always)]
    fn has(&self, name: &'static str) -> bool {
        self.first_of(name).is_some()
    }
}

/// One line. Its name and value are valid HTTP.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) value: &'a [u8],
    /// The same, if it came in a header map. HTTP/2 can then share it, and need not parse it again.
    parsed: Option<(&'a HeaderName, &'a HeaderValue)>,
}

/// The lines of a head that is about to be sent.
#[derive(Debug, Default)]
pub(crate) struct Fields<'a>(Vec<Field<'a>>);

/// The lines of an HTTP/1 head that has been read.
pub(crate) struct RawFields {
    input: Bytes,
    lines: Vec<Spans>,
}

#[derive(Clone)]
struct Spans {
    name: Range<usize>,
    value: Range<usize>,
}

impl<'a> Field<'a> {
    pub(crate) fn new(name: &'a [u8], value: &'a [u8]) -> Self {
        Self { name, value, parsed: None }
    }

    #[inline(always)]
    pub(crate) fn is(&self, name: &'static str) -> bool {
        is_same_name(self.name, name)
    }

    #[inline(always)]
    pub(crate) fn is_any<const N: usize>(&self, names: [&'static str; N]) -> bool {
        for name in names {
            if self.is(name) {
                return true;
            }
        }
        false
    }
}

impl<'a> Fields<'a> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Field<'a>> {
        self.0.iter().copied()
    }

    #[inline]
    pub(crate) fn append(&mut self, name: &'a str, value: &'a [u8]) {
        self.0.push(Field::new(name.as_bytes(), value));
    }

    /// Replaces all lines with this name.
    #[inline(always)]
    pub(crate) fn set(&mut self, name: &'static str, value: &'a [u8]) {
        self.remove(name);
        self.append(name, value);
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, name: &'static str) {
        self.remove_if(|field| field.is(name));
    }

    /// `Vec::retain` costs several times as much, since it must be ready for a panic.
    #[inline(always)]
    pub(crate) fn remove_if(&mut self, is_unwanted: impl Fn(&Field) -> bool) {
        let mut kept = 0;
        for index in 0..self.0.len() {
            if !is_unwanted(&self.0[index]) {
                if kept < index {
                    self.0[kept] = self.0[index];
                }
                kept += 1;
            }
        }
        self.0.truncate(kept);
    }

    pub(crate) fn to_header_map(&self) -> Result<HeaderMap, http::Error> {
        let mut headers = HeaderMap::try_with_capacity(self.0.len())?;
        for field in &self.0 {
            let (name, value) = match field.parsed {
                Some((name, value)) => (name.clone(), value.clone()),
                None => (HeaderName::from_bytes(field.name)?, HeaderValue::from_bytes(field.value)?),
            };
            headers.try_append(name, value)?;
        }
        Ok(headers)
    }

    /// Copies of the lines, for `append_header` of Pingora's heads.
    pub(super) fn to_owned_lines(&self) -> impl ExactSizeIterator<Item = (Bytes, HeaderValue)> {
        self.0.iter().map(|field| (Bytes::copy_from_slice(field.name), header_value_from_slice(field.value)))
    }

    fn with_room(count: usize, lines: impl Iterator<Item = Field<'a>>) -> Self {
        let mut fields = Vec::with_capacity(count + ADDED_FIELDS);
        fields.extend(lines);
        Self(fields)
    }
}

impl<'a> From<&'a HeaderMap> for Fields<'a> {
    fn from(headers: &'a HeaderMap) -> Self {
        let line = |(name, value): (&'a HeaderName, &'a HeaderValue)| Field {
            name: usual_spelling(name).as_bytes(),
            value: value.as_bytes(),
            parsed: Some((name, value)),
        };
        Self::with_room(headers.len(), headers.iter().map(line))
    }
}

/// Pingora's two kinds of head share their methods, but no trait.
macro_rules! fields_from_pingora {
    ($head:ty) => {
        impl<'a> From<&'a $head> for Fields<'a> {
            fn from(head: &'a $head) -> Self {
                if !head.has_case() {
                    return Self::from(&head.headers);
                }
                let lines = head
                    .case_header_iter()
                    .map(|(name, value)| Field::new(name.as_slice(), value.as_bytes()));
                Self::with_room(head.headers.len(), lines)
            }
        }
    };
}

fields_from_pingora!(RequestHeader);
fields_from_pingora!(ResponseHeader);

impl<'a> From<&'a RawFields> for Fields<'a> {
    fn from(raw: &'a RawFields) -> Self {
        Self::with_room(raw.lines.len(), raw.iter())
    }
}

impl RawFields {
    /// `parsed` must be slices of `input`.
    pub(super) fn new(input: &Bytes, parsed: &[httparse::Header]) -> Self {
        let spans = |line: &httparse::Header| Spans {
            name: span_in(input, line.name.as_bytes()),
            value: span_in(input, line.value),
        };
        Self { input: input.clone(), lines: parsed.iter().map(spans).collect() }
    }

    pub(super) fn slice(&self, span: Range<usize>) -> &[u8] {
        &self.input[span]
    }

    /// The lines for `append_header` of Pingora's heads. They share the input.
    pub(super) fn to_shared_lines(&self) -> impl ExactSizeIterator<Item = (Bytes, HeaderValue)> {
        let part = |span: &Range<usize>| self.input.slice(span.clone());
        self.lines.iter().map(move |line| (part(&line.name), header_value_from_raw(part(&line.value))))
    }

    /// It copies the input, so it is for rare cases.
    pub(super) fn append(&mut self, name: &str, value: &[u8]) {
        let (start, middle) = (self.input.len(), self.input.len() + name.len());
        self.lines.push(Spans { name: start..middle, value: middle..middle + value.len() });
        self.input = [&self.input, name.as_bytes(), value].concat().into();
    }

    pub(super) fn remove(&mut self, name: &'static str) {
        self.lines.retain(|line| !is_same_name(&self.input[line.name.clone()], name));
    }

    /// Makes a header that is a list into one line with its first item.
    pub(super) fn keep_first_item(&mut self, name: &'static str) {
        let Some(index) = self.iter().position(|field| field.is(name)) else { return };
        let mut first = self.lines[index].clone();
        let item = self.input[first.value.clone()].split(|&byte| byte == b',').next().unwrap_or_default();
        first.value = span_in(&self.input, item.trim_ascii());
        self.remove(name);
        self.lines.insert(index, first);
    }

    /// Makes one line of each value that goes on over several.
    pub(super) fn unfold(&mut self) {
        let mut unfolded = Vec::new();
        for line in &mut self.lines {
            let value = &self.input[line.value.clone()];
            if value.contains(&b'\n') {
                let start = self.input.len() + unfolded.len();
                unfolded.extend(header_value_from_slice(value).as_bytes());
                line.value = start..self.input.len() + unfolded.len();
            }
        }
        if !unfolded.is_empty() {
            self.input = [&self.input[..], &unfolded].concat().into();
        }
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        let input = &self.input[..];
        self.lines.iter().map(|line| Field::new(&input[line.name.clone()], &input[line.value.clone()]))
    }
}

impl Headers for Fields<'_> {
    #[inline(always)]
    fn values_of(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.iter().filter(move |field| field.is(name)).map(|field| field.value)
    }
}

impl Headers for RawFields {
    #[inline(always)]
    fn values_of(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &[u8]> {
        let has_name = move |line: &&Spans| {
            line.name.end - line.name.start == name.len()
                && is_same_name(&self.input[line.name.clone()], name)
        };
        self.lines.iter().filter(has_name).map(|line| &self.input[line.value.clone()])
    }
}

impl Headers for HeaderMap {
    #[inline]
    fn values_of(&self, name: &'static str) -> impl DoubleEndedIterator<Item = &[u8]> {
        // Most names that are asked for are absent, which is quicker to see from the keys than by parsing the name.
        let key = self.keys().find(|key| is_same_name(key.as_ref(), name));
        key.into_iter().flat_map(|key| self.get_all(key)).map(HeaderValue::as_bytes)
    }
}

/// `known` has only letters, digits and dashes. A valid name that differs from it in no bit but that of case is
/// therefore the same. This form lets the compiler compare many bytes at once.
#[inline(always)]
fn is_same_name(name: &[u8], known: &'static str) -> bool {
    const CASE_BIT: u8 = b'a' ^ b'A';
    name.len() == known.len()
        && name.iter().zip(known.as_bytes()).fold(0, |bits, (one, other)| bits | (one ^ other)) & !CASE_BIT
            == 0
}

/// HTTP/2 has its names in lower case. A few are written in their usual case for HTTP/1, as Pingora does.
fn usual_spelling(name: &HeaderName) -> &str {
    match *name {
        header::ACCEPT_RANGES => "Accept-Ranges",
        header::AGE => "Age",
        header::CACHE_CONTROL => "Cache-Control",
        header::CONTENT_ENCODING => "Content-Encoding",
        header::CONTENT_LENGTH => "Content-Length",
        header::CONTENT_TYPE => "Content-Type",
        header::HOST => "Host",
        header::SERVER => "Server",
        header::SET_COOKIE => "Set-Cookie",
        _ => name.as_str(),
    }
}

/// Where `part`, which must be empty or a slice of `whole`, lies in it.
pub(super) fn span_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.first().and_then(|first| whole.element_offset(first)).unwrap_or(0);
    start..start + part.len()
}
