//! Descriptors: waiting on them, and writing without blocking.
