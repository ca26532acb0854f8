//! The query parameters with which a test chooses the app's behaviour.

use std::str::FromStr;
use std::time::Duration;

pub struct Query(String);

impl Query {
    pub fn from_uri(uri: &http::Uri) -> Self {
        Self(uri.query().unwrap_or_default().to_owned())
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let pairs = self.0.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.filter(move |(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    pub fn get<T: FromStr>(&self, name: &str) -> Option<T> {
        self.all(name).next()?.parse().ok()
    }

    pub fn millis(&self, name: &str) -> Option<Duration> {
        self.get(name).map(Duration::from_millis)
    }
}
