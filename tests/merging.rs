//! `convert --lora`: a merged model gives what the model gives with its adapters.

use std::path::{Path, PathBuf};

use gguf::{Gguf, TensorType};

use crate::common::cases::{TOLERANCE, case, hold_one, logprob_distance, model_for};
use crate::common::rewrite::rewritten;
use crate::common::*;

fn merged(model: &Path, flags: impl FnOnce(Runner) -> Runner) -> tempfile::NamedTempFile {
    let output = tempfile::NamedTempFile::new().unwrap();
    flags(runner("convert").arg(model).flag("-o", output.path())).succeeds();
    output
}

fn adapter_folder(name: &str) -> PathBuf {
    if name.contains('/') { reference(name) } else { tiny::folder(name) }
}

#[test]
fn every_adapter_of_the_reference_cases_merges() {
    let files = ["cases.jsonl", "tiny/cases.jsonl", "tiny5/cases.jsonl", "families/cases.jsonl"];
    let mut done = Vec::new();
    for case in files.iter().flat_map(|file| read_lines(reference(file))) {
        let Some(adapter) = case["adapter"].as_str().map(adapter_folder).filter(|adapter| !done.contains(adapter))
        else {
            continue;
        };
        let file = merged(&model_for(&case["model"]), |command| command.flag("--lora", &adapter));
        hold_one(&case, on(file.path(), ""));
        done.push(adapter);
    }
    assert!(done.len() >= 40, "{}", done.len());
}

#[test]
fn several_and_scaled_adapters_merge_as_they_run() {
    let model = tiny::model("llama");
    let adapters = |command: Runner| {
        let scaled = format!("{}:0.5", tiny::folder("llama-lora").display());
        command.flag("--lora", tiny::folder("llama-dora")).flag("--lora-scaled", scaled)
    };
    let generation = "-p harbour -n 12 --temp 0";
    let expected = adapters(on(&model, generation)).record();
    let got = on(merged(&tiny::folder("llama"), adapters).path(), generation).record();
    assert!(got["tokens"] == expected["tokens"] && logprob_distance(&got, &expected) < TOLERANCE);
}

#[test]
fn merging_and_quantising_at_once_is_one_after_the_other() {
    let lora = |command: Runner| command.flag("--lora", tiny::folder("llama-lora"));
    let at_once = merged(&tiny::model("llama"), |command| lora(command).words("--outtype q8_0"));
    let in_f32 = merged(&tiny::model("llama"), lora);
    assert_eq!(std::fs::read(&at_once).unwrap(), std::fs::read(converted(in_f32.path(), "q8_0", None)).unwrap());

    let of_bf16 = merged(&converted(tiny::folder("llama"), "bf16", None), lora);
    assert_eq!(Gguf::open(of_bf16.path()).unwrap().tensor("blk.0.attn_q.weight").unwrap().kind, TensorType::F32);
}

#[test]
fn a_head_stays_tied_unless_an_adapter_parts_it_from_the_embeddings() {
    let has_head = |model: &str, adapter: &str| {
        let file = merged(&tiny::model(model), |command| command.flag("--lora", tiny::folder(adapter)));
        Gguf::open(file.path()).unwrap().tensor("output.weight").is_some()
    };
    assert!(!has_head("family-gemma3", "family-gemma3-lora") && has_head("qwen2", "qwen2-embed"));
}

#[test]
fn stock_files_merge_into_their_fused_tensors() {
    let experts =
        rewritten(&tiny::model("family-gemma4-moe"), |_, tensors| rewrite::fuse_gate_and_up_of_experts(tensors));
    let file = merged(experts.path(), |command| command.flag("--lora", tiny::folder("family-gemma4-moe-lora")));
    hold_one(&case("families/cases.jsonl", "gemma4-moe-lora"), on(file.path(), ""));

    let fused = rewritten(&tiny::model("llama"), |_, tensors| rewrite::fuse_queries_keys_and_values(tensors));
    let [of_fused, of_separate] = [fused.path(), &tiny::model("llama")].map(|model| {
        on(merged(model, |command| command.flag("--lora", tiny::folder("llama-dora"))).path(), "-p harbour -n 8 -s 1")
            .record()
    });
    assert_eq!(bits(&of_fused), bits(&of_separate));
}

#[test]
fn an_adapter_is_never_written_over_and_one_for_another_model_is_refused() {
    let adapter = tempfile::NamedTempFile::new().unwrap();
    std::fs::copy(converted(tiny::folder("llama-lora"), "f32", Some(&tiny::model("llama"))), &adapter).unwrap();
    let command = |model: &str| runner("convert").arg(tiny::model(model)).flag("--lora", adapter.path());
    command("llama").flag("-o", adapter.path()).fails(1, "is not replaced");
    let output = adapter.path().with_extension("gguf");
    command("qwen2").flag("-o", &output).fails(1, "is for a llama model");
    assert!(!output.exists());
}
