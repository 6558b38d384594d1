//! Classifiers, embedders and taggers give what transformers gives, in the same bits every way.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::common::*;

fn cases() -> Vec<Value> {
    read_lines(reference("heads/cases.jsonl"))
}

fn with_adapter(command: Runner, case: &Value) -> Runner {
    case["adapter"].as_str().into_iter().fold(command, |command, name| command.flag("--lora", tiny::folder(name)))
}

fn folder_of(case: &Value) -> std::path::PathBuf {
    tiny::folder(case["model"].as_str().unwrap())
}

/// All that a head has given.
pub fn result(record: &Value) -> Value {
    let fields = ["labels", "entities", "embedding"].map(|field| &record[field]);
    assert_eq!(fields.iter().filter(|field| field.is_array()).count(), 1, "{record}");
    json!(fields)
}

pub fn numbers(record: &Value) -> Vec<f64> {
    let list = record["embedding"].as_array().or(record["labels"].as_array()).unwrap();
    list.iter().map(|item| item.get("logit").unwrap_or(item).as_f64().unwrap()).collect()
}

#[track_caller]
fn hold_to(case: &Value, command: Runner) {
    let records = command.rows(case["rows"].as_array().unwrap());
    for (record, expected) in records.iter().zip(case["expected"].as_array().unwrap()) {
        let name = format!("{} with {}, row {}", case["model"], case["adapter"], record["id"]);
        if let Some(entities) = record["entities"].as_array() {
            let spans = entities.iter().map(|entity| json!([entity["label"], entity["start"], entity["end"]]));
            assert_eq!(&Value::from_iter(spans), expected, "{name}");
            continue;
        }
        let (got, expected) = (numbers(record), expected.as_array().unwrap());
        let is_near = got.iter().zip(expected).all(|(got, expected)| (got - expected.as_f64().unwrap()).abs() < 1e-4);
        assert!(is_near && got.len() == expected.len(), "{name}: {got:?} is not {expected:?}");
    }
}

#[test]
fn every_family_gives_what_transformers_gives() {
    for case in cases() {
        hold_to(&case, with_adapter(on(folder_of(&case), ""), &case));
    }
}

#[test]
fn converted_and_merged_adapters_give_the_same() {
    let out = tempfile::tempdir().unwrap();
    for case in cases().iter().filter(|case| case["adapter"].is_string()) {
        let base = converted(folder_of(case), "f32", None);
        let adapter = converted(tiny::folder(case["adapter"].as_str().unwrap()), "f32", Some(&base));
        hold_to(case, on(&base, "").flag("--lora", adapter));
        let merged = out.path().join("merged.gguf");
        with_adapter(runner("convert").arg(base).flag("-o", &merged), case).succeeds();
        hold_to(case, on(&merged, ""));
    }
}

#[test]
fn the_bits_are_the_golden_ones_in_any_batch_order_or_number_of_threads() {
    let mut lines = Vec::new();
    for case in cases().iter().filter(|case| case["adapter"].is_string()) {
        for kind in ["f32", "q8_0"] {
            let run = |flags: &str, rows: &[Value]| -> Vec<_> {
                let command = with_adapter(on(converted(folder_of(case), kind, None), flags), case);
                command.rows(rows).iter().map(result).collect()
            };
            let mut rows = case["rows"].as_array().unwrap().clone();
            let expected = run("-t 2", &rows);
            assert_eq!(run("-t 1 -np 1 -ub 1", &rows), expected, "{} {kind}", case["adapter"]);
            rows.reverse();
            let many = run("-ub 100", &vec![rows; 30].concat());
            assert!(many.iter().eq(expected.iter().rev().cycle().take(many.len())), "{} {kind}", case["adapter"]);
            let hash = xxh3_64(json!(expected).to_string().as_bytes());
            lines.push(format!("{} {kind} {hash:016x}", case["adapter"].as_str().unwrap()));
        }
    }
    crate::golden::hold("golden/heads.txt", &lines);
}

#[test]
fn rows_with_different_heads_share_a_batch_and_keep_their_bits() {
    let adapters = ["head-bert-lora", "head-bert-tags-lora", "head-bert-embed-lora", "head-bare-reranker"];
    let rows = adapters.map(|name| json!({"prompt": "Boats at night.", "lora": tiny::folder(name)}));
    let base = tiny::folder("head-bert");
    let alone = rows.each_ref().map(|row| result(&on(&base, "").rows(std::slice::from_ref(row))[0]));
    let together = on(&base, "").rows(&[rows.clone(), rows].concat());
    assert!(together.iter().map(result).eq(alone.iter().cycle().take(8).cloned()));
    assert_eq!([&together[0]["labels"], &together[3]["labels"]].map(length), [3, 1]);
}

#[test]
fn a_decoder_generates_and_classifies_in_one_batch() {
    let base = tiny::folder("qwen3");
    let rows = [json!({"prompt": "Once", "n_predict": 4, "temp": 0}), json!({"prompt": "Once", "embedding": true})];
    let together = on(&base, "").rows(&rows);
    assert_eq!(bits(&together[0]), bits(&on(&base, "").rows(&rows[..1])[0]));
    assert_eq!(result(&together[1]), result(&on(&base, "-p Once --embedding").record()));
    let length: f64 = numbers(&together[1]).iter().map(|value| value * value).sum();
    assert!((length - 1.0).abs() < 1e-5);
}

#[test]
fn the_shell_gets_the_label_the_score_or_the_vector() {
    let printed = |name: &str, adapter: Option<&str>| {
        let command = || {
            adapter.iter().fold(on(tiny::folder(name), "-p boats"), |it, name| it.flag("--lora", tiny::folder(name)))
        };
        (command().succeeds().stdout.trim_end().to_owned(), command().record())
    };
    let (label, record) = printed("head-bert", None);
    let best = record["labels"].as_array().unwrap().iter().find(|one| one["probability"] == record["score"]).unwrap();
    assert_eq!(label, best["label"]);
    let (score, record) = printed("head-bare", Some("head-bare-reranker"));
    assert_eq!(score, record["labels"][0]["logit"].to_string());
    let (vector, record) = printed("head-bert-embed", None);
    assert_eq!(json_lines(&vector)[0], record["embedding"]);
}

#[test]
fn what_a_model_cannot_give_is_refused_with_the_cause() {
    let refusals = [
        ("head-bare", "", 1, "without a head"),
        ("head-bert-embed", "-n 5", 2, "an embedder, so it gives an embedding, and has no use for -n"),
        ("head-bert-embed", "-cnv", 1, "an embedder"),
        ("head-bert-embed", "--prompt-name absent", 2, "prompts are"),
        ("head-bert-embed", "--dimensions 33", 2, "has 32 values"),
        ("head-bert", "--pooling mean", 2, "no use for --pooling"),
        ("head-bert", "-c 999", 1, "no position beyond"),
        ("head-bert-tags", "--text-pair b", 2, "no use for --text-pair"),
        ("llama", "--json --fields labels", 1, "a text generator, so it gives text and not labels"),
        ("llama", "--text-pair b", 2, "no use for --text-pair"),
    ];
    for (model, flags, code, cause) in refusals {
        on(tiny::folder(model), "-p a").words(flags).fails(code, cause);
    }
    on(tiny::folder("head-bert"), "").flag("-p", article()).fails(1, "--truncate");
    assert_eq!(on(tiny::folder("head-bert"), "--truncate").flag("-p", article()).record()["finish_reason"], "length");
}

#[test]
fn a_pooler_that_nothing_holds_is_an_error() {
    let base = tempfile::tempdir().unwrap();
    tiny::write("head-bare", base.path());
    let mut tensors = tiny::tensors("head-bare");
    tensors.retain(|(name, ..)| !name.starts_with("pooler"));
    tiny::save(&base.path().join("model.safetensors"), &tensors);
    on(&base, "-p a").flag("--lora", tiny::folder("head-bare-reranker")).fails(1, "pooler");
}

#[test]
fn a_generators_rows_keep_their_own_keys() {
    let own = json!({"prompt_name": "v2", "dimensions": "3x4", "embedding": [0.5], "text_path": "a.txt"});
    let mut row = own.clone();
    row["prompt"] = "Once".into();
    assert_eq!(on(tiny::model("llama"), "-n 1").rows(&[row])[0]["meta"], own);
    let mistyped = json!({"prompt": "a", "text_pairs": "b"});
    on(tiny::folder("head-bert"), "--batch -").stdin(to_lines([&mistyped])).fails(3, "write \"text_pair\"");
}

#[test]
fn a_real_embedder_and_its_quantised_file_agree_with_sentence_transformers() {
    let expected = [-0.034477, 0.031023, 0.006735, 0.026109];
    let [exact, rounded] =
        ["f32", "q8_0"].map(|kind| numbers(&on(real(MINILM, kind), "").flag("-p", "Hello World").record()));
    assert!(exact.len() == 384 && exact.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{:?}", &exact[..4]);
    let cosine: f64 = exact.iter().zip(rounded).map(|(a, b)| a * b).sum();
    assert!(cosine > 0.998, "{cosine}");
}
