//! No command loses a file of the user's, writes another format than a name promises, or shows a private file to others.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::common::served::Served;
use crate::common::*;

/// Every way to run a command that names files. Its own words may name inputs too.
const COMMANDS: [&str; 12] = [
    "-m model.gguf -p a -n 1",
    "-m model.gguf --batch rows.jsonl -n 1 --overwrite",
    "convert folder",
    "convert folder --outtype q4_0",
    "convert adapter --base model.gguf",
    "convert --lora names-its-base",
    "eval rows.jsonl -m model.gguf -n 1",
    "check suite.toml",
    "diff -m model.gguf -p a -n 1 --vs --temp 0",
    "perplexity -m model.gguf -f text.txt -c 8",
    "bench -m model.gguf -p 2 -n 1 -r 1",
    "tokenize -m model.gguf -p a",
];

/// The flags that name an output, each with an ending that it takes.
const OUTPUTS: [(&str, &str); 5] = [
    ("--output", "jsonl"),
    ("--report", "html"),
    ("--junit", "xml"),
    ("--prompt-cache", "bin"),
    ("--guess-table", "bin"),
];

/// The flags that name an input, each with a value that it takes.
const INPUTS: [(&str, &str); 17] = [
    ("--model", "folder"),
    ("--base", "model.gguf"),
    ("--model-draft", "draft.gguf"),
    ("--lora", "adapter"),
    ("--lora-scaled", "adapter.gguf:0.5"),
    ("--file", "text.txt"),
    ("--system-prompt-file", "text.txt"),
    ("--chat-template-file", "template.txt"),
    ("--template-file", "template.txt"),
    ("--json-schema-file", "schema.txt"),
    ("--grammar-file", "grammar.txt"),
    ("--batch", "rows.jsonl"),
    ("--records", "records.jsonl"),
    ("--record", "records.jsonl"),
    ("--corpus", "text.txt"),
    ("--calibration", "rows.jsonl"),
    ("--imatrix", "draft.gguf"),
];

struct Place {
    folder: tempfile::TempDir,
}

impl Place {
    fn new() -> Self {
        let place = Self { folder: tempfile::tempdir().unwrap() };
        tiny::write("v5-llama", &place.path("folder"));
        tiny::write("v5-bias-lora", &place.path("adapter"));
        tiny::write("v5-bias-lora", &place.path("names-its-base"));
        let names_base = |config: &mut serde_json::Value| config["base_model_name_or_path"] = json!("model.gguf");
        tiny::edit_json(&place.path("names-its-base/adapter_config.json"), names_base);
        let case = "[[case]]\nname = 'a'\nprompt = 'a'\nn_predict = 1\nexpect.regex = ''\n";
        for (name, text) in [
            ("rows.jsonl", "{\"prompt\": \"a\", \"completion\": \" b\"}\n"),
            ("text.txt", "The harbour at the end of the road, and the boats in it."),
            ("template.txt", "{{ 7 }} boats"),
            ("schema.txt", "{\"const\": 1}"),
            ("grammar.txt", "root ::= [1]"),
            ("suite.toml", &format!("version = 1\nmodel = 'model.gguf'\nlora = ['adapter.gguf']\n{case}")),
        ] {
            std::fs::write(place.path(name), text).unwrap();
        }
        for name in ["model.gguf", "draft.gguf"] {
            std::fs::copy(tiny::model("v5-llama"), place.path(name)).unwrap();
        }
        place.run("convert adapter --base model.gguf -o adapter.gguf").succeeds();
        place.run("-m model.gguf --batch rows.jsonl -n 1 -o records.jsonl").succeeds();
        place
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run(&self, words: &str) -> Runner {
        let mut runner = runner(words).env("HF_HOME", self.path("home")).env("HF_HUB_OFFLINE", "1");
        runner.command.current_dir(self.folder.path());
        runner
    }

    /// The contents of the files that the words of `command` lead to.
    fn inputs_of(&self, command: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut names: Vec<_> = command.split([' ', ':']).filter(|word| !word.is_empty()).collect();
        if names.contains(&"suite.toml") {
            names.extend(["model.gguf", "adapter.gguf"]);
        }
        if names.contains(&"names-its-base") {
            names.push("model.gguf");
        }
        let files_at = |path: PathBuf| match path.read_dir() {
            Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
            Err(_) => vec![path],
        };
        let files = names.into_iter().map(|name| self.path(name)).flat_map(files_at);
        files.filter_map(|path| Some((path.clone(), std::fs::read(path).ok()?))).collect()
    }
}

/// The flags in a command's help whose values are files.
fn flags_with_files(command: &str) -> Vec<String> {
    let subcommand = command.split(' ').next().filter(|word| !word.starts_with('-')).unwrap_or_default();
    let help = runner(subcommand).arg("--help").succeeds().stdout;
    let flag = regex::Regex::new(r"(?m)^ {2,6}(?:-\w, )?(--[a-z-]+) <(FILE|PATH|MODEL|ADAPTER|DIR)").unwrap();
    flag.captures_iter(&help).map(|found| found[1].into()).collect()
}

#[test]
fn no_output_of_any_command_replaces_any_of_its_inputs() {
    let place = Place::new();
    let mut trials = 0;
    for command in COMMANDS {
        let flags = flags_with_files(command);
        let is_listed = |flag: &String| OUTPUTS.iter().chain(&INPUTS).any(|(known, _)| known == flag);
        assert!(flags.iter().all(is_listed), "one of {flags:?} is neither in INPUTS nor in OUTPUTS");
        let has = |(flag, _): &&(&str, &str)| flags.iter().any(|own| own == flag);
        let own_inputs = place.inputs_of(command);
        let further = INPUTS.iter().filter(has).map(|(flag, value)| format!("{flag} {value}"));
        for extra in further.chain([String::new()]) {
            let inputs = if extra.is_empty() { own_inputs.clone() } else { place.inputs_of(&extra) };
            for (flag, ending) in OUTPUTS.iter().filter(has) {
                // A second name with the right ending leaves only the file's identity to save it.
                let ending = if command.starts_with("convert") { "gguf" } else { ending };
                let link = place.path(&format!("link.{ending}"));
                for (input, contents) in &inputs {
                    std::os::unix::fs::symlink(input, &link).unwrap();
                    let mut trial = place.run("").words(&command.replace("--vs --temp 0", "")).words(&extra);
                    trial =
                        trial.flag(flag, &link).words(if command.starts_with("diff") { "--vs --temp 0" } else { "" });
                    let output = trial.command.output().unwrap();
                    let shown = format!("{command} {extra} {flag} {}", input.display());
                    assert!(std::fs::read(input).unwrap() == *contents && link.is_symlink(), "{shown}");
                    assert!(matches!(output.status.code(), Some(0..=3)), "{shown}: {output:?}");
                    std::fs::remove_file(&link).unwrap();
                    trials += 1;
                }
            }
        }
    }
    assert!(trials > 300, "{trials}");
}

#[test]
fn an_output_replaces_an_earlier_one_of_its_kind_and_nothing_else() {
    let place = Place::new();
    let eval = "eval rows.jsonl -m model.gguf -n 1";
    for (command, name) in [
        ("convert folder -o", "out.gguf"),
        ("check suite.toml --junit", "out.xml"),
        (&format!("{eval} --report"), "out.html"),
    ] {
        place.run(command).arg(name).succeeds();
        place.run(command).arg(name).succeeds();
        std::fs::write(place.path(name), "my notes").unwrap();
        place.run(command).arg(name).fails(1, "is not replaced");
        assert_eq!(std::fs::read(place.path(name)).unwrap(), b"my notes");
    }
    place.run("convert folder -o adapter.gguf").fails(1, "is not a model in GGUF");
    place.run(eval).words("-o both --report ./both").fails(1, "two outputs");
    place.run("convert --lora names-its-base -o model.gguf").fails(1, "one of the inputs");
}

#[test]
fn a_name_that_promises_another_format_is_refused_before_any_work() {
    let place = Place::new();
    let batch = "-m absent.gguf --batch rows.jsonl -o";
    let names = [(batch, "x.zip"), (batch, "x.json"), (batch, "x.csv.zst"), ("convert folder -o", "x.safetensors")];
    for (command, name) in names.into_iter().chain([("eval rows.jsonl -m absent.gguf --report", "x.pdf")]) {
        place.run(command).arg(name).fails(1, "is named for a format");
        assert!(!place.path(name).exists());
    }
}

#[test]
fn a_table_keeps_the_cells_of_a_failed_row_and_the_files_beside_it() {
    let place = Place::new();
    std::fs::write(place.path("in.csv"), "id,prompt,phone\nA1,hello,1\nA2,one, two,3\n").unwrap();
    place.run("-m model.gguf --batch in.csv -n 1 -o out.csv").exits(3);
    let mut table = csv::Reader::from_path(place.path("out.csv")).unwrap();
    let ids: Vec<_> = table.records().map(|row| row.unwrap()[0].to_owned()).collect();
    assert_eq!(ids, ["A1", "A2"]);
    std::fs::write(place.path("new.csv.partial"), "mine").unwrap();
    place.run("-m model.gguf --batch in.csv -n 1 -o new.csv").fails(1, "new.csv.partial");
    assert_eq!(std::fs::read(place.path("new.csv.partial")).unwrap(), b"mine");
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

#[test]
fn what_is_made_from_private_files_is_private() {
    let place = Place::new();
    for name in ["folder/model.safetensors", "rows.jsonl"] {
        std::fs::set_permissions(place.path(name), PermissionsExt::from_mode(0o600)).unwrap();
    }
    place.run("-m folder --batch rows.jsonl -n 8 --prompt-cache prompts --guess-table guesses -o out.jsonl").succeeds();
    let mut made = files_below(&place.path("home"));
    made.retain(|path| path.extension().is_some_and(|ending| ending == "gguf"));
    assert_eq!(made.len(), 1);
    for path in made.into_iter().chain(["prompts", "guesses", "out.jsonl"].map(|name| place.path(name))) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn new_weights_with_the_old_size_and_time_are_converted_again() {
    let place = Place::new();
    let weights = place.path("folder/model.safetensors");
    let time = weights.metadata().unwrap().modified().unwrap();
    let answer = |home: &str| place.run("-m folder -p hello -n 6 --temp 0").env("HF_HOME", place.path(home)).record();
    let old = answer("home");
    let mut tensors = tiny::tensors("v5-llama");
    tensors.iter_mut().find(|tensor| tensor.0.contains("down_proj")).unwrap().2.fill(0);
    tiny::save(&weights, &tensors);
    std::fs::File::options().write(true).open(&weights).unwrap().set_modified(time).unwrap();
    let new = answer("home");
    assert_ne!(bits(&new), bits(&old));
    assert_eq!(bits(&new), bits(&answer("another-home")));
}

#[test]
fn no_link_leads_out_of_the_servers_folder_for_adapters() {
    let place = Place::new();
    std::fs::create_dir_all(place.path("served/inside/sub")).unwrap();
    std::fs::copy(place.path("adapter/adapter_config.json"), place.path("served/inside/adapter_config.json")).unwrap();
    let shard = place.path("served/inside/sub/w.safetensors");
    std::os::unix::fs::symlink(place.path("adapter/adapter_model.safetensors"), &shard).unwrap();
    let places = tiny::tensors("v5-bias-lora").into_iter().map(|(name, ..)| (name, json!("sub/w.safetensors")));
    let index = json!({"weight_map": places.collect::<serde_json::Map<_, _>>()});
    std::fs::write(place.path("served/inside/adapter_model.safetensors.index.json"), index.to_string()).unwrap();
    let server = Served::start(place.run("serve -m model.gguf --lora-dir served"));
    let load = || server.post("/v1/load_lora_adapter", json!({"lora_name": "x", "lora_path": "inside"}));
    load().refuses(403, "not inside");
    std::fs::remove_file(&shard).unwrap();
    std::fs::copy(place.path("adapter/adapter_model.safetensors"), shard).unwrap();
    load().json();
}
