//! GGUF files as llama.cpp's converter writes them.

use gguf::Strings;
use gguf::names::GENERATION_CONFIG;

use crate::common::cases::{case, hold_one};
use crate::common::rewrite::{fuse_queries_keys_and_values, rewritten};
use crate::common::*;

#[test]
fn a_fused_qkv_gives_the_same_bits_with_biases_and_adapters() {
    for (name, kind, adapter) in [("qwen2", "f32", "qwen2-embed"), ("llama", "q8_0", "llama-dora")] {
        let apart = converted(tiny::folder(name), kind, None);
        let fused = rewritten(&apart, |_, tensors| fuse_queries_keys_and_values(tensors));
        let run =
            |model: &std::path::Path| on(model, "-p harbour -n 8 -s 1").flag("--lora", tiny::folder(adapter)).record();
        assert_eq!(bits(&run(fused.path())), bits(&run(&apart)));
    }
}

#[test]
fn an_unnamed_pre_tokenizer_is_guessed_aloud() {
    let tokenize = |model: &std::path::Path| runner("tokenize --ids").flag("-m", model).flag("-p", "It's 12.\n\n3 x");
    let named = real(SMOL, "q8_0");
    let absent = rewritten(&named, |metadata, tensors| {
        metadata.remove("tokenizer.ggml.pre").unwrap();
        tensors.clear();
    });
    let expected = tokenize(&named).succeeds().stdout;
    assert_eq!(tokenize(absent.path()).notes("suggests smollm").stdout, expected);
    let called = |name: &str| tokenize(&named).flag("--override-kv", format!("tokenizer.ggml.pre=str:{name}"));
    assert_eq!(called("default").notes("suggests smollm").stdout, expected);
    for alias in ["falcon3", "pixtral"] {
        assert_eq!(called(alias).succeeds().stdout, called("llama-bpe").succeeds().stdout);
    }
}

#[test]
fn smollm3s_tokenizer_keeps_whole_words_in_a_stock_file() {
    let tokenize = |pre_tokenizer: &str, is_stock: bool| {
        let file = rewritten(&real(SMOL, "q8_0"), |metadata, tensors| {
            metadata.set("tokenizer.ggml.pre", pre_tokenizer);
            metadata.set("tokenizer.ggml.merges", gguf::Strings::from_iter(["h e"]));
            if is_stock {
                metadata.remove("tokenizer.runner.end_token_ids").unwrap();
            }
            tensors.clear();
        });
        let ids = runner("tokenize --ids -p hello").flag("-m", file.path()).succeeds().stdout;
        ids.split(',').count()
    };
    assert_eq!([tokenize("smaug-bpe", true), tokenize("smaug-bpe", false), tokenize("dbrx", true)], [1, 4, 4]);
}

#[test]
fn yarn_attn_factor_means_what_its_source_means_to_transformers() {
    for (name, stored, source) in [("yarn-applied", 1.4f32, "attention_factor"), ("yarn-ignored", 0.878, "attn_factor")]
    {
        let stock = rewritten(&tiny::model(&format!("v5-{name}")), |metadata, _| {
            metadata.remove(GENERATION_CONFIG).unwrap();
            metadata.remove("qwen2.rope.scaling.attn_factor");
            metadata.set("qwen2.rope.scaling.yarn_attn_factor", stored);
        });
        hold_one(&case("tiny5/cases.jsonl", name), on(&stock, ""));
        on(&stock, "-p hi -n 1").notes(&format!("taken for config.json's `{source}`"));
    }
}

#[test]
fn mt5_spells_no_unknown_character_as_bytes() {
    let stock = rewritten(&tiny::model("mt5"), |metadata, _| {
        let mut tokens: Vec<&str> = metadata.require::<&Strings>("tokenizer.ggml.tokens").unwrap().iter().collect();
        let mut kinds: Vec<i32> = metadata
            .require::<Vec<u32>>("tokenizer.ggml.token_type")
            .unwrap()
            .into_iter()
            .map(|kind| kind as i32)
            .collect();
        tokens[198..200].copy_from_slice(&["<0xC2>", "<0xA7>"]);
        kinds[198..200].fill(text::Kind::Byte as i32);
        metadata.set("tokenizer.ggml.tokens", tokens.into_iter().collect::<Strings>());
        metadata.set("tokenizer.ggml.token_type", &kinds[..]);
        metadata.remove(text::keys::END_TOKENS).unwrap();
    });
    assert_eq!(runner("tokenize --ids -p \u{a7}").flag("-m", stock.path()).succeeds().stdout, "[2, 1]\n");
}
