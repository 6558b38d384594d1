//! Damaged and mistaken files are refused with their cause, and the faults of other converters are mended.

use std::path::Path;

use gguf::{Strings, TensorInfo};
use tempfile::NamedTempFile;

use crate::common::rewrite::{Tensors, rewritten};
use crate::common::*;

#[test]
fn a_file_that_is_something_else_is_called_by_its_name() {
    let good = std::fs::read(tiny::model("qwen2")).unwrap();
    let (size, with) = (format!("should have {}", good.len()), |at: usize, bytes: &[u8]| {
        [&good[..at], bytes, &good[at + bytes.len()..]].concat()
    });
    let files: [(&[u8], &str); 10] = [
        (b"", "empty"),
        (&good[..100], "cut off inside its header"),
        (&good[..good.len() - 1000], &size),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!DOCTYPE html>", "HTML"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"tjgg\x03\0\0\0", "old GGML or GGJT"),
        (&with(4, &[99]), "version 99"),
        (&with(8, &[0xFF; 6]), "the tensor count"),
        (&with(24, &[0xFF; 8]), "a string's length"),
    ];
    for (bytes, cause) in files {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        on(&file, "-p hi").fails(1, cause);
        on(tiny::model("qwen2"), "-p hi").flag("--lora", file.path()).fails(1, cause);
    }
}

#[test]
fn settings_that_cannot_be_right_are_refused() {
    let cases = [
        ("qwen2", "general.architecture=str:bloom", "runner runs llama, mistral3, qwen2, qwen3"),
        ("qwen2", "general.architecture=str:mamba", "has Mamba layers"),
        ("qwen2", "qwen2.attention.head_count=int:0", "head_count is 0"),
        ("qwen2", "qwen2.attention.head_count_kv=int:3", "does not divide"),
        ("qwen2", "qwen2.block_count=int:1", "nothing in this model uses the tensor blk.1"),
        ("qwen2", "qwen2.block_count=int:9999999", "blk.2"),
        ("qwen2", "qwen2.embedding_length=str:32", "should be a whole number"),
        ("qwen2", "qwen2.feed_forward_length=int:64", "has shape"),
        ("qwen2", "qwen2.rope.dimension_count=int:64", "at most 8"),
        ("qwen2", "tokenizer.ggml.pre=str:nonesuch", "\"nonesuch\" is not supported"),
        ("qwen2", "tokenizer.ggml.eos_token_id=int:9999", "eos_token_id is 9999"),
        ("mt5", "t5.decoder_start_token_id=int:9999", "decoder_start_token_id"),
    ];
    for (name, change, cause) in cases {
        on(tiny::model(name), "-p hi --override-kv").arg(change).fails(1, cause);
    }
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    for kind in ["f32", "q8_0", "q4_k_m"] {
        let file = rewritten(&converted(tiny::folder("llama"), kind, None), |_, tensors| {
            tensors.iter_mut().find(|(info, _)| info.name == "blk.1.attn_norm.weight").unwrap().1[..4]
                .copy_from_slice(&f32::NAN.to_le_bytes());
        });
        assert_eq!(on(&file, "-p hi").fails(1, "not finite").stdout, "");
    }
}

#[test]
fn an_adapter_is_applied_whole_or_refused() {
    let model = tiny::model("llama");
    let adapter = converted(tiny::folder("llama-lora"), "f32", Some(&tiny::model("llama")));
    let changes: [(fn(&mut Tensors), _); 4] = [
        (|tensors| tensors.clear(), "no tensors"),
        (|tensors| drop(tensors.remove(0)), "only one of the two factors"),
        (
            |tensors| tensors[0].0.name = "blk.9.attn_q.weight.lora_a".into(),
            "nothing in this model uses the tensor blk.9",
        ),
        (|tensors| tensors[0].0.name = "stray".into(), "nothing in this model uses the tensor stray"),
    ];
    for (change, cause) in changes {
        on(&model, "-p hi").flag("--lora", rewritten(&adapter, |_, tensors| change(tensors)).path()).fails(1, cause);
    }
    on(tiny::model("mistral"), "-p hi").flag("--lora", &adapter).fails(1, "another model");
    on(tiny::model("t5"), "-p hi").flag("--lora", &adapter).fails(1, "is for a llama model");
    on(&adapter, "-p hi").fails(1, "adapter, not a model");
    on(&model, "-p hi").flag("--lora", &model).fails(1, "a model, not a LoRA adapter");
}

#[test]
fn a_t5_file_as_llama_cpp_writes_it_gets_its_sentinels_and_its_output_scale() {
    let ours = real("google-t5/t5-small", "f32");
    let run =
        |model: &Path| on(model, "-n 6 --temp 0 --special").flag("-p", "The <extra_id_0> walks in <extra_id_1> park");
    for with_head in [false, true] {
        let theirs = rewritten(&ours, |metadata, tensors| {
            let tokens: &Strings = metadata.require("tokenizer.ggml.tokens").unwrap();
            let tokens: Strings = tokens
                .iter()
                .enumerate()
                .map(|(id, token)| if id < 32000 { token.into() } else { format!("[PAD{id}]") })
                .collect();
            let kinds: Vec<u32> = metadata.require("tokenizer.ggml.token_type").unwrap();
            let kinds: Vec<_> =
                kinds.iter().enumerate().map(|(id, &kind)| if id < 32000 { kind as i32 } else { 5 }).collect();
            metadata.set("tokenizer.ggml.tokens", tokens);
            metadata.set("tokenizer.ggml.token_type", &kinds[..]);
            metadata.remove("t5.scale_decoder_outputs").unwrap();
            let (table, data) = tensors.iter().find(|(info, _)| info.name == "token_embd.weight").unwrap().clone();
            tensors.extend(with_head.then(|| (TensorInfo { name: "output.weight".into(), ..table }, data)));
        });
        assert!(run(theirs.path()).notes("restored 100 <extra_id_N> tokens").stdout.starts_with("<extra_id_0>"));
        assert_eq!(bits(&run(theirs.path()).record()), bits(&run(&ours).record()));
    }
}
