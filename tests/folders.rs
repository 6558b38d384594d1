//! The other shapes in which people keep the same model, adapter or tokenizer.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::cases::{case, hold_one};
use crate::common::*;

fn copy_of(name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    tiny::write(name, folder.path());
    folder
}

fn on_folder(folder: &TempDir, words: &str) -> Runner {
    on(folder.path(), words).env("HF_HOME", folder.path().join("home"))
}

/// Writes what `torch.save` does: a zip of each tensor's bytes, and a pickle that calls `function` for each.
fn save_pickled(path: &Path, tensors: &[(String, Vec<usize>, Vec<u8>)], function: &str) {
    let text = |text: &str| [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat();
    let number = |number: usize| [b"J", &(number as u32).to_le_bytes()[..]].concat();
    let tuple = |items: Vec<Vec<u8>>| [b"(", &items.concat()[..], b"t"].concat();
    let global = |name: &str| format!("c{name}\n").into_bytes();
    let mut zip = zip::ZipWriter::new(std::fs::File::create(path).unwrap());
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let mut pickle = b"\x80\x02}(".to_vec();
    for (index, (name, shape, data)) in tensors.iter().enumerate() {
        zip.start_file(format!("archive/data/{index}"), options).unwrap();
        zip.write_all(data).unwrap();
        let key = text(&index.to_string());
        let storage =
            tuple(vec![text("storage"), global("torch\nFloatStorage"), key, text("cpu"), number(data.len() / 4)]);
        let sizes = tuple(shape.iter().map(|&size| number(size)).collect());
        let strides = tuple(shape[1..].iter().chain(&[1]).map(|&stride| number(stride)).collect());
        let no_gradient_or_hooks = [b"\x89", &global("collections\nOrderedDict")[..], b")R"].concat();
        let arguments = tuple(vec![storage, b"Q".into(), number(0), sizes, strides, no_gradient_or_hooks]);
        pickle.extend([text(name), global(function), arguments, b"R".into()].concat());
    }
    zip.start_file("archive/data.pkl", options).unwrap();
    zip.write_all(&[&pickle[..], b"u."].concat()).unwrap();
    zip.finish().unwrap();
}

const REBUILD: &str = "torch._utils\n_rebuild_tensor_v2";

#[test]
fn pytorch_files_whole_and_in_shards() {
    let model = copy_of("v5-llama");
    let adapter = copy_of("v5-bias-lora");
    std::fs::remove_file(model.path().join("model.safetensors")).unwrap();
    std::fs::remove_file(adapter.path().join("adapter_model.safetensors")).unwrap();
    save_pickled(&adapter.path().join("adapter_model.bin"), &tiny::tensors("v5-bias-lora"), REBUILD);
    let mut index = serde_json::Map::new();
    for (number, shard) in tiny::tensors("v5-llama").chunks(8).enumerate() {
        let name = format!("pytorch_model-{number}.bin");
        save_pickled(&model.path().join(&name), shard, REBUILD);
        index.extend(shard.iter().map(|tensor| (tensor.0.clone(), name.as_str().into())));
    }
    std::fs::write(model.path().join("pytorch_model.bin.index.json"), json!({"weight_map": index}).to_string())
        .unwrap();
    hold_one(&case("tiny5/cases.jsonl", "bias"), on_folder(&model, "").flag("--lora", adapter.path()));
}

#[test]
fn a_pickle_that_calls_anything_else_is_refused() {
    let model = copy_of("v5-llama");
    std::fs::remove_file(model.path().join("model.safetensors")).unwrap();
    save_pickled(&model.path().join("pytorch_model.bin"), &tiny::tensors("v5-llama"), "builtins\nprint");
    on_folder(&model, "-p hi").fails(1, "builtins");
}

#[test]
fn a_vocabulary_with_its_merges() {
    for (name, line_end) in [("tied", "\n"), ("roberta", "\r\n")] {
        let folder = copy_of(&format!("v5-{name}"));
        let path = |name: &str| folder.path().join(name);
        let pipeline: Value = serde_json::from_slice(&std::fs::read(path("tokenizer.json")).unwrap()).unwrap();
        let line = |merge: &Value| format!("{} {}{line_end}", merge[0].as_str().unwrap(), merge[1].as_str().unwrap());
        let merges: String = pipeline["model"]["merges"].as_array().unwrap().iter().map(line).collect();
        std::fs::write(path("merges.txt"), format!("#version: 0.2{line_end}{merges}")).unwrap();
        std::fs::write(path("vocab.json"), pipeline["model"]["vocab"].to_string()).unwrap();
        std::fs::remove_file(path("tokenizer.json")).unwrap();
        hold_one(&case("tiny5/cases.jsonl", name), on_folder(&folder, ""));
        std::fs::write(path("merges.txt"), format!("#version: 0.2\r{}", merges.replace(line_end, "\r"))).unwrap();
        on_folder(&folder, "-p hi").fails(1, "no merges");
    }
}

/// The folder `name`, with the added token `id` spelled `content` and given `options`.
fn with_added_token(name: &str, id: usize, content: &str, options: Value) -> TempDir {
    let folder = copy_of(name);
    tiny::edit_json(&folder.path().join("tokenizer_config.json"), |config| {
        config["added_tokens_decoder"][id.to_string()] = options;
        config["added_tokens_decoder"][id.to_string()]["content"] = content.into();
    });
    folder
}

#[test]
fn a_token_beyond_the_embeddings_matters_only_where_it_is_used() {
    let folder = with_added_token("v5-tied", 5000, "[PAD]", json!({"special": true}));
    tiny::edit_json(&folder.path().join("tokenizer_config.json"), |config| config["pad_token"] = "[PAD]".into());
    hold_one(&case("tiny5/cases.jsonl", "tied"), on_folder(&folder, ""));
    on_folder(&folder, "-p a[PAD]").fails(1, "has no embedding");
}

#[test]
fn a_tokenizer_is_converted_only_if_it_agrees_with_the_tokenizers_library() {
    // With Llama 2's normaliser, such a token counts only after a space.
    let normalized = with_added_token("tinyllama", 421, "<|im_start|>", json!({"normalized": true}));
    tiny::edit_json(&normalized.path().join("tokenizer.json"), |pipeline| {
        let steps = pipeline["normalizer"]["normalizers"].as_array_mut().unwrap();
        steps.insert(0, json!({"type": "Prepend", "prepend": "\u{2581}"}));
    });
    let has_token = |prompt: &str| {
        let record = on_folder(&normalized, "-n 1").flag("-p", prompt).record();
        record["prompt_tokens"].as_array().unwrap().contains(&421.into())
    };
    assert!(has_token("a <|im_start|>") && !has_token("a<|im_start|>"));
    let whole_word = with_added_token("tinyllama", 421, "<|im_start|>", json!({"single_word": true}));
    on_folder(&whole_word, "-p hi").fails(1, "where transformers gives");
}

#[test]
fn unigram_uses_byte_tokens_only_where_transformers_does() {
    let ids_for_an_unknown_character = |version: &str| {
        let folder =
            tiny::edited("mt5", "config.json", json!({"transformers_version": version, "tie_word_embeddings": true}));
        tiny::edit_json(&folder.path().join("tokenizer.json"), |pipeline| {
            pipeline["model"]["byte_fallback"] = true.into();
            pipeline["model"]["vocab"][198][0] = "<0xC2>".into();
            pipeline["model"]["vocab"][199][0] = "<0xA7>".into();
        });
        on_folder(&folder, "-n 1 -p \u{a7}").record()["prompt_tokens"].to_string()
    };
    assert!(ids_for_an_unknown_character("4.51.3").ends_with("198,199,1]"));
    assert!(ids_for_an_unknown_character("5.0.0").ends_with("2,1]"));
}

#[test]
fn an_adapter_brings_the_steps_of_the_tokenizer_that_it_was_trained_with() {
    let old_model = tiny::edited("v5-llama", "config.json", json!({"transformers_version": "4.51.3"}));
    let adapter = copy_of("v5-bias-lora");
    for name in ["tokenizer.json", "tokenizer_config.json"] {
        std::fs::copy(old_model.path().join(name), adapter.path().join(name)).unwrap();
    }
    tiny::edit_json(&adapter.path().join("tokenizer_config.json"), |config| config["backend"] = "tokenizers".into());
    let tokens = |command: Runner| command.words("-n 1").flag("-p", "a").record()["prompt_tokens"].take();
    let as_version_5 = tokens(on(tiny::model("v5-llama"), ""));
    assert_ne!(tokens(on_folder(&old_model, "")), as_version_5);
    assert_eq!(tokens(on_folder(&old_model, "").flag("--lora", adapter.path())), as_version_5);
}

#[test]
fn a_qlora_adapter_applies_to_the_unquantised_model() {
    let quantization = json!({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": true}});
    let base = tiny::edited("v5-llama", "config.json", quantization);
    let adapter = tiny::edited("v5-bias-lora", "adapter_config.json", json!({"base_model_name_or_path": base.path()}));
    let file = adapter.path().join("adapter.gguf");
    runner("convert").arg(adapter.path()).flag("-o", &file).succeeds();
    hold_one(&case("tiny5/cases.jsonl", "bias"), on(tiny::model("v5-llama"), "").flag("--lora", file));
    on_folder(&base, "-p hi").fails(1, "quantization_config");
}

#[test]
fn trained_tokens_and_biases_can_be_scaled_and_chosen_per_row() {
    for (model, adapter) in [("v5-tied", "v5-tied-tokens-lora"), ("v5-llama", "v5-bias-lora")] {
        let start = || on(tiny::model(model), "-n 6 --temp 0");
        let row = |lora: Value| json!({"prompt": "The harbour", "lora": lora});
        let scaled = |scale: f64| row(json!([{"path": tiny::folder(adapter), "scale": scale}]));
        let records = start().rows(&[row(json!([])), scaled(0.0), scaled(1.0)]);
        assert_eq!(bits(&records[0]), bits(&records[1]));
        assert_eq!(
            bits(&records[2]),
            bits(&start().flag("-p", "The harbour").flag("--lora", tiny::folder(adapter)).record())
        );
        assert_ne!(bits(&records[0]), bits(&records[2]));
    }
}
