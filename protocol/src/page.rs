//! What the gateway answers in the place of an app that is stopped, asleep or starting.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::ids::PageId;

/// Says that an app has been switched off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stop {
    /// The app's name, for the page.
    pub name: String,
    /// The app's namespace, so that the requests which get the page count as the app's.
    #[serde(default)]
    pub namespace: String,
    /// When its schedule brings it back.
    pub reopens: Option<Reopening>,
    /// Its owner's page. The built-in one serves while the gateway has no such page.
    pub page: Option<PageId>,
}

/// The end of a stop.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reopening {
    /// The instant.
    pub at: SystemTime,
    /// The same for people, in the app's own zone.
    pub text: String,
}

/// How requests treat an app that may be asleep.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sleep {
    /// The app's name, for the pages.
    pub name: String,
    /// The requests that do not count as load.
    pub no_wake: NoWake,
    /// What a browser is shown while the app starts.
    pub waiting: Option<Waiting>,
}

/// Patterns, in which `*` stands for any text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NoWake {
    /// Each matches a whole path, without the query.
    pub paths: Vec<String>,
    /// Each matches any part of `User-Agent`, in any case.
    pub user_agents: Vec<String>,
}

/// A waiting page.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Waiting {
    /// How long a navigation is held before it gets the page.
    pub after: Duration,
    /// As in [`Stop::page`].
    pub page: Option<PageId>,
}

/// An owner's page. Whatever it leaves out is as in the built-in one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    /// The HTTP status.
    pub status: Option<u16>,
    /// Further headers.
    pub headers: Vec<(String, String)>,
    /// The body for browsers, with variables.
    pub html: Option<String>,
    /// The same for callers that want JSON.
    pub json: Option<String>,
    /// The same for all others.
    pub text: Option<String>,
}

impl Page {
    /// The bytes of text in it.
    pub fn size(&self) -> usize {
        let headers = self.headers.iter().flat_map(|(name, value)| [name, value]);
        [&self.html, &self.json, &self.text].into_iter().flatten().chain(headers).map(String::len).sum()
    }
}
