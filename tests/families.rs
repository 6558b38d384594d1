//! Every family gives what transformers gives, and the same bits however a token is computed.

use serde_json::{Value, json};

use crate::common::cases::hold;
use crate::common::*;

const CASES: &str = "families/cases.jsonl";

/// The names of the tiny models, each of which has an adapter.
pub fn models() -> Vec<String> {
    let mut names: Vec<_> =
        read_lines(reference(CASES)).iter().map(|case| case["model"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names.dedup();
    assert_eq!(names.len(), 22);
    names
}

#[test]
fn plain_with_an_adapter_and_with_beams() {
    hold(CASES, "", 69, "");
}

#[test]
fn with_as_many_layers_as_the_real_models_have() {
    hold("deep/cases.jsonl", "", 25, "");
}

#[test]
fn every_family_has_a_recorded_case() {
    let mut recorded: Vec<_> = models();
    recorded.extend(["llama", "qwen2", "qwen3", "t5"].map(String::from));
    recorded
        .extend(read_lines(reference("heads/cases.jsonl")).iter().map(|case| case["model"].as_str().unwrap().into()));
    let architecture_of = |name: &String| {
        let file = gguf::Gguf::open(&tiny::model(name)).unwrap();
        file.metadata.architecture().unwrap().trim_start_matches("runner-").to_owned()
    };
    let architectures: Vec<_> = recorded.iter().map(architecture_of).collect();
    for family in graph::Family::all() {
        assert!(architectures.iter().any(|known| known == family.architecture()), "{}", family.architecture());
    }
}

/// Rows with and without the adapter, which share parts of their prompts, and which sample or use beams or DoLa.
fn varied_rows(name: &str, has_encoder: bool) -> Vec<Value> {
    let text = article();
    let adapter = tiny::folder(&format!("{name}-lora"));
    let mut rows = vec![
        json!({"prompt": &text[..330], "seed": 1}),
        json!({"prompt": &text[..330], "seed": 2, "lora": adapter}),
        json!({"prompt": &text[..300], "temp": 0}),
        json!({"prompt": format!("{} and then", &text[..200]), "seed": 3, "lora": adapter}),
        json!({"prompt": &text[..330], "seed": 4}),
        json!({"prompt": "ab ab ab ab ab ab", "temp": 0, "regex": "( ab){20}"}),
        json!({"prompt": &text[..325], "num_beams": 3, "num_return_sequences": 3, "spec": "none", "seed": 1}),
    ];
    if !has_encoder {
        rows.push(json!({"prompt": &text[..100], "temp": 0, "dola_layers": "0,2", "lora": adapter}));
    }
    rows
}

fn same_bits_every_way(kind: &str) {
    for name in models() {
        let model = converted(tiny::folder(&name), kind, None);
        let has_encoder = ["bart", "marian", "m2m100", "nllb"].iter().any(|family| name.ends_with(family));
        let rows = varied_rows(&name, has_encoder);
        let command = |way: &str| on(&model, "-n 10 --ignore-eos").words(way);
        let alone = |row: &Value| command("-t 1 --spec none").rows(std::slice::from_ref(row)).remove(0);
        let expected: Vec<_> = rows.iter().map(alone).collect();
        let draft = converted(tiny::folder(&name), "q4_0", None);
        let ways = [
            command("-t 2"),
            command("-np 1"),
            command("-np 3 -ub 7 -b 50 --spec lookup"),
            command("-ub 1 -np 2"),
            command("--no-kv-cache -ub 100 --spec none"),
            command("-np 2 --spec lookahead"),
            command("-np 2 --spec draft").flag("-md", draft),
        ];
        for way in ways {
            let shown = format!("{:?}", way.command);
            for (got, expected) in way.rows(&rows).iter().zip(&expected) {
                assert_eq!(bits(got), bits(expected), "{shown}");
            }
        }
    }
}

#[test]
fn the_same_bits_across_threads_graph_sizes_the_cache_batches_and_speculation_in_f32() {
    same_bits_every_way("f32");
}

#[test]
fn the_same_bits_across_threads_graph_sizes_the_cache_batches_and_speculation_when_quantised() {
    same_bits_every_way("q4_k_m");
}

#[test]
fn a_forced_first_token_always_comes_and_a_constraint_begins_after_it() {
    let first = &cases::case(CASES, "bart-plain")["tokens"][0];
    let record = on(tiny::model("family-bart"), "-p harbour -s 1 --regex [a-e]{5}").record();
    assert_eq!(&record["tokens"][0], first);
    assert!(regex::Regex::new("^[a-e]{5}$").unwrap().is_match(record["text"].as_str().unwrap()), "{record}");
}

#[test]
fn a_language_that_the_model_cannot_take_is_refused() {
    let refusals = [
        ("family-nllb", "-p hi --tgt-lang fr", "languages: deu_Latn eng_Latn fra_Latn"),
        ("family-m2m100", "-p hi --src-lang deu_Latn", "not one of this model's languages"),
        ("family-marian", "-p hi --src-lang deu", "not told the language of its input"),
        ("family-marian", "-p >>fra<<hi --tgt-lang deu", "begins with a language already"),
        ("family-bart", "-p hi --tgt-lang deu", "no choice of languages"),
    ];
    for (name, flags, cause) in refusals {
        on(tiny::model(name), flags).fails(2, cause);
    }
}

#[test]
fn no_sequence_goes_past_a_table_of_positions() {
    let text = article();
    for name in ["family-gpt2", "family-bart"] {
        let model = tiny::model(name);
        on(&model, "-p hi -c 401").fails(1, "no position beyond 400");
        on(&model, "").flag("-p", &text).fails(1, "the context holds 400");
        let record = on(&model, "-p hi --ignore-eos -s 1 --spec lookahead").record();
        let before = if name == "family-bart" { 1 } else { length(&record["prompt_tokens"]) };
        assert_eq!((before + length(&record["tokens"]), &record["finish_reason"]), (400, &json!("context")));
    }
    let file = made_once("long-text.txt", |path| std::fs::write(path, &text).unwrap());
    runner("perplexity").flag("-m", tiny::model("family-gpt2")).flag("-f", file).fails(1, "the model has only 400");
    // A draft model with fewer positions stops guessing there.
    let long = |flags: &str| on(tiny::model("family-olmo2"), "-p hi -n 420 --ignore-eos -s 1").words(flags);
    let drafted = long("--spec draft").flag("-md", tiny::model("family-gpt2"));
    assert_eq!(bits(&drafted.record()), bits(&long("").record()));
}
