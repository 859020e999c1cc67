//! Remote servers and OAuth, against mocks that fail as real ones have.

mod faults;
mod login;
pub mod provider;
mod refresh;
pub mod service;
mod sessions;
mod streams;
mod tls_and_proxy;
