//! Splits requests between pools by weight.
