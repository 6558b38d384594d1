//! Running the binary, and the models to run it on.

pub mod cases;
pub mod library;
pub mod puppet;
pub mod rewrite;
pub mod served;
pub mod tiny;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use serde_json::Value;

pub const SMOL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
pub const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const FLAN: &str = "google/flan-t5-small";

pub fn reference(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference").join(name)
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn read_lines(path: impl AsRef<Path>) -> Vec<Value> {
    json_lines(&std::fs::read_to_string(path).unwrap())
}

pub fn to_lines<'a>(rows: impl IntoIterator<Item = &'a Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

/// A text of 785 SmolLM tokens.
pub fn article() -> String {
    let prompts: Value = serde_json::from_slice(&std::fs::read(reference("prompts.json")).unwrap()).unwrap();
    prompts["llama-long"][0].as_str().unwrap().into()
}

/// A path in this run's own folder, which `make` fills the first time that it is asked for.
pub fn made_once(name: &str, make: impl FnOnce(&Path)) -> PathBuf {
    static MADE: LazyLock<Mutex<HashMap<String, Arc<OnceLock<()>>>>> = LazyLock::new(Mutex::default);
    // The first process to find the folder unused clears it; the lock lasts as long as the process.
    static FOLDER: LazyLock<(PathBuf, std::fs::File)> = LazyLock::new(|| {
        let claim = |number: usize| {
            let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("run-{number}"));
            let lock = std::fs::File::create(folder.with_extension("lock")).unwrap();
            lock.try_lock().ok().map(|()| (folder, lock))
        };
        let (folder, lock) = (0..).find_map(claim).unwrap();
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).unwrap();
        (folder, lock)
    });
    let path = FOLDER.0.join(name);
    let once = MADE.lock().unwrap().entry(name.into()).or_default().clone();
    once.get_or_init(|| make(&path));
    path
}

/// `source` converted to `kind`; an adapter needs its `base`.
pub fn converted(source: impl AsRef<OsStr>, kind: &str, base: Option<&Path>) -> PathBuf {
    let name = Path::new(&source).file_name().unwrap().display();
    let whole = source.as_ref().as_encoded_bytes();
    made_once(&format!("{name}-{:x}-{kind}.gguf", xxhash_rust::xxh3::xxh3_64(whole)), |path| {
        let command = runner("convert --outtype").arg(kind).arg(&source).arg("-o").arg(path);
        base.iter().fold(command, |command, base| command.arg("--base").arg(base)).succeeds();
    })
}

/// A model of models.txt, at its pinned revision.
pub fn real(repository: &str, kind: &str) -> PathBuf {
    let line = include_str!("../../models.txt").lines().find(|line| line.starts_with(repository)).unwrap();
    converted(format!("{repository}@{}", line.split_whitespace().nth(1).unwrap()), kind, None)
}

pub struct Runner {
    pub command: Command,
    stdin: Vec<u8>,
}

pub struct Ran {
    pub stdout: String,
    pub stderr: String,
}

/// The binary, with the arguments that `words` holds between spaces.
pub fn runner(words: &str) -> Runner {
    // scripts/check-platform.sh names a build for another platform, behind its emulator.
    let binary = std::env::var_os("RUNNER_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_runner").into());
    let mut command = Command::new(binary);
    // A build with a GPU would use it by default, and most tests are about the CPU's promises.
    command.env("LLAMA_ARG_DEVICE", "none");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Runner { command, stdin: Vec::new() }.words(words)
}

pub fn on(model: impl AsRef<Path>, words: &str) -> Runner {
    runner("-m").arg(model.as_ref()).words(words)
}

impl Runner {
    pub fn words(mut self, words: &str) -> Self {
        self.command.args(words.split_whitespace());
        self
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn flag(self, flag: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(flag).arg(value)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(self, stdin: impl Into<Vec<u8>>) -> Self {
        Self { stdin: stdin.into(), ..self }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        let shown = format!("{:?}", self.command);
        let output = assert_cmd::Command::from_std(self.command).write_stdin(self.stdin).output().unwrap();
        let ran = Ran {
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        };
        assert_eq!(output.status.code(), Some(code), "{shown}\n{}{}", ran.stdout, ran.stderr);
        ran
    }

    #[track_caller]
    pub fn succeeds(self) -> Ran {
        self.exits(0)
    }

    /// Expects this exit code, and `cause` in the message.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> Ran {
        assert_ne!(code, 0);
        let ran = self.exits(code);
        assert!(
            ran.stderr.contains(cause) && !ran.stderr.contains("bug in runner"),
            "{cause:?} is not in: {}",
            ran.stderr
        );
        ran
    }

    /// Expects success, with `note` said exactly once, on stderr and not as an error.
    #[track_caller]
    pub fn notes(self, note: &str) -> Ran {
        let ran = self.succeeds();
        let said: Vec<_> = ran.stderr.lines().filter(|line| line.contains(note)).collect();
        assert!(matches!(said[..], [line] if !line.starts_with("error")), "{note:?} is not once in: {}", ran.stderr);
        assert!(!ran.stdout.contains(said[0]), "{note:?} is in the output: {}", ran.stdout);
        ran
    }

    #[track_caller]
    pub fn record(self) -> Value {
        serde_json::from_str(&self.words("--json --logprobs").succeeds().stdout).unwrap()
    }

    /// Runs these rows as a batch, which must succeed.
    #[track_caller]
    pub fn rows(self, rows: &[Value]) -> Vec<Value> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, to_lines(rows)).unwrap();
        json_lines(&self.flag("--batch", file.path()).arg("--logprobs").succeeds().stdout)
    }
}

/// The part of a record that must repeat to the bit.
pub fn bits(record: &Value) -> [&Value; 5] {
    assert!(record["logprobs"].as_array().is_some_and(|logprobs| !logprobs.is_empty()), "{record}");
    ["tokens", "logprobs", "text", "finish_reason", "alternatives"].map(|field| &record[field])
}

pub fn length(list: &Value) -> usize {
    list.as_array().unwrap().len()
}

pub fn signal(child: &std::process::Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}
