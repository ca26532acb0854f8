//! What the app and the client received in one exchange, in a form that does not depend on timing or framing.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use http::HeaderMap;

use crate::case::show;

/// Far longer than any exchange should take, even on a loaded machine.
pub const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, PartialEq)]
pub struct Outcome {
    pub app: Received,
    pub client: Received,
}

#[derive(Clone, Default, PartialEq)]
pub enum Received {
    /// No message, or only the start of one. How much of it gets through is a matter of timing.
    #[default]
    Nothing,
    Message(Message),
    /// The proxy's own response, with this status.
    Refusal(u16),
    /// What a proxy must never send.
    Invalid(String),
    /// For the app, this means that the proxy did not end a request that its client had left.
    TimedOut,
}

#[derive(Clone, Default, PartialEq)]
pub struct Message {
    /// The method and the target, or the status.
    pub start: String,
    pub headers: Fields,
    pub body: Vec<u8>,
    pub trailers: Fields,
}

/// Lower-case names and escaped values. They are sorted by name, and those of one name keep their order.
#[derive(Clone, Default, PartialEq)]
pub struct Fields(Vec<(String, String)>);

impl Outcome {
    /// Whether this is wrong even if nginx does the same.
    pub fn is_faulty(&self) -> bool {
        [&self.app, &self.client]
            .iter()
            .any(|received| matches!(received, Received::TimedOut | Received::Invalid(_)))
    }

    /// Says in a few words how this differs from `expected`.
    pub fn contrast(&self, expected: &Self) -> String {
        let sides = [("app", &self.app, &expected.app), ("client", &self.client, &expected.client)];
        let differing = sides.into_iter().filter(|(_, received, expected)| received != expected);
        let contrasts = differing
            .map(|(side, received, expected)| format!("the {side} got {}", received.contrast(expected)));
        contrasts.collect::<Vec<_>>().join("; ")
    }
}

impl Received {
    fn contrast(&self, expected: &Self) -> String {
        if let (Self::Message(message), Self::Message(expected)) = (self, expected) {
            let (own, other) = (&message.headers, &expected.headers);
            let header =
                own.0.iter().chain(&other.0).find(|(name, _)| own.values(name) != other.values(name));
            return match header {
                Some((name, _)) => format!("another `{name}`"),
                None if message.start != expected.start => "another first line".into(),
                None if message.body != expected.body => "another body".into(),
                None => "other trailers".into(),
            };
        }
        let summary = |received: &Self| match received {
            Self::Message(_) => "a message".into(),
            Self::Invalid(_) => "invalid bytes".into(),
            other => other.to_string(),
        };
        format!("{} instead of {}", summary(self), summary(expected))
    }

    pub fn message(&mut self) -> Option<&mut Message> {
        match self {
            Self::Message(message) => Some(message),
            _ => None,
        }
    }
}

impl Message {
    /// Removes the headers that describe one connection, which each proxy chooses for itself. A length stays where
    /// it frames nothing, as in the response to a HEAD.
    pub fn remove_framing(&mut self, has_body: bool) {
        self.headers.remove("connection");
        self.headers.remove("transfer-encoding");
        if has_body {
            self.headers.remove("content-length");
        }
    }

    pub async fn read_http2_body(&mut self, stream: &mut RecvStream) -> Result<(), h2::Error> {
        while let Some(data) = stream.data().await {
            let data: Bytes = data?;
            stream.flow_control().release_capacity(data.len())?;
            self.body.extend_from_slice(&data);
        }
        self.trailers = Fields::from(&stream.trailers().await?.unwrap_or_default());
        Ok(())
    }
}

impl Fields {
    pub fn add(&mut self, name: &[u8], value: &[u8]) {
        let name = name.to_ascii_lowercase().escape_ascii().to_string();
        let at = self.0.partition_point(|(other, _)| *other <= name);
        self.0.insert(at, (name, value.escape_ascii().to_string()));
    }

    pub fn values(&self, name: &str) -> Vec<&str> {
        self.0.iter().filter(|(own, _)| own == name).map(|(_, value)| value.as_str()).collect()
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(own, _)| own != name);
    }
}

impl From<&HeaderMap> for Fields {
    fn from(headers: &HeaderMap) -> Self {
        let mut fields = Self::default();
        for (name, value) in headers {
            fields.add(name.as_ref(), value.as_bytes());
        }
        fields
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}: {value:.100}")).collect();
        write!(f, "[{}]", lines.join(" | "))
    }
}

impl fmt::Display for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => write!(f, "nothing whole"),
            Self::Message(Message { start, headers, body, trailers }) => {
                write!(f, "{start} {headers} {} {trailers}", show(body))
            }
            Self::Refusal(status) => write!(f, "the proxy's {status}"),
            Self::Invalid(fault) => write!(f, "{fault}"),
            Self::TimedOut => write!(f, "no end"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  the app got {}\n  the client got {}", self.app, self.client)
    }
}
