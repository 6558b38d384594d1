//! No command accepts a flag and ignores it. The flags come from clap's own help, so a new one needs a trial here.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::common::*;

/// These cannot change a result, and other tests hold them to that.
const ONLY_FOR_SPEED: &str = "--threads --ubatch-size --batch-size --no-kv-cache --no-repack --parallel --spec --lookahead \
    --prompt-cache --prompt-cache-all --prompt-cache-ro --guess-table --guess-table-ro";
/// These matter only to the hub or to a model that calls tools, whose tests cover them, or only print.
const TESTED_ELSEWHERE: &str = "--read-calls --parallel-tool-calls --hf-token --offline --log-disable --help --version";
/// Every way to run a command, with the flags that ask for what it does anyway, or that change nothing that it reports.
const COMMANDS: [(&str, &str); 12] = [
    ("-m llama.gguf -p a\\nb --ctx-size 40 -s 1", ""),
    ("-m llama.gguf --batch rows.jsonl --ctx-size 40 -s 1", "--json"),
    (
        "-m llama.gguf -cnv -p a\\nb -n 12 --ctx-size 200 -s 1",
        "--conversation --chat --interactive --interactive-first",
    ),
    ("diff -m llama.gguf -p a\\nb -n 12 --ctx-size 40 -s 1 --vs", "--vs --logprobs --special"),
    ("eval answers.jsonl -m llama.gguf -n 12 --ctx-size 40 --temp 0.8 -s 1 -o out.jsonl --json", "--json"),
    ("check suite.toml", ""),
    ("perplexity -m llama.gguf -f text.txt -c 8", ""),
    (
        "bench -m llama.gguf -p 2 -n 1 -r 1",
        "--n-gen --repetitions --cache-type-k --cache-type-v --rope-scale \
        --rope-freq-scale --rope-freq-base --yarn-attn-factor",
    ),
    ("tokenize -m llama.gguf -p a\\n</s>", ""),
    ("inspect llama.gguf", ""),
    ("convert folder -o out.gguf", ""),
    ("completions bash", ""),
];

/// What to add to a command to try each flag. Where a flag has several lines, one must show an effect. Words before `|`
/// go in both the runs that are compared.
const TRIALS: &str = "
    --model other.gguf
    --hf-repo absent/absent --offline
    --hf-file other.gguf
    --override-kv llama.rope.freq_base=float:3,tokenizer.ggml.add_bos_token=bool:false
    --cache-type-k bf16
    --cache-type-v bf16
    --json --logprobs | --cache-type-k bf16
    --json --logprobs | --cache-type-v bf16
    --device CPU | --precise
    --model absent.gguf
    --override-kv llama.block_count=int:0
    --lora adapter
    --lora-scaled adapter:0.5
    --lora adapter | --no-lora
    --tools [{}]
    --tool-choice required
    --chat-template {{reasoning_effort}}. | --reasoning-effort low
    --continue-final-message
    --top-logprobs 2
    --prompt-logprobs
    --continuation other
    --template {{prompt}}.
    --template-file other.txt
    --fields text
    --expect other
    --labels a,b
    --vs
    --records absent.jsonl
    --min accuracy=1
    --max loss=0
    --report out.html
    --output old.jsonl
    --model-draft absent.gguf
    --device CPU | --n-gpu-layers 1
    --device absent
    --rope-scale 3 | --rope-scaling none
    --rope-scale 3
    --rope-freq-scale 0.3
    --rope-freq-base 3
    --yarn-orig-ctx 8
    --yarn-ext-factor 0.5
    --yarn-attn-factor 3
    --yarn-beta-fast 2
    --yarn-beta-slow 9
    --prompt other
    --file other.txt
    --no-escape
    --stop \\n | --no-escape
    --template {{prompt}}\\n | --no-escape
    --chat
    --system-prompt other
    --system-prompt-file other.txt
    --chat-template {{7}}
    --chat-template-file other.txt
    --chat-template {{x}}. | --chat-template-kwargs {\"x\":1}
    --chat-template {{enable_thinking}}. | --reasoning off
    -sys <|im_end|> | --parse-turn-markers
    --n-predict 1
    --ctx-size 4
    -l 420+99 | --min-new-tokens 3
    -l 420+99 | --ignore-eos
    -l 70+99 | --eos-token 70
    -l 100+99 | --stop a
    -l 100+99 | --reverse-prompt a
    --preset transformers
    --temp 9
    --seed 2
    --top-k 1
    --top-p 0
    --min-p 1
    --typical 0
    --top-n-sigma 0.01
    --xtc-threshold 0 | --xtc-probability 1
    --xtc-probability 1 | --xtc-threshold 0
    --mirostat 1
    --mirostat 2 | --mirostat-lr 9
    --mirostat 2 | --mirostat-ent 0
    --temp 9 | --samplers temp
    --repeat-penalty 0.01
    --repeat-penalty 0.01 | --repeat-last-n 0
    --presence-penalty -99
    --frequency-penalty -99
    -l 70+99 | --no-repeat-ngram-size 1
    --logit-bias 70+99
    -l 100+99 | --dry-multiplier 999
    -l 100+99 --dry-multiplier 0.001 | --dry-base 999
    -l 100+99 --dry-multiplier 999 | --dry-allowed-length 99
    -l 100+99 --dry-multiplier 999 | --dry-penalty-last-n 0
    -l 100+99 --dry-multiplier 999 | --dry-sequence-breaker a
    --dola-layers 0
    --num-beams 2
    --num-beam-groups 2
    --diversity-penalty 1
    --length-penalty 2
    --early-stopping true
    --num-return-sequences 2
    --json-schema {\"const\":1}
    --json-schema-file schema.json
    --regex 1
    --src-lang deu_Latn
    --tgt-lang deu_Latn
    --grammar root::=[1]
    --grammar-file other.txt
    -l 1+99 | --special
    --logprobs
    --json
    --display-prompt
    --output out.jsonl
    --batch other.jsonl
    -o old.jsonl | --resume
    -o old.jsonl | --overwrite
    --resume
    --overwrite
    --shard 2/2
    --conversation
    --interactive
    --interactive-first
    --in-prefix other
    --in-suffix other
    --verbose
    --verbose-prompt
    --list-devices
    --record absent.json
    --lora adapter | --update
    --junit out.xml
    --chunks 1
    --n-prompt 3
    --widths 2
    --ids
    --no-bos
    --no-parse-special
    --outtype f16
    --base llama.gguf
    --calibration auto
    --chat-template-kwargs {}
    --parse-turn-markers
    --reasoning off
    --reasoning-effort low
    --calibration-tokens 1
    --imatrix other.txt
    --corpus other.txt
    --limit 0
    --encoding utf-16le
    --split train
    --group-by prompt
    --margin accuracy=0
    --text-pair other
    --embedding
    --pooling cls
    --embd-normalize 1
    --prompt-name other
    --dimensions 1
    --truncate
";

fn write_files(folder: &Path) {
    tiny::write("v5-llama", &folder.join("folder"));
    tiny::write("v5-bias-lora", &folder.join("adapter"));
    std::fs::copy(tiny::model("v5-llama"), folder.join("llama.gguf")).unwrap();
    std::fs::copy(tiny::model("v5-tied"), folder.join("other.gguf")).unwrap();
    let case = "[[case]]\nname = 'a'\nprompt = 'a b c'\nn_predict = 4\nexpect.logprobs = []\nexpect.tolerance = 0\n";
    for (name, text) in [
        ("rows.jsonl", "{\"prompt\": \"a\"}\n"),
        ("answers.jsonl", "{\"prompt\": \"a\\nb\", \"completion\": \" b\"}\n"),
        ("other.jsonl", "{\"prompt\": \"b\"}\n"),
        ("text.txt", "The harbour at the end of the road, and the boats in it."),
        ("other.txt", "other {{ 7 }} text, of some length"),
        ("schema.json", "{\"const\": 1}"),
        ("suite.toml", &format!("version = 1\nmodel = 'llama.gguf'\nlora = []\n{case}")),
    ] {
        std::fs::write(folder.join(name), text).unwrap();
    }
    let mut update = runner("check --update suite.toml");
    update.command.current_dir(folder);
    update.succeeds();
}

/// All that a run shows, less its timings and a record's echo of its settings.
fn outcome(folder: &Path, words: &str) -> String {
    let suite = std::fs::read(folder.join("suite.toml")).unwrap();
    std::fs::write(folder.join("old.jsonl"), "old").unwrap();
    let mut command = runner(words).command;
    command.current_dir(folder).env("HF_HOME", folder.join("home")).env("HF_HUB_OFFLINE", "1");
    let output = assert_cmd::Command::from_std(command).write_stdin("c\n").output().unwrap();
    std::fs::write(folder.join("suite.toml"), suite).unwrap();
    let without_echo = |line: &str| match serde_json::from_str(line) {
        Ok(Value::Object(mut record)) => {
            record.retain(|field, _| !["settings", "timings", "seed"].contains(&field.as_str()));
            Value::from(record).to_string()
        }
        _ => line.into(),
    };
    let stdout: Vec<_> = String::from_utf8_lossy(&output.stdout).lines().map(without_echo).collect();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let records = std::fs::read_to_string(folder.join("out.jsonl")).unwrap_or_default();
    let stdout = [stdout, records.lines().map(without_echo).collect()].concat();
    let _ = std::fs::remove_file(folder.join("out.jsonl"));
    let written = ["out.gguf", "out.xml", "out.html"].map(|name| {
        let size = folder.join(name).metadata().map(|about| about.len());
        std::fs::remove_file(folder.join(name)).and(size).ok()
    });
    let timing = regex::Regex::new(r#"load: .*|.* rows in .*|[0-9.]+ (tokens/s|ms|GB/s)|seconds?":[0-9.e-]+"#).unwrap();
    timing.replace_all(&format!("{} {written:?}\n{}\n{stderr}", output.status, stdout.join("\n")), "").into()
}

fn flags_of(command: &str) -> BTreeSet<String> {
    let subcommand = command.split(' ').next().filter(|word| !word.starts_with('-')).unwrap_or_default();
    let help = runner(subcommand).arg("--help").succeeds().stdout;
    let flag = regex::Regex::new(r"(?m)^ {2,6}(?:-\w, )?(--[a-z-]+)").unwrap();
    flag.captures_iter(&help).map(|found| found[1].into()).collect()
}

#[test]
fn every_flag_of_every_command_takes_effect_or_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    write_files(folder.path());
    let mut ignored = Vec::new();
    for (command, neutral) in COMMANDS {
        let plain = outcome(folder.path(), command);
        assert!(plain.starts_with("exit status: 0"), "{command}: {plain}");
        assert_eq!(plain, outcome(folder.path(), command), "{command} must repeat");
        let exempt: Vec<_> =
            [ONLY_FOR_SPEED, TESTED_ELSEWHERE, neutral].iter().flat_map(|list| list.split_whitespace()).collect();
        for flag in flags_of(command).into_iter().filter(|flag| !exempt.contains(&flag.as_str())) {
            let has_effect = |trial: &str| {
                let (shared, own) = trial.split_once(" | ").unwrap_or(("", trial));
                if own.split_whitespace().next() != Some(&flag) {
                    return false;
                }
                let without = if shared.is_empty() {
                    plain.clone()
                } else {
                    outcome(folder.path(), &format!("{command} {shared}"))
                };
                outcome(folder.path(), &format!("{command} {shared} {own}")) != without
            };
            if !TRIALS.lines().any(has_effect) {
                ignored.push(format!("{flag} in `runner {command}`"));
            }
        }
    }
    assert!(ignored.is_empty(), "no trial shows an effect of:\n{}", ignored.join("\n"));
}

#[test]
fn every_subcommand_is_tried() {
    let help = runner("--help").succeeds().stdout;
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let name = regex::Regex::new(r"(?m)^  ([a-z]+)").unwrap();
    for found in name.captures_iter(listed) {
        assert!(
            // It never ends by itself, so serve.rs and serve_limits.rs try its own flags. It shares the others.
            ["help", "serve"].contains(&&found[1])
                || COMMANDS.iter().any(|(command, _)| command.starts_with(&found[1])),
            "{}",
            &found[1]
        );
    }
}
