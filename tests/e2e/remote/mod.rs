//! Remote servers and OAuth, against mocks that fail as real ones have.

mod faults;
mod login;
mod provider;
mod refresh;
mod service;
mod sessions;
mod streams;
mod tls_and_proxy;
