//! hermesctl: a file per command group, and rendering.
