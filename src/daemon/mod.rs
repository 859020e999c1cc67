//! Start-up, signals, reload and shutdown: the wiring.
