//! Batches: each row as if alone, in order, and resumable.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::*;

fn numbered(count: usize) -> Vec<Value> {
    (0..count).map(|number| json!({"prompt": format!("row {number}"), "n_predict": 4 + number % 7})).collect()
}

fn without_timings(mut records: Vec<Value>) -> Vec<Value> {
    records.iter_mut().for_each(|record| record["timings"] = Value::Null);
    records
}

#[test]
fn each_row_equals_its_solo_run_whatever_its_neighbours() {
    for name in ["llama", "t5"] {
        let model = converted(tiny::folder(name), "q4_k_m", None);
        let lora = tiny::folder(&format!("{name}-lora"));
        let dora = tiny::folder(&format!("{name}-dora"));
        let lora_flag = format!("--lora={}", lora.display());
        let both_flags = format!("--lora={} --lora-scaled={}:0.5", dora.display(), lora.display());
        let pairs = [
            (json!({"temp": 0}), "--temp 0".into()),
            (json!({"seed": 5, "lora": lora, "n_predict": 3}), format!("-s 5 -n 3 {lora_flag}")),
            (
                json!({"num_beams": 3, "num_return_sequences": 2, "lora": [lora]}),
                format!("--num-beams 3 --num-return-sequences 2 {lora_flag}"),
            ),
            (
                json!({"seed": 6, "lora": [dora, {"path": lora, "scale": 0.5}], "stop": "e"}),
                format!("-s 6 --stop e {both_flags}"),
            ),
            (json!({"seed": 7, "spec": "lookahead", "logit_bias": {"70": 3}}), "-s 7 -l 70+3".into()),
            (json!({"temperature": 0, "regex": "[a-z]{9}"}), "--temp 0 --regex [a-z]{9}".into()),
        ];
        let prompt = |index: usize| article()[..40 + index / 2 * 30].to_owned();
        let solo: Vec<_> = pairs
            .iter()
            .enumerate()
            .map(|(index, (_, flags)): (_, &(_, String))| {
                on(&model, "-n 12").words(flags).flag("-p", prompt(index)).record()
            })
            .collect();
        let mut rows: Vec<_> = pairs.into_iter().map(|(row, _)| row).collect();
        rows.iter_mut()
            .enumerate()
            .for_each(|(index, row)| (row["prompt"], row["id"]) = (prompt(index).into(), index.into()));
        for flags in ["-np 1", "-np 4 -ub 16", "-np 32", "--no-kv-cache"] {
            rows.reverse();
            for (record, row) in on(&model, "-n 12").words(flags).rows(&rows).iter().zip(&rows) {
                assert_eq!(record["id"], row["id"]);
                assert_eq!(bits(record), bits(&solo[row["id"].as_u64().unwrap() as usize]), "{name} {flags} {row}");
            }
        }
    }
}

#[test]
fn a_row_without_a_seed_gets_one_from_its_id() {
    let rows = ["a", "b"].map(|id| json!({"id": id, "prompt": "hi"}));
    let run = |flags, rows| on(tiny::model("llama"), "-n 6").words(flags).rows(rows);
    let both = run("-s 1", &rows);
    assert_ne!(both[0]["seed"], both[1]["seed"]);
    assert_eq!(run("-s 1", &rows[1..])[0]["seed"], both[1]["seed"]);
    assert_ne!(run("-s 2", &rows[1..])[0]["seed"], both[1]["seed"]);
    assert_eq!(
        bits(&on(tiny::model("llama"), "-n 6 -p hi").flag("-s", both[1]["seed"].to_string()).record()),
        bits(&both[1])
    );
}

#[test]
fn bad_rows_get_records_and_the_rest_go_on() {
    let rows: [(&[u8], _); 9] = [
        (br#"{"prompt": "a", "label": [1]}"#, ""),
        (b"{oops", "line 2: not a valid row"),
        (br#"{"prompt": "a", "n_predcit": 1}"#, "write \"n_predict\""),
        (br#"{"prompt": "a", "top_p": 7}"#, "top-p is 7"),
        (br#"{"prompt": "a", "temp": "hot"}"#, "temp: invalid type"),
        (br#"{"prompt": "a", "prompt": "b"}"#, "comes twice"),
        (br#"{"prompt": "a", "lora": "absent.gguf"}"#, "absent.gguf"),
        (b"{\"prompt\": \"\xff\"}", "not valid UTF-8 at byte 13"),
        (br#"{"prompt": "b", "n_predict": 1.0}"#, ""),
    ];
    let ran = on(tiny::model("llama"), "-n 2 --batch -")
        .stdin(rows.map(|(row, _)| row).join(&b'\n'))
        .fails(3, "7 of 9 rows failed");
    let records = json_lines(&ran.stdout);
    assert_eq!((records.len(), &records[0]["meta"]), (9, &json!({"label": [1]})));
    for (line, (record, (_, cause))) in (1..).zip(records.iter().zip(rows)) {
        assert_eq!((&record["id"], record["finish_reason"] == "error"), (&json!(line), !cause.is_empty()));
        assert!(record["error"].as_str().unwrap_or_default().contains(cause), "{record}");
    }
}

#[test]
fn a_row_that_would_end_the_process_fails_alone() {
    let chat = |template: &str| json!({"messages": [{"role": "user", "content": "x"}], "chat_template": template});
    let link = |index: usize| (format!("d{index}"), json!({"items": {"$ref": format!("#/$defs/d{}", index + 1)}}));
    let chain = json!({"$ref": "#/$defs/d0", "$defs": (0..3000).map(link).collect::<serde_json::Map<_, _>>()});
    let heated = |stages: &str, beams: usize| json!({"prompt": "x", "samplers": stages.repeat(8), "temp": 1e-6, "min_p": 0.1, "num_beams": beams});
    let deep = format!("{}n.x{}", "[".repeat(60), "]".repeat(60));
    let cases = [
        (json!({"prompt": "x", "json_schema": chain}), "nest more than"),
        (heated("temperature;min_p;", 2), "overflowed"),
        (heated("temperature;", 1), "overflowed"),
        (chat(&format!("{{{{ {} }}}}", ["'a'"; 100_000].join(" + "))), "words and operators"),
        (chat(&format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(50_000))), "elif tags"),
        (chat("{{ 'a\\nb' | indent(100000000000) }}"), "was stopped"),
        (chat("{{ '%100000000000s' | format('a') }}"), "was stopped"),
        (chat("{{ [1] | slice(9000000000000000000) }}"), "out of range"),
        (chat("{% set n = namespace() %}{% set n.x = n %}{{ n ~ '' }}"), "was stopped"),
        (
            chat(&format!(
                "{{% set n = namespace() %}}{{% for i in range(99999) %}}{{% set n.x = {deep} %}}{{% endfor %}}"
            )),
            "was stopped",
        ),
    ];
    for (row, cause) in cases {
        let rows = [json!({"prompt": "One"}), row, json!({"prompt": "Two"})];
        let ran = on(tiny::model("llama"), "-n 2 --batch -").stdin(to_lines(&rows)).fails(3, "1 of 3 rows failed");
        assert!(json_lines(&ran.stdout)[1]["error"].as_str().unwrap().contains(cause), "{}", ran.stderr);
    }
}

#[test]
fn templates_that_fill_memory_end_the_batch_after_its_earlier_rows_and_a_resume_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let doubling = "{% set n = namespace(s='ab') %}{% for i in range(40) %}{% set n.s = n.s + n.s %}{% endfor %}";
    let mut rows = vec![json!({"prompt": "x", "chat_template": doubling}); 6];
    rows[0] = json!({"prompt": "One"});
    rows[5] = json!({"prompt": "Two"});
    std::fs::write(folder.path().join("in.jsonl"), to_lines(&rows)).unwrap();
    let run = || to_file(folder.path(), "-n 50 --ignore-eos -s 1 --resume");
    run().fails(1, "filled the memory");
    assert_eq!(length(&read_lines(folder.path().join("out.jsonl"))[0]["tokens"]), 50);
    run().fails(3, "4 of 6 rows failed");
}

#[test]
fn only_a_likely_slip_is_taken_for_a_setting() {
    let own = "step speed chart shop spec_id samples present seasoning y_predict bos_token stock team text chats";
    let slips = ["sede", "Stop", "stops", "tmep", "top-p", "topk", "temperatur", "n_predcit", "max_token", "num_beam"];
    let meta: serde_json::Map<_, _> = own.split(' ').map(|key| (key.into(), json!(1))).collect();
    let mut rows = vec![Value::from(meta.clone())];
    rows.extend(slips.map(|key| json!({key: 1})));
    rows.iter_mut().for_each(|row| row["prompt"] = "x".into());
    let ran = on(tiny::model("llama"), "-n 1 --batch -").stdin(to_lines(&rows)).fails(3, "10 of 11 rows failed");
    assert_eq!(json_lines(&ran.stdout)[0]["meta"], Value::from(meta));
}

#[test]
fn rows_that_rotate_through_many_adapters_load_each_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = |index: usize| folder.path().join((index % 70).to_string());
    (0..70).for_each(|index| tiny::write("v5-bias-lora", &path(index)));
    let rows: Vec<_> = (0..210).map(|index| json!({"prompt": "x", "lora": path(index)})).collect();
    let ran = on(tiny::model("v5-llama"), "-n 1 --batch -").stdin(to_lines(&rows)).succeeds();
    assert_eq!(ran.stderr.matches("applied").count(), 70);
}

#[test]
fn a_co_process_gets_each_answer_before_it_asks_again() {
    let mut child = on(tiny::model("t5"), "-n 2 --batch -").command.stdin(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for id in 0..3 {
        writeln!(child.stdin.as_ref().unwrap(), "{}", json!({"id": id, "prompt": "hi"})).unwrap();
        assert_eq!(json_lines(&answers.next().unwrap().unwrap())[0]["id"], id);
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn shards_add_up_to_the_whole() {
    let run = |flags: &str| without_timings(on(tiny::model("llama"), "-s 1").words(flags).rows(&numbered(10)));
    let mut merged: Vec<_> = (1..=3).flat_map(|shard| run(&format!("--shard {shard}/3"))).collect();
    merged.sort_by_key(|record| record["id"].as_u64());
    assert_eq!(merged, run(""));
    assert_eq!(run("--shard 0/3"), run("--shard 3/3"));
}

#[test]
fn a_shared_prefix_is_computed_once() {
    let prefix = &article()[..1200];
    let rows: Vec<_> = (100..200).map(|number| json!({"prompt": format!("{prefix} {number}")})).collect();
    let ran = on(tiny::model("qwen2"), "-n 1 -np 8 --batch -").stdin(to_lines(&rows)).succeeds();
    let prompt = length(&json_lines(&ran.stdout)[0]["prompt_tokens"]);
    let computed: usize = ran.stderr.split(' ').rev().nth(1).unwrap().parse().unwrap();
    assert!(prompt > 500 && computed <= prompt + 3 * 100, "{prompt} {computed}");
}

fn to_file(folder: &Path, flags: &str) -> Runner {
    on(tiny::model("llama"), flags).flag("--batch", folder.join("in.jsonl")).flag("-o", folder.join("out.jsonl"))
}

#[test]
fn a_resume_after_a_signal_or_half_a_line_loses_and_repeats_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let out = folder.join("out.jsonl");
    std::fs::write(folder.join("in.jsonl"), to_lines(&numbered(600))).unwrap();
    for (stop, code) in [(Signal::INT, Some(130)), (Signal::TERM, Some(130)), (Signal::KILL, None)] {
        let size = || out.metadata().map_or(0, |about| about.len());
        let before = size();
        let mut child = to_file(folder, "-np 1 --resume -t 1").command.spawn().unwrap();
        while size() <= before {
            assert!(child.try_wait().unwrap().is_none());
        }
        signal(&child, stop);
        assert_eq!(child.wait().unwrap().code(), code);
        assert!(code.is_none() || read_lines(&out).len() < 600);
    }
    let written = std::fs::read(&out).unwrap();
    std::fs::write(&out, &written[..written.len() - 300]).unwrap();
    to_file(folder, "").fails(1, "exists; give --resume");
    to_file(folder, "--resume").succeeds();

    // The first run drew the base of the seeds, and every later one kept it.
    let resumed = without_timings(read_lines(&out));
    let base = (resumed[0]["seed"].as_u64().unwrap() as u32).wrapping_sub(xxhash_rust::xxh3::xxh3_64(b"1") as u32);
    to_file(folder, &format!("--overwrite -s {base}")).succeeds();
    assert!(resumed == without_timings(read_lines(&out)));
}

#[test]
fn a_resume_refuses_other_input_weights_or_settings() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    std::fs::write(folder.join("in.jsonl"), to_lines(&numbered(3))).unwrap();
    to_file(folder, "-s 1").succeeds();
    let before = std::fs::read(folder.join("out.jsonl")).unwrap();
    let mut weights = std::fs::read(tiny::model("llama")).unwrap();
    std::fs::write(folder.join("moved.gguf"), &weights).unwrap();
    to_file(folder, "--resume -s 1").flag("-m", folder.join("moved.gguf")).notes("resuming after 3 rows");
    to_file(folder, "--resume -s 1 --device CPU").notes("resuming after 3 rows");
    let middle = weights.len() / 8 * 4;
    weights[middle] ^= 1;
    std::fs::write(folder.join("moved.gguf"), &weights).unwrap();
    to_file(folder, "--resume -s 1").flag("-m", folder.join("moved.gguf")).fails(1, "other weights");
    to_file(folder, "--resume -s 2").fails(1, "seed was");
    to_file(folder, "--resume -s 1 --top-k 3").fails(1, "top_k was 40");
    to_file(folder, "--resume -s 1 --logprobs").fails(1, "--logprobs");
    to_file(folder, "--resume -s 1").flag("--lora", tiny::folder("llama-lora")).fails(1, "lora was");
    to_file(folder, "--overwrite").flag("-o", folder.join("in.jsonl")).fails(1, "one of the inputs");
    std::fs::write(folder.join("in.jsonl"), to_lines(&numbered(3)).replace("row 1", "row 9")).unwrap();
    to_file(folder, "--resume -s 1").fails(1, "other input");
    assert_eq!(std::fs::read(folder.join("out.jsonl")).unwrap(), before);
}
