//! The policies of a rule. Annotations and Gateway API filters both come down to these.

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::forwarding::Forwarding;
use crate::ids::PoolId;
use crate::plugin::{Phase, PluginSpec};
use crate::shared::SharedText;
use crate::tls::Private;

/// One policy. Each becomes a plugin.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Filter {
    /// Refuses every request.
    Unusable(Unusable),
    /// Admits by the client's address.
    Sources(Sources),
    /// Admits so many requests of each client.
    RateLimit(RateLimit),
    /// Refuses a body of more bytes than this.
    BodyLimit(u64),
    /// Admits by password.
    BasicAuth(BasicAuth),
    /// Asks another server whom to admit.
    ForwardAuth(ForwardAuth),
    /// Answers preflights, and tells browsers which origins may read responses.
    Cors(Cors),
    /// Redirects a request that came without TLS.
    RequireHttps,
    /// Redirects every request.
    Redirect(Redirect),
    /// Changes the path that the app sees.
    RewritePath(PathEdit),
    /// Changes the host that the app sees.
    RewriteHost(String),
    /// Edits the request's headers.
    RequestHeaders(HeaderEdits),
    /// Edits the response's headers.
    ResponseHeaders(HeaderEdits),
    /// Keeps related requests on one instance.
    Affinity(Affinity),
    /// Sends a copy elsewhere.
    Mirror(Mirror),
    /// Admits by password, from a file that any number of rules may share.
    PasswordFile {
        /// The realm of the challenge, which some browsers show.
        realm: String,
        /// A line of `name:hash` for each user.
        users: SharedText,
    },
    /// A plugin of any registered type.
    Plugin(Arc<PluginSpec>),
}

impl Filter {
    /// Whether it decides who may pass.
    pub fn is_access_rule(&self) -> bool {
        self.phase().is_access_rule()
    }

    /// Where it must run among a rule's filters.
    pub fn phase(&self) -> Phase {
        match self {
            Self::Unusable(_) | Self::Sources(_) | Self::RateLimit(_) => Phase::ClientCheck,
            Self::RequireHttps | Self::Redirect(_) | Self::Cors(_) => Phase::Redirect,
            Self::BasicAuth(_) | Self::PasswordFile { .. } | Self::ForwardAuth(_) => Phase::Authentication,
            Self::BodyLimit(_)
            | Self::RewritePath(_)
            | Self::RewriteHost(_)
            | Self::RequestHeaders(_)
            | Self::ResponseHeaders(_)
            | Self::Affinity(_)
            | Self::Mirror(_) => Phase::Transform,
            Self::Plugin(spec) => spec.phase,
        }
    }
}

/// Why a rule serves nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unusable {
    /// It has an access rule that cannot be enforced.
    Blocked,
    /// Its back end does not exist.
    NoBackend,
    /// Its back end does not exist or a filter cannot be applied, and Gateway API asks for a 500.
    Invalid,
}

/// A client must be in no range of `deny` and, unless `allow` is empty, in one of `allow`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sources {
    /// The ranges that are let in.
    pub allow: Vec<IpNet>,
    /// The ranges that are kept out.
    pub deny: Vec<IpNet>,
}

/// A leaky bucket for each client, at each gateway.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RateLimit {
    /// Rules with the same zone share their buckets.
    pub zone: String,
    /// The time between two requests at the steady rate.
    pub interval: Duration,
    /// How many requests a client may be ahead of that rate.
    pub burst: u32,
    /// Clients that are not limited.
    pub exempt: Vec<IpNet>,
}

/// HTTP's Basic authentication.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BasicAuth {
    /// The realm of the challenge, which some browsers show.
    pub realm: String,
    /// Names, and hashes as `htpasswd` writes them.
    pub users: Vec<(String, Private)>,
}

/// A server that sees each request's head first. Its 2xx admits, and its 401 or 403 refuses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ForwardAuth {
    /// Where it is, with variables.
    pub url: String,
    /// The method to ask with.
    pub method: String,
    /// Where a 401 is redirected to, with variables.
    pub sign_in: Option<String>,
    /// The headers of its answer that the app gets in place of the client's.
    pub response_headers: Vec<String>,
    /// Whether it may be on the gateway's own machine.
    pub may_be_local: bool,
}

/// Cross-origin resource sharing. In each list, `*` stands for anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cors {
    /// Such as `https://*.example.com`.
    pub origins: Vec<String>,
    /// The methods that a page may use.
    pub methods: Vec<String>,
    /// The headers that it may send.
    pub headers: Vec<String>,
    /// Those that it may read.
    pub exposed: Vec<String>,
    /// Whether it may send cookies.
    pub credentials: bool,
    /// For how many seconds a browser may cache the answer to a preflight.
    pub max_age: u32,
    /// An origin of `*` is answered with `*` even beside `credentials`, which browsers then refuse to send.
    pub literal_wildcard: bool,
    /// A `*` inside an origin stands for one label, and not for any number.
    #[serde(default)]
    pub single_label_wildcard: bool,
}

/// A redirect. What it leaves out is as in the request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Redirect {
    /// From 300 to 308.
    pub status: u16,
    /// A whole location, with variables, in place of the parts below.
    pub location: Option<String>,
    /// `http` or `https`. It brings its usual port.
    pub scheme: Option<String>,
    /// The host.
    pub host: Option<String>,
    /// The port.
    pub port: Option<u16>,
    /// The path.
    pub path: Option<PathEdit>,
}

/// A change to a path. The query stays.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PathEdit {
    /// Replaces all of it.
    Whole(String),
    /// Replaces the first prefix by the second.
    Prefix(String, String),
    /// Replaces all of it by the template, in which `$1` to `$9` are the expression's groups.
    Pattern(String, String),
}

/// Edits of headers, made in the order of the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeaderEdits {
    /// Headers to take off.
    pub remove: Vec<String>,
    /// Headers to set, replacing what is there.
    pub set: Vec<(String, String)>,
    /// Headers to add to what is there.
    pub add: Vec<(String, String)>,
}

/// Whether this header decides where a message ends. A route that could edit it would allow request smuggling.
pub fn is_framing_header(name: &str) -> bool {
    let framing = ["connection", "content-length", "transfer-encoding", "upgrade"];
    framing.iter().any(|framing| framing.eq_ignore_ascii_case(name))
}

/// What is hashed to choose an instance.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Affinity {
    /// A cookie, which is handed out to clients that lack it.
    Cookie(StickyCookie),
    /// A text with variables.
    Hash(String),
}

/// The cookie of [`Affinity::Cookie`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StickyCookie {
    /// Its name.
    pub name: String,
    /// What follows its value, such as `; Path=/; HttpOnly`.
    pub attributes: String,
    /// How far ahead its `Expires` is, if it has one.
    #[serde(default)]
    pub expires_after: Option<Duration>,
}

/// Copies of requests, whose answers are dropped. They wake nothing and wait for nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mirror {
    /// Where they go.
    pub pool: PoolId,
    /// How they are sent there.
    pub forwarding: Forwarding,
    /// How many requests of each million are copied.
    pub per_million: u32,
}
