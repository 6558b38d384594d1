//! The lowering to stock ggml operations: on ggml's CPU back end, unless scripts/check-gpu.sh names a GPU.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::common::cases::{TOLERANCE, hold_within, logprob_distance};
use crate::common::*;

static DEVICE: LazyLock<String> = LazyLock::new(|| std::env::var("RUNNER_TEST_DEVICE").unwrap_or("CPU".into()));

/// GPUs round the operands of large products to ten bits, as an F16 cache does everywhere.
const ROUNDED_TOLERANCE: f64 = 0.05;

fn tolerance() -> f64 {
    if *DEVICE == "CPU" { TOLERANCE } else { ROUNDED_TOLERANCE }
}

fn on_device(flags: &str) -> String {
    format!("--device {} {flags}", *DEVICE)
}

fn assert_close(device: &[Value], cpu: &[Value], tolerance: f64) {
    assert_eq!(device.len(), cpu.len());
    for (device, cpu) in device.iter().zip(cpu) {
        assert_eq!(device["tokens"], cpu["tokens"]);
        assert!(logprob_distance(device, cpu) <= tolerance, "{} and {}", device["logprobs"], cpu["logprobs"]);
    }
}

#[test]
fn tiny_models() {
    hold_within(tolerance(), "tiny/cases.jsonl", "", 24, &on_device("-ub 100"));
    hold_within(tolerance(), "tiny5/cases.jsonl", "", 16, &on_device(""));
}

#[test]
fn tiny_models_of_other_families_run_there_or_say_that_they_do_not() {
    hold_within(tolerance(), "families/cases.jsonl", "", 69, &on_device("-ub 100"));
    let device_of =
        |name| on(tiny::model(name), "-p a -n 1").words(&on_device("")).record()["settings"]["device"].take();
    for name in ["family-gemma3", "family-gemma4", "family-granite", "family-ministral3", "family-olmo2", "family-phi3"]
    {
        assert_eq!(device_of(name), *DEVICE, "{name}");
    }
    let reasons = [
        ("family-qwen35", "recurrent layers"),
        ("family-mixtral", "experts"),
        ("family-bart", "LayerNorm"),
        ("family-phi3-long", "LongRoPE"),
    ];
    for (name, reason) in reasons {
        assert_eq!(device_of(name), "none");
        let note = format!("stay on the CPU, because runner has no GPU code for {reason}");
        on(tiny::model(name), "-p a -n 1").words(&on_device("")).notes(&note);
    }
}

#[test]
fn tiny_models_split_with_the_cpu() {
    hold_within(tolerance(), "tiny/cases.jsonl", "", 24, &on_device("-ngl 2"));
}

#[test]
fn tiny_models_with_other_adapters_in_each_row() {
    for (name, spec) in [("llama", "lookahead"), ("t5", "auto")] {
        let [lora, dora] = ["lora", "dora"].map(|kind| tiny::folder(&format!("{name}-{kind}")));
        let rows = [vec![], vec![&lora], vec![&dora], vec![&lora, &dora]];
        let rows = rows.map(|lora| json!({"prompt": "The harbour", "lora": lora, "spec": spec}));
        let run = |flags: &str| on(tiny::model(name), "-n 8 --temp 0").words(flags).rows(&rows);
        assert_close(&run(&on_device("")), &run(""), tolerance());
    }
}

#[test]
fn tiny_models_with_more_adapters_than_are_kept() {
    let adapters = [tiny::folder("llama-lora"), tiny::folder("llama-dora")];
    let row = |index: usize| json!({"prompt": "The harbour", "lora": [{"path": adapters[index % 2], "scale": 1.0 - index as f64 / 200.0}]});
    let rows: Vec<_> = (0..150).map(row).collect();
    // So many scales are bound to cross a tie, so a bias picks the token. Its log-probability is the model's own.
    let run = |flags: &str| on(tiny::model("llama"), "-n 2 --temp 0 -np 2 -l 123+1000").words(flags).rows(&rows);
    assert_close(&run(&on_device("")), &run(""), tolerance());
}

#[test]
fn tiny_models_keep_an_overflow_from_other_rows() {
    for (name, flags) in [("llama", "-np 1"), ("llama", "-np 3"), ("t5", "-np 1"), ("t5", "-np 3")] {
        let adapter = tiny::folder(&format!("{name}-lora"));
        let row = |(prompt, scale): (&str, f64)| json!({"prompt": prompt, "lora": [{"path": adapter, "scale": scale}]});
        let rows = [("The", 1.0), ("The harbour at the end of the road", 1e38), ("A", 1.0), ("An", 0.5)].map(row);
        let file = made_once(&format!("overflow-{name}.jsonl"), |path| std::fs::write(path, to_lines(&rows)).unwrap());
        let run = |device: &str| {
            let command = on(tiny::model(name), "-n 4 --temp 0 --logprobs --batch").arg(&file);
            let mut records = json_lines(&command.words(flags).words(device).exits(3).stdout);
            assert!(records.remove(1)["error"].as_str().unwrap().contains("not finite"));
            records
        };
        assert_close(&run(&on_device("")), &run(""), tolerance());
    }
}

#[test]
fn tiny_t5_takes_inputs_beyond_f16_s_range_through_f16_matrices() {
    let model = rewrite::rewritten(&tiny::model("t5"), |_, tensors| {
        for (info, data) in tensors {
            let values = data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
            if info.name.contains("ffn_up") {
                *data = values.flat_map(|value| (value * 1e5).to_le_bytes()).collect();
            } else if info.name.contains("ffn_down") {
                let values: Vec<_> = values.collect();
                info.kind = gguf::TensorType::F16;
                data.truncate(2 * values.len());
                ggml::Codec::of(info.kind).unwrap().encode(&values, data);
            }
        }
    });
    let run = |flags: &str| on(model.path(), "-p harbour -n 4 --temp 0 -ctk f32 -ctv f32").words(flags).record();
    assert_close(&[run(&on_device(""))], &[run("")], ROUNDED_TOLERANCE);
}

#[test]
fn tiny_models_record_where_they_ran() {
    let place = |flags: &str| {
        let settings = on(tiny::model("llama"), "-p a -n 1").words(flags).record()["settings"].take();
        json!([settings["device"], settings["n_gpu_layers"]])
    };
    assert_eq!(place(&on_device("-ngl 2")), json!([*DEVICE, 2]));
    assert_eq!(place(&on_device("-ngl 0")), json!(["none", 0]));
    on(tiny::model("llama"), "-p a --device GPU9").fails(2, "there is no device");
}

#[test]
#[ignore = "scripts/check-slow.sh runs it"]
fn real_models() {
    hold_within(tolerance(), "cases.jsonl", "core", 22, &on_device(""));
}

#[test]
#[ignore = "scripts/check-slow.sh runs it"]
fn real_models_with_dola_beams_and_peft_features() {
    for (prefix, count) in [("peft", 6), ("dola", 6), ("beam", 10)] {
        hold_within(tolerance(), "cases.jsonl", prefix, count, &on_device(""));
    }
}

/// An F16 cache takes flash attention, and an F16 file the back end's own gated GELU.
#[test]
fn real_models_with_the_shortcuts_of_smaller_files() {
    hold_within(ROUNDED_TOLERANCE, "cases.jsonl", "core-llama-lo", 3, &on_device("-ctk f16 -ctv f16"));
    let article = article();
    let prompts = ["translate English to German: The house is wonderful.", &format!("summarize: {}", &article[..1400])];
    let rows = prompts.map(|prompt| json!({"prompt": prompt}));
    for together in ["-np 1", "-np 2"] {
        let run = |flags: &str| on(real(FLAN, "f16"), "-n 12 --temp 0").words(together).words(flags).rows(&rows);
        assert_close(&run(&on_device("")), &run(""), ROUNDED_TOLERANCE);
    }
}
