//! The build script: release builds are laid out by `layout.ld`, if the linker can read it.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=packaging/layout.ld");
    if variable("PROFILE") == "release" {
        // A copy, because cargo may reuse what we print after the source has moved.
        let layout = Path::new(&variable("OUT_DIR")).join("layout.ld");
        fs::write(&layout, include_str!("layout.ld"))?;
        let argument = format!("-T{}", layout.display());
        if links_with(&argument)? {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
    Ok(())
}

/// Links an empty program as cargo would link ours. GNU ld and lld take the layout; gold does not.
fn links_with(argument: &str) -> io::Result<bool> {
    let source = Path::new(&variable("OUT_DIR")).join("trial.rs");
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(&source).arg("-o").arg(source.with_extension(""));
    rustc.args(["--target", &variable("TARGET"), &format!("-Clink-arg={argument}")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.output()?.status.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
