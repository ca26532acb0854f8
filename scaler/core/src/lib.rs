//! Every decision the scaler makes, with no I/O and no clock.
