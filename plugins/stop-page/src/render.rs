//! Renders the body of one answer, and the variables of its page.

use std::time::SystemTime;

use http::StatusCode;
use http::header::HOST;
use jiff::Timestamp;
use tidegate_plugin::{Refusal, RequestHeader};
use tidegate_proto::{Page, Reopening};

use crate::format::Format;
use crate::template;

const PAGE: &str = include_str!("page.html");

pub(crate) struct Renderer<'a> {
    pub refusal: &'a Refusal,
    pub request: &'a RequestHeader,
    pub status: StatusCode,
    pub now: SystemTime,
}

impl Renderer<'_> {
    /// The owner's body in this format if there is one, and else the built-in one.
    pub fn body(&self, format: Format, page: Option<&Page>) -> String {
        let fill = |text: &str| template::fill(text, format, |name| self.variable(name));
        let own = |body: fn(&Page) -> &Option<String>| page.and_then(|page| body(page).as_deref()).map(fill);
        match format {
            Format::Grpc => String::new(),
            Format::Html => own(|page| &page.html).unwrap_or_else(|| fill(PAGE)),
            Format::Json => own(|page| &page.json).unwrap_or_else(|| self.json()),
            Format::Text => own(|page| &page.text).unwrap_or_else(|| self.text()),
        }
    }

    pub fn retry_seconds(&self) -> Option<u64> {
        let until_open =
            self.reopens().map(|reopens| reopens.at.duration_since(self.now).unwrap_or_default());
        until_open.or(self.refusal.retry_after).map(|wait| (wait.as_secs_f64().ceil() as u64).max(1))
    }

    fn variable(&self, name: &str) -> Option<String> {
        let Self { refusal, request, .. } = self;
        let host =
            || request.uri.host().or_else(|| request.headers.get(HOST)?.to_str().ok()?.split(':').next());
        let value = match name {
            "name" => refusal.subject.as_ref().map(|subject| subject.name.clone()),
            "host" => host().map(String::from),
            "path" => Some(request.uri.path().into()),
            "status" => Some(self.status.as_str().into()),
            "reason" => Some(refusal.reason.into()),
            "message" => Some(refusal.message.to_string()),
            "advice" => self.advice(),
            "reopens" => self.reopens().map(|reopens| reopens.text.clone()),
            "reopens-at" => self.reopens_at(),
            "retry-after" => self.retry_seconds().map(|seconds| seconds.to_string()),
            _ => return None,
        };
        Some(value.unwrap_or_default())
    }

    fn advice(&self) -> Option<String> {
        Some(match (self.reopens(), self.retry_seconds()?) {
            (Some(reopens), _) => format!("It reopens on {}.", reopens.text),
            _ if self.refusal.reason == Refusal::STARTING => {
                "It will open here as soon as it is ready.".into()
            }
            (None, 1) => "Try again in a moment.".into(),
            (None, seconds) => format!("Try again in {seconds} seconds."),
        })
    }

    fn text(&self) -> String {
        let message = &self.refusal.message;
        match self.reopens().and(self.advice()) {
            Some(advice) => format!("{message} {advice}\n"),
            // This has the status 200, so it must parse. Both Prometheus and robots.txt take `#` for a comment.
            None if *self.refusal == Refusal::ASLEEP => format!("# {message}\n"),
            None => format!("{message}\n"),
        }
    }

    fn json(&self) -> String {
        let mut body = serde_json::json!({
            "status": self.status.as_u16(),
            "reason": self.refusal.reason,
            "message": self.refusal.message,
        });
        if let Some(seconds) = self.retry_seconds() {
            body["retryAfterSeconds"] = seconds.into();
        }
        if let Some(time) = self.reopens_at() {
            body["reopensAt"] = time.into();
        }
        format!("{body}\n")
    }

    fn reopens(&self) -> Option<&Reopening> {
        self.refusal.subject.as_ref()?.reopens.as_ref()
    }

    fn reopens_at(&self) -> Option<String> {
        Some(Timestamp::try_from(self.reopens()?.at).ok()?.to_string())
    }
}
