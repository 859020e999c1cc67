//! Running hermesd as a service: metrics, doctor, completions, systemd and chains.

mod chain;
mod completions;
mod doctor;
mod manual;
mod metrics;
mod systemd;
