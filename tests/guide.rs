//! The guide's commands work. Training takes minutes, so a tiny model stands in here; `scripts/check-guide.sh` trains.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::json;

use crate::common::*;

#[test]
fn the_guides_commands_work() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["tickets-train.csv", "tickets-test.csv", "tickets-suite.toml"] {
        let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name)).unwrap();
        std::fs::write(folder.path().join(name), String::from_iter(text.split_inclusive('\n').take(30))).unwrap();
    }
    for step in [30, 40] {
        let checkpoint = folder.path().join(format!("tuned/checkpoint-{step}"));
        tiny::write("llama-lora", &checkpoint);
        let name_base =
            |config: &mut serde_json::Value| config["base_model_name_or_path"] = json!(tiny::folder("llama"));
        tiny::edit_json(&checkpoint.join("adapter_config.json"), name_base);
    }

    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let guide = include_str!("../docs/guide.md").replace("\\\n", "").replace("8080", &port);
    // Random weights pass no real gate.
    let guide = Regex::new(r"--min accuracy=[\d.]+").unwrap().replace_all(&guide, "--min accuracy=0");
    let guide = Regex::new(r"--margin accuracy=[\d.]+").unwrap().replace_all(&guide, "--margin accuracy=1");
    let commands: Vec<_> = guide.lines().filter_map(|line| line.strip_prefix("$ ")).collect();
    let programs = Path::new(env!("CARGO_BIN_EXE_runner")).parent().unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-exc", &format!("trap 'kill $! 2>&- || true' EXIT\n{}", commands.join("\n"))]).current_dir(&folder);
    shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
    let output = shell.env("LLAMA_ARG_DEVICE", "none").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8_lossy(&output.stdout);
    for sign in ["the best checkpoint", "shipped.gguf: ", "1 passed, 0 failed", "chat.completion"] {
        assert!(printed.contains(sign), "{sign}: {printed}");
    }
    assert!(folder.path().join("routed.xlsx").exists());
}
