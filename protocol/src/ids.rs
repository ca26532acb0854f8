//! Names for routes, pools, pages and endpoints.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// FNV-1a. Unlike the standard library's hash, it is the same in every gateway of every release.
pub fn stable_hash(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |sum, byte| (sum ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Wraps a name.
            pub fn new(name: impl Into<Arc<str>>) -> Self {
                Self(name.into())
            }

            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// A number that stands for the name where that is too long, or is no business of the reader's.
            pub fn fingerprint(&self) -> u32 {
                stable_hash(self.0.as_bytes())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

id! {
    /// The object that a [`Route`](crate::Route) was compiled from, as `KIND/NAMESPACE/NAME`.
    RouteId
}

id! {
    /// A set of interchangeable instances, such as a Revision's.
    PoolId
}

id! {
    /// One instance for its whole life. Addresses are reused; this never is.
    EndpointId
}

id! {
    /// A [`Page`](crate::Page), which any number of routes may share.
    PageId
}

id! {
    /// One version of a [`SharedText`](crate::SharedText).
    #[non_exhaustive]
    SharedId
}

impl RouteId {
    /// The namespace of its object, or an empty text if it has none.
    pub fn namespace(&self) -> &str {
        self.0.split('/').nth(1).unwrap_or_default()
    }
}
