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

#[test]
fn another_checkpoint_is_not_blamed_on_the_scale() {
    // As training goes on, the adapter mostly grows, and also turns a little.
    let later = tiny::edited("llama-lora", "adapter_config.json", serde_json::json!({"lora_alpha": 7}));
    let mut tensors = tiny::tensors("llama-lora");
    tensors[1].2.rotate_left(4);
    tiny::save(&later.path().join("adapter_model.safetensors"), &tensors);
    for length in [1, 2, 16] {
        let start = runner(&format!("diff -p hello --temp 0 -n {length}")).flag("-m", tiny::model("llama"));
        let ran = start.flag("--lora", tiny::folder("llama-lora")).arg("--vs").flag("--lora", later.path()).exits(3);
        assert!(ran.stdout.starts_with("cause: the weights"), "{}", ran.stdout);
    }
}

#[test]
fn a_setting_is_the_cause_only_if_applying_it_gives_the_other_output() {
    let start = || runner("diff -p hello -n 16 --temp 0").flag("-m", tiny::model("llama")).arg("--vs");
    let report = start().words("--repeat-penalty 1.001").flag("--lora", tiny::folder("llama-lora")).exits(3).stdout;
    assert!(report.starts_with("cause: the weights") && report.contains("do not explain it"), "{report}");
    let report = start().words("-l 70+50").exits(3).stdout;
    assert!(report.starts_with("cause: the settings: logit_bias") && !report.contains("and: "), "{report}");
}

#[test]
fn a_record_with_its_likeliest_tokens_can_be_compared() {
    let flags = "-p hi -n 3 --temp 0";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, on(tiny::model("llama"), flags).words("--top-logprobs 3").record().to_string()).unwrap();
    runner("diff").words(flags).flag("-m", tiny::model("llama")).flag("--record", file.path()).succeeds();
}
