//! The tokens and log-probabilities that transformers and PEFT gave.

use crate::common::cases::{hold, model_for};
use crate::common::*;

#[test]
fn real_models_with_and_without_adapters() {
    hold("cases.jsonl", "core", 22, "");
    hold("cases.jsonl", "peft", 6, "");
}

#[test]
fn dola_and_beams_on_real_models() {
    hold("cases.jsonl", "dola", 6, "");
    hold("cases.jsonl", "beam", 10, "");
}

#[test]
fn real_models_without_the_cache() {
    hold("cases.jsonl", "dola-list", 2, "--no-kv-cache");
    hold("cases.jsonl", "beam-flan", 2, "--no-kv-cache");
}

#[test]
fn every_architecture_and_kind_of_adapter_on_tiny_models() {
    hold("tiny/cases.jsonl", "", 24, "");
    hold("tiny/cases.jsonl", "", 24, "--no-kv-cache");
}

#[test]
fn folders_and_adapters_as_transformers_5_saves_them() {
    hold("tiny5/cases.jsonl", "", 16, "");
}

#[test]
fn tokenizers_follow_the_version_that_saved_the_folder() {
    let sets = ["tiny", "tiny5", "families"].map(|set| read_lines(reference(set).join("texts.jsonl")));
    assert_eq!(sets.each_ref().map(Vec::len), [78, 56, 100]);
    for case in sets.concat() {
        let ran = runner("tokenize --ids --no-escape")
            .flag("-m", model_for(&case["model"]))
            .flag("-p", case["text"].as_str().unwrap())
            .succeeds();
        assert_eq!(json_lines(&ran.stdout)[0], case["ids"], "{case}");
    }
}

#[test]
fn t5_spaces_follow_transformers_5() {
    let ran = runner("tokenize --ids")
        .flag("-m", real(FLAN, "f32"))
        .flag("-p", "The <extra_id_0> walks in <extra_id_1> park ")
        .succeeds();
    assert_eq!(ran.stdout, "[37, 32099, 10681, 16, 32098, 2447, 1]\n");
}

#[test]
fn a_template_renders_as_in_python() {
    let record = &on(tiny::model("llama"), "-n 1").rows(&read_lines(reference("tiny/template.jsonl")))[0];
    assert_eq!(record["prompt_tokens"], record["meta"]["expected"]);
}
