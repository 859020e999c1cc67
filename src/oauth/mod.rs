//! OAuth 2.1 for remote servers.
