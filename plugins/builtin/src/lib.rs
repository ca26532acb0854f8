//! The built-in plugin types, and the translation of the protocol's filters into them.

mod shared_specs;
#[cfg(test)]
mod tests;
mod translate;

use tidegate_plugin::Registry;

pub use shared_specs::SharedSpecs;
pub use translate::{compression, compression_with, to_spec};

/// A registry with every built-in type. Each call returns types with state of their own, so call it once.
pub fn registry() -> Registry {
    // `any-of` shares these with the rest of the registry, and with them their caches and limits.
    let access_rules = Registry::default()
        .register(tidegate_api_key::ApiKeyType::default())
        .register(tidegate_basic_auth::BasicAuthType::default())
        .register(tidegate_client_certificate::ClientCertificateType::default())
        .register(tidegate_forward_auth::ForwardAuthType::default())
        .register(tidegate_jwt::JwtType::default())
        .register(tidegate_oidc::OidcType::default())
        .register(tidegate_source_ranges::SourceRangesType::default());
    access_rules
        .clone()
        .register(tidegate_acme_challenge::AcmeChallengeType::default())
        .register(tidegate_affinity::AffinityType::default())
        .register(tidegate_any_of::AnyOfType::new(access_rules))
        .register(tidegate_body_limit::BodyLimitType::default())
        .register(tidegate_compression::CompressionType::default())
        .register(tidegate_concurrency_limit::ConcurrencyLimitType::default())
        .register(tidegate_cors::CorsType::default())
        .register(tidegate_deny_all::DenyAllType::default())
        .register(tidegate_direct_response::DirectResponseType::default())
        .register(tidegate_error_pages::ErrorPagesType::default())
        .register(tidegate_headers::HeadersType::default())
        .register(tidegate_mirror::MirrorType::default())
        .register(tidegate_model_router::ModelRouterType::default())
        .register(tidegate_rate_limit::RateLimitType::default())
        .register(tidegate_redirect::RedirectType::default())
        .register(tidegate_response_rewrite::ResponseRewriteType::default())
        .register(tidegate_sub_filter::SubFilterType::default())
        .register(tidegate_url_rewrite::RewriteType::default())
}
