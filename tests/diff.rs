//! `runner diff` finds planted causes.

use serde_json::Value;

use crate::common::*;

/// What `diff` says of `flags` against the record of a reference case, as transformers would have written it.
fn against_transformers(name: &str, settings: Value, flags: &str, code: i32) -> String {
    let mut case = read_lines(reference("tiny/cases.jsonl")).into_iter().find(|case| case["name"] == name).unwrap();
    case["settings"] = settings;
    let mut command =
        runner("diff --temp 0 --record -").flag("-m", tiny::model(case["model"].as_str().unwrap())).words(flags);
    if let Some(adapter) = case["adapter"].as_str() {
        command = command.flag("--lora-scaled", tiny::folder(adapter)).arg(if code == 0 { "1" } else { "0.4" });
    }
    command.stdin(case.to_string()).exits(code).stdout
}

#[test]
fn a_missing_bos() {
    let report = against_transformers(
        "mistral-0",
        serde_json::json!({}),
        "--override-kv tokenizer.ggml.add_bos_token=bool:false",
        3,
    );
    assert!(report.starts_with("cause: the prompt ids: B starts with a BOS token"), "{report}");
}

#[test]
fn another_penalty_window() {
    let settings = serde_json::json!({"repeat_penalty": 1.6, "repeat_last_n": -1, "top_k": 50, "temp": 0});
    let report = against_transformers("qwen3-0", settings.clone(), "", 3);
    assert!(
        report.starts_with("cause: the settings: repeat_last_n is 64 in A and -1 in B (the penalty window"),
        "{report}"
    );
    assert!(report.contains("the margin") && !report.contains("top_k"), "{report}");
    assert!(against_transformers("qwen3-0", settings, "--repeat-last-n -1", 0).starts_with("same"));
}

#[test]
fn a_wrongly_scaled_adapter() {
    let report = against_transformers("llama-lora", serde_json::json!({}), "", 3);
    assert!(
        report.starts_with("cause: the adapter's scale: A matches B when its adapter is 2.50 times as strong"),
        "{report}"
    );
    assert!(against_transformers("llama-lora", serde_json::json!({}), "", 0).starts_with("same"));
}

#[test]
fn two_set_ups() {
    let start = || runner("diff -p hello -n 16 --temp 0").flag("-m", tiny::model("llama")).arg("--vs");
    let report = start().flag("-m", converted(tiny::folder("llama"), "q4_0", None)).exits(3).stdout;
    assert!(
        ["cause: the weights", "top-1 agreement", "KL divergence"].iter().all(|part| report.contains(part)),
        "{report}"
    );
    assert!(start().arg("--chat").exits(3).stdout.contains("chat template"));
    assert!(start().flag("--lora", tiny::folder("llama-lora")).exits(3).stdout.contains("lora is []"));
    assert!(
        start()
            .words("-t 1 --no-kv-cache")
            .succeeds()
            .stdout
            .contains("16 of 16 (100.0%)\nKL divergence from A to B: mean 0.000000")
    );
}
