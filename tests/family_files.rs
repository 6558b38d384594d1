//! The other shapes in which the families' checkpoints, adapters and GGUF files come, and those that are refused.

use std::path::Path;

use gguf::TensorInfo;
use serde_json::json;

use crate::common::cases::{case, hold_one};
use crate::common::rewrite::{fuse_gate_and_up_of_experts, rewritten};
use crate::common::*;

const CASES: &str = "families/cases.jsonl";

/// Holds `model` to the case `NAME-plain`, and with its adapter to `NAME-lora`.
#[track_caller]
fn hold_both(name: &str, model: &Path) {
    hold_one(&case(CASES, &format!("{name}-plain")), on(model, ""));
    let adapter = tiny::folder(&format!("family-{name}-lora"));
    hold_one(&case(CASES, &format!("{name}-lora")), on(model, "").flag("--lora", adapter));
}

fn converted_folder(folder: &Path) -> std::path::PathBuf {
    converted(folder, "f32", None)
}

#[test]
fn a_tower_is_left_out_with_a_note_and_an_image_is_refused() {
    let model = tiny::model("family-gemma3");
    on(&model, "-p hi -n 1").notes("text only; the checkpoint's vision tower is left out");
    let adapter = tiny::folder("family-gemma3-lora");
    on(&model, "-p hi -n 1").flag("--lora", adapter).notes("the adapter's tensors for the vision tower are left out");
    on(&model, "-p hi --image a.png").fails(2, "no images");
    let part = json!({"type": "image_url", "image_url": {"url": "a.png"}});
    let row = json!({"messages": [{"role": "user", "content": [part]}], "chat_template": "chatml"});
    let ran = on(&model, "--batch -").stdin(to_lines([&row])).exits(3);
    assert!(ran.stdout.contains("a part of type image"), "{}", ran.stdout);
}

#[test]
fn what_would_change_the_result_is_refused_by_name() {
    let refusals = [
        ("granite4", json!({"layer_types": ["attention", "mamba", "attention"]}), "Mamba layers"),
        ("granite4", json!({"position_embedding_type": "nope"}), "position_embedding_type"),
        ("granite", json!({"model_type": "mamba2"}), "Mamba layers"),
        (
            "mixtral",
            json!({"model_type": "gpt_oss", "quantization_config": {"bits": 4}}),
            "\"gpt_oss\" is not supported",
        ),
        ("mixtral", json!({"num_local_experts": 5}), "not for all 5"),
        ("mixtral", json!({"num_experts_per_tok": 5}), "expert_used_count"),
        ("gemma4", json!({"use_bidirectional_attention": "all"}), "use_bidirectional_attention"),
        ("gemma4", json!({"per_layer_config": {"1": {"sliding_window": 3}}}), "per_layer_config"),
        ("gemma4", json!({"num_kv_shared_layers": 3}), "no keys and values to read"),
        ("mixtral", json!({"rope_scaling": {"rope_type": "linear", "factor": 2}}), "differs from rope_parameters"),
        ("gpt2", json!({"scale_attn_by_inverse_layer_idx": true}), "scale_attn_by_inverse_layer_idx"),
        ("bart", json!({"activation_function": "mish"}), "activation_function"),
        ("marian", json!({"share_encoder_decoder_embeddings": false}), "share_encoder_decoder_embeddings"),
        ("qwen35", json!({"linear_num_key_heads": 3}), "3 key heads"),
        ("lfm2", json!({"layer_types": ["conv", "sliding_attention", "conv"]}), "layer_types"),
    ];
    for (name, changes, cause) in refusals {
        let folder = tiny::edited(&format!("family-{name}"), "config.json", changes);
        runner("convert").arg(folder.path()).flag("-o", folder.path().join("out.gguf")).fails(1, cause);
    }
}

#[test]
fn configurations_as_the_first_checkpoints_have_them() {
    let gemma3 = tiny::edited("family-gemma3", "config.json", json!({}));
    tiny::edit_json(&gemma3.path().join("config.json"), |config| {
        let text = config["text_config"].as_object_mut().unwrap();
        text.retain(|key, _| !["rope_parameters", "layer_types", "model_type", "eos_token_id"].contains(&key.as_str()));
        text.insert("rope_scaling".into(), json!({"rope_type": "linear", "factor": 8.0}));
        text.insert("rope_local_base_freq".into(), json!(500.0));
        text.insert("sliding_window_pattern".into(), json!(2));
    });
    hold_both("gemma3", &converted_folder(gemma3.path()));

    let changes = json!({"per_layer_config": null, "global_head_dim": 32, "num_global_key_value_heads": 1});
    let gemma4 = tiny::edited("family-gemma4-moe", "config.json", changes);
    hold_both("gemma4-moe", &converted_folder(gemma4.path()));

    let lfm2 = tiny::edited("family-lfm2", "config.json", json!({"layer_types": null, "full_attn_idxs": [1]}));
    hold_both("lfm2", &converted_folder(lfm2.path()));
}

/// The family's checkpoint with other names for its tensors, and these `changes` to its config.json.
fn with_renamed_tensors(name: &str, changes: serde_json::Value, rename: impl Fn(&str) -> String) -> tempfile::TempDir {
    let folder = tiny::edited(name, "config.json", changes);
    let mut tensors = tiny::tensors(name);
    for (name, ..) in &mut tensors {
        *name = rename(name);
    }
    tiny::save(&folder.path().join("model.safetensors"), &tensors);
    folder
}

#[test]
fn tensors_under_the_names_that_other_versions_save() {
    let nested = with_renamed_tensors("family-gemma3", json!({}), |name| {
        let inner = name.strip_prefix("language_model.model.").map(|name| format!("language_model.{name}"));
        format!("model.language_model.{}", inner.as_deref().unwrap_or(name))
    });
    hold_both("gemma3", &converted_folder(nested.path()));

    let only_head = with_renamed_tensors("family-gemma4", json!({}), |name| {
        name.replace("model.embed_tokens.weight", "lm_head.weight")
    });
    hold_both("gemma4", &converted_folder(only_head.path()));
}

#[test]
fn stock_files_with_fused_experts_or_a_block_that_guesses_tokens() {
    let fused = rewritten(&tiny::model("family-gemma4-moe"), |_, tensors| fuse_gate_and_up_of_experts(tensors));
    hold_both("gemma4-moe", fused.path());

    let with_guesses = rewritten(&tiny::model("family-qwen35"), |metadata, tensors| {
        metadata.set("qwen35.block_count", 4u32);
        metadata.set("qwen35.nextn_predict_layers", 1u32);
        let (info, data) = tensors[0].clone();
        tensors.push((TensorInfo { name: "blk.3.nextn.eh_proj.weight".into(), ..info }, data));
    });
    hold_both("qwen35", with_guesses.path());
}

/// The factors of one stack of experts, as PEFT saves them: A is `(experts * rank) x inputs`, and B is
/// `outputs x (rank * experts)`.
struct Factors {
    a: Vec<f32>,
    b: Vec<f32>,
    inputs: usize,
    outputs: usize,
    rank: usize,
}

const EXPERTS: usize = 4;

impl Factors {
    fn take(tensors: &mut tiny::Tensors, module: &str) -> Self {
        let mut take = |factor: &str| {
            let name = format!("{module}.{factor}.weight");
            let (_, shape, data) = tensors.remove(tensors.iter().position(|tensor| tensor.0 == name).unwrap());
            (shape, data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
        };
        let (a_shape, a) = take("lora_A");
        let (b_shape, b) = take("lora_B");
        Self { a, b, inputs: a_shape[1], outputs: b_shape[0], rank: a_shape[0] / EXPERTS }
    }

    fn a(&self, expert: usize, rank: usize, input: usize) -> f32 {
        self.a[(expert * self.rank + rank) * self.inputs + input]
    }

    fn b(&self, expert: usize, output: usize, rank: usize) -> f32 {
        self.b[(output * self.rank + rank) * EXPERTS + expert]
    }
}

fn matrix(
    name: String,
    [rows, columns]: [usize; 2],
    at: impl Fn(usize, usize) -> f32,
) -> (String, Vec<usize>, Vec<u8>) {
    let data = (0..rows * columns).flat_map(|index| at(index / columns, index % columns).to_le_bytes()).collect();
    (name, vec![rows, columns], data)
}

/// Holds Mixtral's adapter to its case, after `rewrite` has replaced the factors of each stack of experts.
fn hold_rewritten_experts(changes: serde_json::Value, rewrite: impl Fn(&str, &Factors) -> tiny::Tensors) {
    let folder = tiny::edited("family-mixtral-lora", "adapter_config.json", changes);
    let mut tensors = tiny::tensors("family-mixtral-lora");
    for block in 0..3 {
        for wrapper in ["experts.base_layer", "experts"] {
            let module = format!("base_model.model.model.layers.{block}.mlp.{wrapper}");
            let factors = Factors::take(&mut tensors, &module);
            tensors.extend(rewrite(&module, &factors));
        }
    }
    tiny::save(&folder.path().join("adapter_model.safetensors"), &tensors);
    hold_one(&case(CASES, "mixtral-lora"), on(tiny::model("family-mixtral"), "").flag("--lora", folder.path()));
}

#[test]
fn factors_on_experts_as_peft_saved_them_before_0_19_1() {
    hold_rewritten_experts(json!({"peft_version": "0.18.1"}), |module, factors| {
        let Factors { inputs, outputs, rank, .. } = *factors;
        let a = |row, output| factors.b(row / rank, output, row % rank);
        let b = |input, column| factors.a(column % EXPERTS, column / EXPERTS, input);
        vec![
            matrix(format!("{module}.lora_A.weight"), [EXPERTS * rank, outputs], a),
            matrix(format!("{module}.lora_B.weight"), [inputs, rank * EXPERTS], b),
        ]
    });
}

#[test]
fn factors_on_each_expert_as_peft_saved_them_with_transformers_4() {
    let changes = json!({"target_parameters": null, "rank_pattern": {"w[13]": 6}, "alpha_pattern": {"w[13]": 10}});
    hold_rewritten_experts(changes, |module, factors| {
        let (layer, _) = module.split_once(".mlp.").unwrap();
        let parts: &[&str] = if module.ends_with("base_layer") { &["w1", "w3"] } else { &["w2"] };
        let outputs = factors.outputs / parts.len();
        let mut tensors = Vec::new();
        for expert in 0..EXPERTS {
            for (half, part) in parts.iter().enumerate() {
                let name = |factor| format!("{layer}.block_sparse_moe.experts.{expert}.{part}.{factor}.weight");
                let b = |output, rank| factors.b(expert, half * outputs + output, rank);
                tensors.push(matrix(name("lora_B"), [outputs, factors.rank], b));
                let a = |rank, input| factors.a(expert, rank, input);
                tensors.push(matrix(name("lora_A"), [factors.rank, factors.inputs], a));
            }
        }
        tensors
    });
}
