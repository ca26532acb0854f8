//! Reads the YAML and JSON that users write.
