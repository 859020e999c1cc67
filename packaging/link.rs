//! The build script: release builds are laid out by `layout.ld`, if the linker can read it.

use std::env;
use std::path::Path;
use std::process::Command;

const LAYOUT: &str = "packaging/layout.ld";

fn main() {
    println!("cargo::rerun-if-changed={LAYOUT}");
    let argument = format!("-T{}/{LAYOUT}", variable("CARGO_MANIFEST_DIR"));
    if variable("PROFILE") == "release" && links_with(&argument) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}

/// Links an empty program as cargo would link ours. GNU ld and lld take the layout; gold and mold do not.
fn links_with(argument: &str) -> bool {
    let source = Path::new(&variable("OUT_DIR")).join("trial.rs");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(&source).arg("-o").arg(source.with_extension(""));
    rustc.args(["--target", &variable("TARGET"), &format!("-Clink-arg={argument}")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    std::fs::write(&source, "fn main() {}").is_ok() && rustc.output().is_ok_and(|run| run.status.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
