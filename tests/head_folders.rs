//! What the files beside a head say about it is followed, or refused by name.

use serde_json::{Value, json};

use crate::common::*;
use crate::heads::numbers;

/// The adapter, with the tokenizer of `base` and these changes to its settings.
fn with_tokenizer(adapter: &str, base: &str, changes: Value) -> tempfile::TempDir {
    let folder = tiny::edited(base, "tokenizer_config.json", changes);
    for name in ["config.json", "model.safetensors"] {
        std::fs::remove_file(folder.path().join(name)).unwrap();
    }
    tiny::write(adapter, folder.path());
    folder
}

fn tokens(command: Runner) -> Vec<Value> {
    command.record()["prompt_tokens"].as_array().unwrap().clone()
}

#[test]
fn an_adapters_tokenizer_says_where_a_text_is_cut() {
    let run = || on(tiny::folder("head-bert"), "--truncate").flag("-p", "the boats came back to the harbour at night");
    let whole = tokens(run());
    let adapter =
        with_tokenizer("head-bert-lora", "head-bert", json!({"model_max_length": 6, "truncation_side": "left"}));
    assert_eq!(tokens(run().flag("--lora", adapter.path())), [&whole[..1], &whole[whole.len() - 5..]].concat());
}

#[test]
fn a_conversation_is_cut_on_the_side_that_its_tokenizer_says() {
    let changes = json!({"truncation_side": "left", "chat_template": "{{ messages[0].content }}"});
    let folder = tiny::edited("head-qwen3", "tokenizer_config.json", changes);
    let run = || on(&folder, "--chat --truncate").flag("-p", "the boats came back to the harbour at night");
    assert!(tokens(run()).ends_with(&tokens(run().words("-c 4"))));
}

#[test]
fn a_regression_gives_its_values() {
    let folder = tiny::edited("head-bert", "config.json", json!({"problem_type": "regression"}));
    let record = on(&folder, "-p a").record();
    assert_eq!(record["score"], numbers(&record).into_iter().fold(f64::MIN, f64::max));
    assert!(record["labels"][0]["probability"].is_null());
}

#[test]
fn a_reranker_keeps_an_empty_document() {
    let run = || on(tiny::folder("head-bare"), "-p a").flag("--lora", tiny::folder("head-bare-reranker"));
    assert_eq!(tokens(run().flag("--text-pair", "")).len(), tokens(run()).len() + 1);
}

#[test]
fn lower_case_leaves_special_tokens_alone() {
    let folder = tiny::edited("head-bert-embed", "sentence_bert_config.json", json!({"do_lower_case": true}));
    assert_eq!(tokens(on(&folder, "-p A[SEP]B")), tokens(on(tiny::folder("head-bert-embed"), "-p a[SEP]b")));
}

#[test]
fn a_decoder_that_looks_both_ways_and_a_head_of_another_form_are_refused() {
    on(tiny::edited("head-qwen3", "config.json", json!({"is_causal": false})).path(), "-p a").fails(1, "is_causal");
    let adapter = tiny::edited("head-modernbert", "config.json", json!({"classifier_pooling": "cls"}));
    std::fs::remove_file(adapter.path().join("model.safetensors")).unwrap();
    tiny::write("head-modernbert-lora", adapter.path());
    on(tiny::folder("head-modernbert"), "-p a").flag("--lora", adapter.path()).fails(1, "classifier_pooling");
}

#[test]
fn a_classifier_on_a_decoder_may_have_gained_tokens() {
    let adapter = tempfile::tempdir().unwrap();
    tiny::write("head-qwen3-lora", adapter.path());
    let (_, mut shape, mut table) =
        tiny::tensors("head-qwen3").into_iter().find(|(name, ..)| name.contains("embed_tokens")).unwrap();
    table.extend(vec![0; 4 * shape[1]]);
    shape[0] += 1;
    let mut tensors = tiny::tensors("head-qwen3-lora");
    tensors.push(("base_model.model.model.embed_tokens.weight".into(), shape, table));
    tiny::save(&adapter.path().join("adapter_model.safetensors"), &tensors);
    let logits = |adapter: &std::path::Path| {
        numbers(&on(tiny::folder("head-qwen3"), "-p boats").flag("--lora", adapter).record())
    };
    assert_eq!(logits(adapter.path()), logits(&tiny::folder("head-qwen3-lora")));
}
