//! Hashes of tokens and log-probabilities. Users' suites hold these bits, so no rewrite or speed-up may change them.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::common::*;

/// Each way of decoding, as a row's settings.
fn ways() -> [(&'static str, Value); 3] {
    [
        ("greedy", json!({"temp": 0})),
        ("sampled", json!({"temp": 1.2, "seed": 5, "repeat_penalty": 1.1})),
        ("beams", json!({"num_beams": 3, "num_return_sequences": 2})),
    ]
}

/// A line for each way of decoding: its name and its hash.
fn hashes(name: &str, command: Runner) -> Vec<String> {
    let row = |(_, mut settings): (&str, Value)| {
        settings["prompt"] = "The lighthouse keeper counted 12 ships, and then the fog came in.".into();
        settings
    };
    let records = command.words("-n 12 --ignore-eos").rows(&ways().map(row));
    let line = |((way, _), record): ((&str, Value), &Value)| {
        format!("{name} {way} {:016x}", xxh3_64(json!(bits(record)).to_string().as_bytes()))
    };
    ways().into_iter().zip(&records).map(line).collect()
}

pub fn hold(file: &str, lines: &[String]) {
    let recorded = std::fs::read_to_string(reference(file)).unwrap();
    let changed: Vec<_> = lines.iter().filter(|line| !recorded.contains(*line)).map(String::as_str).collect();
    assert!(changed.is_empty(), "{file} lacks these lines:\n{}", changed.join("\n"));
    assert_eq!(lines.len(), recorded.lines().count());
}

#[test]
fn tiny_models_keep_their_bits() {
    let cases: [(&str, &[&str]); 8] = [
        ("llama", &["llama-lora", "llama-dora"]),
        ("mistral", &[]),
        ("qwen2", &["qwen2-embed"]),
        ("qwen3", &[]),
        ("biased", &["biased-dora"]),
        ("t5", &["t5-lora", "t5-dora"]),
        ("umt5", &[]),
        ("v5-t5", &["v5-t5-saved-lora"]),
    ];
    let mut lines = Vec::new();
    for (name, adapters) in cases {
        for kind in ["f32", "q8_0", "q4_k_m"] {
            let model = converted(tiny::folder(name), kind, None);
            lines.extend(hashes(&format!("{name} {kind}"), on(&model, "")));
            for adapter in adapters {
                let command = on(&model, "").flag("--lora", tiny::folder(adapter));
                lines.extend(hashes(&format!("{adapter} {kind}"), command));
            }
        }
    }
    hold("golden/tiny.txt", &lines);
}

#[test]
fn tiny_models_of_every_family_keep_their_bits() {
    let mut lines = Vec::new();
    for name in crate::families::models() {
        for (kind, flags) in [("f32", ""), ("q8_0", "--precise -ctk q8_0 -ctv bf16"), ("q4_k_m", "")] {
            let command = on(converted(tiny::folder(&name), kind, None), flags);
            let adapter = tiny::folder(&format!("{name}-lora"));
            lines.extend(hashes(&format!("{name} {kind}"), command.flag("--lora", adapter)));
        }
    }
    hold("golden/families.txt", &lines);
}

#[test]
fn real_models_keep_their_bits() {
    let mut lines = Vec::new();
    for (repository, adapter) in [(SMOL, "adapters/llama-all"), (FLAN, "adapters/t5-all")] {
        for kind in ["f32", "q8_0", "q4_k_m"] {
            let model = real(repository, kind);
            lines.extend(hashes(&format!("{repository} {kind}"), on(&model, "")));
            lines.extend(hashes(&format!("{adapter} {kind}"), on(&model, "").flag("--lora", reference(adapter))));
        }
    }
    hold("golden/real.txt", &lines);
}
