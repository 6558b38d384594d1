//! The tokens and log-probabilities that transformers and PEFT gave.

use std::path::PathBuf;

use serde_json::Value;

use crate::common::*;

const TOLERANCE: f64 = 0.002;
/// GPUs round the operands of large products to F16.
const GPU_TOLERANCE: f64 = 0.05;

fn model_for(name: &Value) -> PathBuf {
    let name = name.as_str().unwrap();
    if name.contains('/') { real(name, "f32") } else { tiny::model(name) }
}

fn hold(file: &str, prefix: &str, count: usize, extra: &str) {
    hold_within(TOLERANCE, file, prefix, count, extra);
}

fn hold_within(tolerance: f64, file: &str, prefix: &str, count: usize, extra: &str) {
    let cases: Vec<_> = read_lines(reference(file))
        .into_iter()
        .filter(|case| case["name"].as_str().unwrap().starts_with(prefix))
        .collect();
    assert_eq!(cases.len(), count);
    for case in cases {
        let (name, model) = (&case["name"], model_for(&case["model"]));
        let arguments = case["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        let mut command = arguments.fold(on(&model, extra), Runner::arg).flag("-p", case["prompt"].as_str().unwrap());
        if let Some(adapter) = case["adapter"].as_str() {
            let folder = if adapter.contains('/') { reference(adapter) } else { tiny::folder(adapter) };
            command = command.flag("--lora", converted(folder, "f32", Some(&model)));
        }
        let got = command.record();
        let alternatives: Value =
            got["alternatives"].as_array().unwrap().iter().map(|other| other["tokens"].clone()).collect();
        assert_eq!(
            [&got["tokens"], &alternatives, &got["prompt_tokens"]].map(Value::to_string),
            [&case["tokens"], &case["alternatives"], &case["prompt_tokens"]].map(Value::to_string),
            "{name}"
        );
        for (got, expected) in got["logprobs"].as_array().unwrap().iter().zip(case["logprobs"].as_array().unwrap()) {
            assert!(
                (got.as_f64().unwrap() - expected.as_f64().unwrap()).abs() <= tolerance,
                "{name}: {got} and {expected}"
            );
        }
    }
}

#[test]
fn real_models_with_and_without_adapters() {
    hold("cases.jsonl", "core", 22, "");
    hold("cases.jsonl", "peft", 6, "");
}

#[test]
fn dola_and_beams_on_real_models() {
    hold("cases.jsonl", "dola", 6, "");
    hold("cases.jsonl", "beam", 10, "");
}

#[test]
fn real_models_without_the_cache() {
    hold("cases.jsonl", "dola-list", 2, "--no-kv-cache");
    hold("cases.jsonl", "beam-flan", 2, "--no-kv-cache");
}

#[test]
fn every_architecture_and_kind_of_adapter_on_tiny_models() {
    hold("tiny/cases.jsonl", "", 24, "");
    hold("tiny/cases.jsonl", "", 24, "--no-kv-cache");
}

/// On ggml's CPU back end, unless scripts/check-gpu.sh names a GPU.
#[test]
fn the_device_lowering() {
    let device = std::env::var("RUNNER_TEST_DEVICE").unwrap_or("CPU".into());
    let tolerance = if device == "CPU" { TOLERANCE } else { GPU_TOLERANCE };
    hold_within(tolerance, "tiny/cases.jsonl", "", 24, &format!("--device {device} -ub 100"));
    hold_within(tolerance, "tiny/cases.jsonl", "", 24, &format!("--device {device} -ngl 2"));
    // An F16 cache takes flash attention, which rounds more.
    hold_within(GPU_TOLERANCE, "cases.jsonl", "core-llama-lo", 3, &format!("--device {device} -ctk f16 -ctv f16"));
    hold_within(tolerance, "cases.jsonl", "", 44, &format!("--device {device}"));

    let start = || on(tiny::model("llama"), "-n 8 --temp 0 --device").arg(&device);
    let adapters = [vec![], vec![tiny::folder("llama-lora")], vec![tiny::folder("llama-dora")]];
    let rows = adapters.map(|lora| serde_json::json!({"prompt": "The harbour", "lora": lora, "spec": "lookahead"}));
    for (together, row) in start().rows(&rows).iter().zip(rows) {
        assert_eq!(together["tokens"], on(tiny::model("llama"), "-n 8 --temp 0").rows(&[row])[0]["tokens"]);
    }
}

#[test]
fn tokenizers() {
    for case in read_lines(reference("tiny/texts.jsonl")) {
        let ran = runner("tokenize --ids --no-escape")
            .flag("-m", model_for(&case["model"]))
            .flag("-p", case["text"].as_str().unwrap())
            .succeeds();
        assert_eq!(json_lines(&ran.stdout)[0], case["ids"], "{case}");
    }
}

#[test]
fn t5_spaces_follow_transformers_5() {
    let ran = runner("tokenize --ids")
        .flag("-m", real(FLAN, "f32"))
        .flag("-p", "The <extra_id_0> walks in <extra_id_1> park ")
        .succeeds();
    assert_eq!(ran.stdout, "[37, 32099, 10681, 16, 32098, 2447, 1]\n");
}

#[test]
fn a_template_renders_as_in_python() {
    let record = &on(tiny::model("llama"), "-n 1").rows(&read_lines(reference("tiny/template.jsonl")))[0];
    assert_eq!(record["prompt_tokens"], record["meta"]["expected"]);
}
