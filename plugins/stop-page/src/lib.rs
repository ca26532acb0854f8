//! Answers for stopped apps and refused requests.
