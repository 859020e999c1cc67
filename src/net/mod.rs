//! The HTTP client: TLS, proxies and redirects.
