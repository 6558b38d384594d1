//! `runner convert`, and folders given straight to `-m` and `--lora`.

use std::path::Path;

use gguf::{Gguf, TensorType};
use serde_json::{Map, json};

use crate::common::*;

fn convert(source: &Path) -> Runner {
    runner("convert").arg(source).flag("-o", source.join("out.gguf"))
}

#[test]
fn every_type_stays_near_f32() {
    let first = |model: &Path| {
        on(model, "-n 1 --regex a").flag("-p", &article()[..80]).record()["logprobs"][0].as_f64().unwrap()
    };
    let exact = first(&tiny::model("llama"));
    let types = [
        ("f16", TensorType::F16, 0.02),
        ("bf16", TensorType::BF16, 0.1),
        ("q8_0", TensorType::Q8_0, 0.2),
        ("q6_k", TensorType::Q6_K, 0.5),
    ];
    for (kind, stored, tolerance) in types.into_iter().chain([
        ("q5_k_m", TensorType::Q5_K, 1.0),
        ("q4_k_m", TensorType::Q4_K, 1.5),
        ("q4_0", TensorType::Q4_0, 1.5),
    ]) {
        let model = converted(tiny::folder("llama"), kind, None);
        assert_eq!(Gguf::open(&model).unwrap().tensor("blk.0.ffn_up.weight").unwrap().kind, stored);
        assert!((first(&model) - exact).abs() < tolerance, "{kind}");
        let again = converted(tiny::model("llama"), kind, None);
        assert!(std::fs::read(again).unwrap() == std::fs::read(model).unwrap(), "{kind} from a GGUF");
    }
}

#[test]
fn a_sharded_folder_runs_directly_and_again_after_a_change() {
    let folder = tiny::edited("qwen2", "config.json", json!({}));
    let home = tempfile::tempdir().unwrap();
    let tensors = tiny::tensors("qwen2");
    let path = folder.path();
    let mut index = Map::new();
    std::fs::remove_file(path.join("model.safetensors")).unwrap();
    for (number, shard) in tensors.chunks(10).enumerate() {
        tiny::save(&path.join(format!("model-{number}.safetensors")), shard);
        index.extend(shard.iter().map(|(name, ..)| (name.clone(), format!("model-{number}.safetensors").into())));
    }
    let write_index = |index: &Map<_, _>| {
        std::fs::write(path.join("model.safetensors.index.json"), json!({"weight_map": index}).to_string()).unwrap()
    };
    write_index(&index);
    let start = |model: &Path| on(model, "-p hi -n 5 -s 1").env("HF_HOME", home.path());
    assert_eq!(bits(&start(path).record()), bits(&start(&tiny::model("qwen2")).record()));
    index.insert("x".into(), "../outside.safetensors".into());
    write_index(&index);
    start(path).fails(1, "outside the model's folder");
}

#[test]
fn what_would_change_the_result_is_refused_by_name() {
    let models = [
        (json!({"model_type": "bloom"}), "runner converts bart, bert"),
        (json!({"hidden_act": "gelu"}), "hidden_act"),
        (json!({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}), "rope_scaling"),
        (json!({"num_attention_heads": 0}), "num_attention_heads"),
        (json!({"num_hidden_layers": 3}), "blk.2"),
        (json!({"vocab_size": 1u64 << 40}), "vocab_size"),
    ];
    for (changes, cause) in models {
        let folder = tiny::edited("linear", "config.json", changes);
        convert(folder.path()).fails(1, cause);
        assert!(!folder.path().join("out.gguf").exists());
    }
    let adapters = [
        (json!({"lora_bias": true}), "calls for [\"a\", \"b\", \"lora_bias\"]"),
        (json!({"trainable_token_indices": [1]}), "trainable_token_indices"),
        (json!({"init_lora_weights": "pissa"}), "init_lora_weights"),
        (json!({"layer_replication": [[0, 1]]}), "layer_replication"),
        (json!({"some_future_option": 3}), "some_future_option"),
        (json!({"peft_type": "IA3"}), "peft_type"),
        (json!({"use_dora": true}), "magnitude"),
        (json!({"r": 4}), "rank"),
    ];
    for (changes, cause) in adapters {
        on(tiny::model("llama"), "-p hi")
            .flag("--lora", tiny::edited("llama-lora", "adapter_config.json", changes).path())
            .fails(1, cause);
    }
}

#[test]
fn damaged_folders_are_named() {
    let folder = tiny::edited("linear", "config.json", json!({}));
    let weights = folder.path().join("model.safetensors");
    let good = std::fs::read(&weights).unwrap();
    let with_nan = [&good[..good.len() - 4], &f32::NAN.to_le_bytes()].concat();
    for (bytes, cause) in [
        (&good[..good.len() / 2], "cut off"),
        (&[0xFF; 64], "not a safetensors file"),
        (b"version https://git-lfs.github.com", "Git LFS"),
        (&with_nan, "NaN"),
    ] {
        std::fs::write(&weights, bytes).unwrap();
        convert(folder.path()).fails(1, cause);
    }
    for text in ["{", "[]", &"[".repeat(100_000)] {
        std::fs::write(folder.path().join("config.json"), text).unwrap();
        convert(folder.path()).fails(1, "config.json");
    }
}

#[test]
fn adapters_that_llama_cpp_would_misapply_have_a_type_that_it_refuses() {
    for (adapter, model, kind) in [
        ("llama-lora", "llama", "lora"),
        ("llama-dora", "llama", "lora-extended"),
        ("added", "mistral", "lora-extended"),
        ("qwen2-embed", "qwen2", "lora-extended"),
        ("family-mixtral-lora", "family-mixtral", "lora"),
        ("family-gemma4-lora", "family-gemma4", "lora-extended"),
        ("family-gemma4-moe-lora", "family-gemma4-moe", "lora-extended"),
    ] {
        let file = Gguf::open(&converted(tiny::folder(adapter), "f32", Some(&tiny::model(model)))).unwrap();
        assert_eq!(file.metadata.require::<&str>("adapter.type").unwrap(), kind);
    }
}

#[test]
fn an_adapter_that_replaces_tensors_cannot_be_scaled() {
    let row = json!({"prompt": "hi", "lora": {"path": tiny::folder("added"), "scale": 0.5}}).to_string();
    on(tiny::model("mistral"), "--batch -").stdin(row).fails(3, "cannot be scaled");
}

#[test]
fn the_input_is_never_written_over() {
    let folder = tiny::edited("linear", "config.json", json!({}));
    convert(folder.path()).flag("-o", folder.path().join("model.safetensors")).fails(1, "end its name in .gguf");
    convert(folder.path()).succeeds();
    runner("convert")
        .arg(folder.path().join("out.gguf"))
        .flag("-o", folder.path().join("./out.gguf"))
        .fails(1, "one of the inputs");
}
