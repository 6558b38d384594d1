//! The guide's commands work, and print what it shows.

use std::path::Path;
use std::process::Command;

use regex::Regex;

/// Only the last column of a table, the rows for each second, differs from run to run.
fn without_speed(line: &str) -> String {
    let masked = Regex::new(r"^(.* +\d+ +\d+ +\d\.\d{3} .*) \d+\.\d$").unwrap().replace(line, "$1");
    masked.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_guides_commands_print_what_it_shows() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = tempfile::tempdir().unwrap();
    for name in ["tests", "examples"] {
        std::os::unix::fs::symlink(root.join(name), folder.path().join(name)).unwrap();
    }
    let programs = Path::new(env!("CARGO_BIN_EXE_runner")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let guide = include_str!("../docs/guide.md").replace("\\\n", "");
    let mut commands = 0;
    for block in guide.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap()) {
        for step in block.split("\n$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let mut shell = Command::new("sh");
            shell.args(["-c", command]).current_dir(&folder).env("PATH", &path).env("LLAMA_ARG_DEVICE", "none");
            let output = shell.output().unwrap();
            assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
            // The guide shows some of stderr between them.
            let mut shown = shown.lines().map(without_speed);
            for line in String::from_utf8(output.stdout).unwrap().lines() {
                assert!(shown.any(|known| known == without_speed(line)), "{command} printed {line:?}");
            }
            commands += 1;
        }
    }
    assert_eq!(commands, guide.matches("\n$ ").count());
}
