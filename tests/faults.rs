//! Full disks, closed pipes and signals.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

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
        let mut command = on(real(SMOL, "f32"), "--json --verbose-prompt -n 1").flag("-p", article().repeat(9));
        let mut child = command.command.spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let heading = log.find(|line| line.starts_with("the prompt has")).unwrap();
        let tokens: usize = heading.split(' ').nth(3).unwrap().parse().unwrap();
        assert_eq!(log.by_ref().take(tokens).count(), tokens);
        // The pass begins at once, and takes many seconds.
        std::thread::sleep(std::time::Duration::from_millis(500));
        signal(&child, stop);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(130));
        let [record] = &json_lines(str::from_utf8(&output.stdout).unwrap())[..] else { panic!("not one record") };
        assert_eq!([&record["error"], &record["finish_reason"]], ["interrupted", "error"]);
        assert_eq!((length(&record["prompt_tokens"]), length(&record["tokens"])), (tokens, 0));
    }
}

#[test]
fn a_model_that_is_cut_short_while_it_runs_is_named() {
    let model = tempfile::NamedTempFile::new().unwrap();
    std::fs::copy(tiny::model("llama"), &model).unwrap();
    let mut child = on(&model, "-n 1 --batch -").command.stdin(Stdio::piped()).spawn().unwrap();
    let ask =
        |child: &Child, prompt: &str| writeln!(child.stdin.as_ref().unwrap(), r#"{{"prompt": "{prompt}"}}"#).unwrap();
    ask(&child, "One");
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    model.as_file().set_len(0).unwrap();
    ask(&child, "Two");
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("was cut short"));
}

#[test]
fn what_a_killed_conversion_left_goes_with_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let convert =
        |source: &Path| runner("convert --outtype q4_k_m").arg(source).flag("-o", folder.path().join("out.gguf"));
    let written =
        || folder.path().read_dir().unwrap().flatten().filter(|entry| entry.metadata().unwrap().len() > 0).count();
    let mut slow = convert(&real(SMOL, "f32")).command.spawn().unwrap();
    while written() == 0 {
        assert!(slow.try_wait().unwrap().is_none());
    }
    signal(&slow, Signal::STOP);
    convert(&tiny::folder("llama")).succeeds();
    assert_eq!(written(), 2, "a conversion that is still running keeps its file");
    slow.kill().unwrap();
    slow.wait().unwrap();
    convert(&tiny::folder("llama")).succeeds();
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
