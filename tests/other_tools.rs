//! Checkpoints and adapters as other tools save them mean what they mean to those tools.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::*;

const FLAGS: &str = "-p harbour -n 6 --temp 0";

/// A copy of a tiny model or adapter, whose tensors have been changed.
fn rearranged(name: &str, file: &str, change: impl Fn(&mut String, &mut Vec<usize>, &mut Vec<f32>)) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    tiny::write(name, folder.path());
    let mut tensors = tiny::tensors(name);
    for (name, shape, data) in &mut tensors {
        let mut values = data.chunks(4).map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap())).collect();
        change(name, shape, &mut values);
        *data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    }
    let _ = std::fs::remove_file(folder.path().join("adapter_model.safetensors"));
    tiny::save(&folder.path().join(file), &tensors);
    folder
}

fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| values.iter().skip(column).step_by(columns).copied()).collect()
}

fn answer(model: &Path, adapter: Option<&Path>) -> Value {
    let home = tempfile::tempdir().unwrap();
    let command = on(model, FLAGS).env("HF_HOME", home.path());
    adapter.iter().fold(command, |command, adapter| command.flag("--lora", adapter)).record()
}

#[test]
fn a_backbone_without_its_head() {
    let bare = rearranged("v5-tied", "model.safetensors", |name, _, _| *name = name.replacen("model.", "", 1));
    assert_eq!(bits(&answer(bare.path(), None)), bits(&answer(&tiny::model("v5-tied"), None)));
}

#[test]
fn mlx_shifts_the_norms_of_qwen35_and_transposes_its_convolutions() {
    let saved = rearranged("family-qwen35", "model.safetensors", |name, shape, values| {
        if name.contains("conv1d") {
            shape.swap(1, 2);
        } else if name.ends_with("norm.weight") && !name.contains("linear_attn") {
            values.iter_mut().for_each(|value| *value += 1.0);
        }
    });
    assert_eq!(bits(&answer(saved.path(), None)), bits(&answer(&tiny::model("family-qwen35"), None)));
}

#[test]
fn an_adapter_of_mlx() {
    let saved = rearranged("llama-lora", "adapters.safetensors", |name, shape, values| {
        *name = name["base_model.model.".len()..].replace("_A.weight", "_a").replace("_B.weight", "_b");
        *values = transposed(values, shape[1]);
        shape.swap(0, 1);
    });
    let config = |kind: &str| json!({"fine_tune_type": kind, "lora_parameters": {"rank": 3, "scale": 5.0 / 3.0}});
    std::fs::write(saved.path().join("adapter_config.json"), config("lora").to_string()).unwrap();
    let model = tiny::model("llama");
    assert_eq!(bits(&answer(&model, Some(saved.path()))), bits(&answer(&model, Some(&tiny::folder("llama-lora")))));
    std::fs::write(saved.path().join("adapter_config.json"), config("dora").to_string()).unwrap();
    on(&model, FLAGS).flag("--lora", saved.path()).fails(1, "MLX's");
}

#[test]
fn unsloth_kept_each_experts_columns_together() {
    const EXPERTS: usize = 6;
    let saved = rearranged("family-qwen3-moe-lora", "adapter_model.safetensors", |name, shape, values| {
        if name.contains("experts") && name.contains("lora_B") {
            *values = values.chunks(shape[1]).flat_map(|row| transposed(row, EXPERTS)).collect();
        }
    });
    tiny::edit_json(&saved.path().join("adapter_config.json"), |config| {
        config["auto_mapping"]["unsloth_fixed"] = true.into();
    });
    let model = tiny::model("family-qwen3-moe");
    let expected = answer(&model, Some(&tiny::folder("family-qwen3-moe-lora")));
    assert_eq!(bits(&answer(&model, Some(saved.path()))), bits(&expected));
}

#[test]
fn keys_of_the_training_change_nothing() {
    let keys = json!({"init_lora_weights": "mica", "unsloth_training_method": "qlora", "unsloth_load_in_4bit": true});
    let saved = tiny::edited("llama-lora", "adapter_config.json", keys);
    let model = tiny::model("llama");
    assert_eq!(bits(&answer(&model, Some(saved.path()))), bits(&answer(&model, Some(&tiny::folder("llama-lora")))));
}

#[test]
fn yarn_takes_the_outer_original_context_first() {
    let inner = json!({"factor": 32.0, "original_max_position_embeddings": 512, "rope_type": "yarn"});
    let changes = json!({"rope_scaling": inner, "original_max_position_embeddings": 64});
    let saved = tiny::edited("yarn", "config.json", changes);
    assert_eq!(bits(&answer(saved.path(), None)), bits(&answer(&tiny::model("yarn"), None)));
}

#[test]
fn an_adapters_tokenizer_survives_converting_and_keeps_the_end_tokens_of_the_base() {
    let base = tiny::edited("llama", "generation_config.json", json!({"eos_token_id": [7, 381]}));
    let adapter = tiny::edited("llama-lora", "adapter_config.json", json!({"base_model_name_or_path": base.path()}));
    for name in ["tokenizer.json", "tokenizer_config.json"] {
        let text = std::fs::read_to_string(base.path().join(name)).unwrap();
        std::fs::write(adapter.path().join(name), text.replace("<|im_start|>", "<new>")).unwrap();
    }
    let file = base.path().join("adapter.gguf");
    let home = base.path().join("home");
    runner("convert").arg(adapter.path()).flag("-o", &file).env("HF_HOME", &home).succeeds();
    for lora in [adapter.path(), &file] {
        let record = on(base.path(), "-p <new> -n 1").flag("--lora", lora).env("HF_HOME", &home).record();
        assert_eq!((length(&record["prompt_tokens"]), &record["settings"]["eos_token"]), (1, &json!([7, 381])));
    }
}

#[test]
fn an_adapter_is_not_applied_again_to_the_file_that_it_was_merged_into() {
    let folder = tempfile::tempdir().unwrap();
    let merged = folder.path().join("merged.gguf");
    let adapter = tiny::folder("llama-lora");
    runner("convert").arg(tiny::model("llama")).flag("--lora", &adapter).flag("-o", &merged).succeeds();
    for same in [adapter.clone(), converted(&adapter, "f32", Some(&tiny::model("llama")))] {
        on(&merged, FLAGS).flag("--lora", same).fails(1, "merged");
    }
    on(&merged, FLAGS).flag("--lora", tiny::folder("llama-dora")).succeeds();
}

#[test]
fn llama_cpp_is_made_to_refuse_what_it_would_misread() {
    let folder = tempfile::tempdir().unwrap();
    let convert = |name: &str| {
        let file = folder.path().join(format!("{name}.gguf"));
        let said = runner("convert").arg(tiny::folder(name)).flag("-o", &file).succeeds().stderr;
        let metadata = gguf::Gguf::open(&file).unwrap().metadata;
        (metadata.require::<&str>("general.architecture").unwrap().to_owned(), said)
    };
    let (architecture, said) = convert("mistral");
    assert!(architecture == "runner-llama" && said.contains("llama.cpp") && said.contains("sliding window"), "{said}");
    let (architecture, said) = convert("llama");
    assert!(architecture == "llama" && !said.contains("llama.cpp"), "{said}");
}

#[test]
fn added_tokens_go_through_the_normaliser_of_t5() {
    const ADDED: u32 = 204;
    let saved = rearranged("t5", "model.safetensors", |_, shape, values| {
        if shape[0] == ADDED as usize {
            shape[0] += 1;
            values.extend(vec![0.0; shape[1]]);
        }
    });
    tiny::edit_json(&saved.path().join("config.json"), |config| config["vocab_size"] = json!(ADDED + 1));
    tiny::edit_json(&saved.path().join("tokenizer.json"), |tokenizer| {
        let token = json!({"id": ADDED, "content": "No ", "normalized": true, "special": false,
            "single_word": false, "lstrip": false, "rstrip": false});
        tokenizer["added_tokens"].as_array_mut().unwrap().push(token);
    });
    // The normaliser strips the space from the token too.
    let record = on(saved.path(), "-p No -n 1").env("HF_HOME", saved.path().join("home")).record();
    assert_eq!(record["prompt_tokens"][0], ADDED);
}
