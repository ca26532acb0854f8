//! The Pingora service: listeners, route matching, forwarding and metrics.
