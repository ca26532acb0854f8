//! Holds requests, hands out slots and counts load.
