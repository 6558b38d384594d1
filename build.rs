//! Stamps the git revision into `--version`, and sizes the stack on Windows.

use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

fn main() {
    // A source archive unpacked inside another repository must not take that one's revision.
    let revision =
        git(&["ls-files", "--error-unmatch", "build.rs"]).and_then(|_| git(&["rev-parse", "--short=12", "HEAD"]));
    println!("cargo::rustc-env=RUNNER_REVISION={}", revision.as_deref().unwrap_or("unknown revision"));
    println!("cargo::rerun-if-changed=build.rs");
    // The limits on nesting in templates and schemas assume a stack of 8 MiB, and Windows gives the main thread 1.
    if std::env::var_os("CARGO_CFG_WINDOWS").is_some() {
        let is_msvc = std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "msvc");
        println!("cargo::rustc-link-arg-bins={}", if is_msvc { "/STACK:8388608" } else { "-Wl,--stack,8388608" });
    }
    if let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| std::path::Path::new(log).exists()) {
        println!("cargo::rerun-if-changed={log}");
    }
}
