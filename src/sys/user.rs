//! Who we run as.
