//! The back end that runs Revisions as local processes.
