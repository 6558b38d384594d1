//! Full disks, closed pipes and signals.

use std::io::{BufRead, BufReader, Read};
use std::process::Command;

use rustix::process::Signal;

use crate::common::*;

#[cfg(target_os = "linux")]
#[test]
fn a_full_device_is_exit_1() {
    let output = on(tiny::model("llama"), "-p hi -n 4")
        .command
        .stdout(std::fs::File::create("/dev/full").unwrap())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    on(tiny::model("llama"), "-n 2 --batch - -o /dev/full").stdin(r#"{"prompt": "hi"}"#).fails(1, "No space left");
    runner("convert -o /dev/full").arg(tiny::folder("qwen2")).fails(1, "No space left");
}

/// Runs with a limit on the size of files, which fails writes as a full disk does.
fn with_little_room(runner: Runner) -> Option<i32> {
    let script = ["-c", "ulimit -f 8; exec \"$@\"", "sh"];
    Command::new("sh")
        .args(script)
        .arg(runner.command.get_program())
        .args(runner.command.get_args())
        .output()
        .unwrap()
        .status
        .code()
}

#[test]
fn a_failed_write_leaves_the_old_file_and_whole_records() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    std::fs::write(path("out.gguf"), "old").unwrap();
    assert_eq!(with_little_room(runner("convert").arg(tiny::folder("qwen2")).flag("-o", path("out.gguf"))), Some(1));
    assert_eq!(
        (std::fs::read(path("out.gguf")).unwrap(), folder.path().read_dir().unwrap().count()),
        (b"old".into(), 1)
    );

    std::fs::write(path("in.txt"), "hi\n".repeat(20)).unwrap();
    let batch =
        || on(tiny::model("qwen2"), "-n 2 --resume").flag("--batch", path("in.txt")).flag("-o", path("out.jsonl"));
    assert_eq!(with_little_room(batch()), Some(1));
    assert!((1..20).contains(&read_lines(path("out.jsonl")).len()));
    batch().succeeds();
    assert!(read_lines(path("out.jsonl")).iter().map(|record| record["id"].as_u64().unwrap()).eq(1..=20));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut child = on(tiny::model("llama"), "-p hi --ignore-eos").command.spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn a_signal_stops_a_long_prompt_with_exit_130() {
    for stop in [Signal::INT, Signal::TERM] {
        let mut child =
            on(real(SMOL, "f32"), "--json -v -n 1").flag("-p", article().repeat(9)).command.spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap());
        log.read_line(&mut String::new()).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        signal(&child, stop);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(130));
        assert!(
            json_lines(str::from_utf8(&output.stdout).unwrap()).iter().all(|record| record["error"] == "interrupted")
        );
    }
}
