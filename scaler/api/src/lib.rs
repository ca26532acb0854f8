//! Knative's resource types, with their defaults and validation.
