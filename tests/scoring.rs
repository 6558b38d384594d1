//! Continuations, prompts and the likeliest tokens are scored as transformers scores them, and always to the same bits.

use serde_json::{Value, json};

use crate::common::cases::{TOLERANCE, model_for};
use crate::common::*;

fn cases() -> Vec<Value> {
    let cases = read_lines(reference("scoring/cases.jsonl"));
    assert_eq!(cases.len(), 19);
    cases
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().filter_map(Value::as_f64).collect()
}

#[track_caller]
fn assert_close(got: &[f64], expected: &[f64], case: &Value) {
    assert_eq!(got.len(), expected.len(), "{}", case["model"]);
    for (got, expected) in got.iter().zip(expected) {
        assert!((got - expected).abs() <= TOLERANCE, "{got} is not {expected} for {} {}", case["model"], case["row"]);
    }
}

fn command(case: &Value, words: &str) -> Runner {
    let plain = runner(words).flag("-m", model_for(&case["model"]));
    case["adapter"].as_str().into_iter().fold(plain, |command, adapter| command.flag("--lora", reference(adapter)))
}

fn with(row: &Value, changes: Value) -> Value {
    let mut row = row.clone();
    row.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    row
}

#[test]
fn continuations_have_the_tokens_and_log_probabilities_of_transformers() {
    for case in cases() {
        let texts = case["row"]["continuations"].as_array().unwrap();
        let mut rows = vec![case["row"].clone()];
        rows.extend(texts.iter().map(|text| with(&case["row"], json!({"continuations": [text]}))));
        let records = command(&case, "").rows(&rows);
        let together = records[0]["continuations"].as_array().unwrap();
        assert_eq!(records[0]["prompt_tokens"], case["prompt_tokens"]);
        let mass: f64 = together.iter().map(|scored| scored["probability"].as_f64().unwrap()).sum();
        assert!((mass - 1.0).abs() < 1e-6);
        let best = together.iter().max_by(|a, b| a["logprob"].as_f64().partial_cmp(&b["logprob"].as_f64()).unwrap());
        assert_eq!(records[0]["text"], best.unwrap()["text"]);
        for (index, alone) in records[1..].iter().enumerate() {
            let expected = &case["scores"][index];
            assert_eq!((&together[index]["text"], &together[index]["tokens"]), (&texts[index], &expected["tokens"]));
            assert_close(&numbers(&alone["logprobs"]), &numbers(&expected["logprobs"]), &case);
            assert_eq!(alone["continuations"][0]["logprob"], together[index]["logprob"]);
            let sum: f64 = numbers(&alone["logprobs"]).iter().sum();
            assert!((sum / together[index]["logprob"].as_f64().unwrap() - 1.0).abs() < 1e-6);
        }
    }
}

#[test]
fn prompts_and_the_likeliest_tokens_have_the_log_probabilities_of_transformers() {
    for case in cases().iter().filter(|case| case["prompt_logprobs"].is_array()) {
        let row = with(&case["row"], json!({"prompt_logprobs": true, "top_logprobs": 4}));
        let record = command(case, "").rows(&[row]).remove(0);
        assert!(record["prompt_logprobs"][0].is_null());
        assert_close(&numbers(&record["prompt_logprobs"]), &numbers(&case["prompt_logprobs"]), case);
        for (rank, expected) in case["top_logprobs"].as_array().unwrap().iter().enumerate() {
            let got = &record["top_logprobs"][0][rank];
            assert_eq!(got["token"], expected[0]);
            assert_close(&[got["logprob"].as_f64().unwrap()], &[expected[1].as_f64().unwrap()], case);
        }
    }
}

#[test]
fn the_loss_of_eval_is_that_of_transformers() {
    let is_wanted = |case: &&Value| case["model"].as_str().unwrap().contains('/');
    for case in cases().iter().filter(is_wanted) {
        let mut row = case["row"].clone();
        let answers = row.as_object_mut().unwrap().shift_remove("continuations").unwrap();
        let rows: Vec<_> =
            answers.as_array().unwrap().iter().map(|text| with(&row, json!({"completion": text}))).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, to_lines(&rows)).unwrap();
        let logprobs: Vec<_> =
            case["scores"].as_array().unwrap().iter().flat_map(|score| numbers(&score["logprobs"])).collect();
        let expected = -logprobs.iter().sum::<f64>() / logprobs.len() as f64;
        for way in ["eval --json --labels auto", "eval --json -n 1"] {
            let report = json_lines(&command(case, way).arg(file.path()).succeeds().stdout).remove(0);
            assert_close(&[report["setups"][0]["loss"].as_f64().unwrap()], &[expected], case);
        }
    }
}

#[test]
fn scores_have_the_same_bits_however_they_are_computed() {
    let text = article();
    let labels = ["a", " the harbour", " the harbour at night", " the", &text[..300], &text[..290]];
    for name in ["llama", "mistral", "family-gemma3", "family-qwen35", "family-lfm2", "family-phi3-long", "t5"] {
        let scores_prompt = name != "t5";
        let rows = [
            json!({"prompt": &text[..330], "continuations": labels}),
            json!({"prompt": &text[..330], "prompt_logprobs": scores_prompt, "seed": 1}),
            json!({"prompt": &text[..331], "prompt_logprobs": scores_prompt, "continuations": labels}),
            json!({"prompt": &text[..60], "prompt_logprobs": scores_prompt, "n_predict": 0}),
            json!({"prompt": "ab ab ab ab ab ab", "temp": 0, "regex": "( ab){20}"}),
            json!({"prompt": &text[..200], "num_beams": 3, "spec": "none"}),
        ];
        let model = converted(tiny::folder(name), "q8_0", None);
        let command = |way: &str| on(&model, "-n 8 --ignore-eos --top-logprobs 3 -c 400").words(way);
        let scores = |record: &Value| {
            ["tokens", "logprobs", "top_logprobs", "prompt_logprobs", "continuations"]
                .map(|field| record[field].clone())
        };
        let alone = |row: &Value| scores(&command("-t 1 --spec none").rows(std::slice::from_ref(row))[0]);
        let expected: Vec<_> = rows.iter().map(alone).collect();
        for way in ["", "-np 1", "-np 3 -ub 7 -b 50 --spec lookup", "--no-kv-cache", "--spec lookahead"] {
            assert_eq!(command(way).rows(&rows).iter().map(scores).collect::<Vec<_>>(), expected, "{name} {way}");
        }
    }
}

#[test]
fn the_likeliest_token_is_the_greedy_one_and_fields_not_asked_for_are_null() {
    let model = tiny::model("llama");
    let record = on(&model, "-p harbour -n 5 --temp 0 --top-logprobs 2").record();
    for (step, candidates) in record["top_logprobs"].as_array().unwrap().iter().enumerate() {
        assert_eq!(
            (&candidates[0]["token"], &candidates[0]["logprob"]),
            (&record["tokens"][step], &record["logprobs"][step])
        );
        assert!(length(candidates) == 2 && candidates[1]["text"].is_string());
    }
    let plain = on(&model, "-p harbour -n 1").record();
    for field in ["top_logprobs", "prompt_logprobs", "continuations"] {
        assert_eq!(plain.get(field), Some(&Value::Null));
    }
}

#[test]
fn a_prompt_is_computed_once_for_all_its_continuations() {
    let row = json!({"prompt": article(), "continuations": [" a", " b", " the sea", " the sky"]});
    let ran = on(real(SMOL, "q8_0"), "--batch -").stdin(to_lines([&row])).succeeds();
    let prompt = length(&json_lines(&ran.stdout)[0]["prompt_tokens"]);
    assert!(ran.stderr.contains(&format!(" {} computed", prompt + 1)), "{}", ran.stderr);
}

#[test]
fn a_continuation_that_joins_the_prompt_is_scored_from_there_with_a_warning() {
    let command = on(real(SMOL, "q8_0"), "--json --continuation ing --continuation .").flag("-p", "He was walk");
    let record = json_lines(&command.notes("not comparable").stdout).remove(0);
    let walking = runner("tokenize --ids").flag("-m", real(SMOL, "q8_0")).flag("-p", " walking").succeeds();
    assert_eq!(record["continuations"][0]["tokens"], json_lines(&walking.stdout)[0]);
}

#[test]
fn what_cannot_be_scored_is_refused() {
    let llama = tiny::model("llama");
    on(&llama, "-p a --top-logprobs 2").fails(2, "--top-logprobs needs --json");
    on(&llama, "-p a --continuation b --regex b").fails(2, "--regex steers generating");
    on(&llama, "-p a --continuation=").fails(2, "cannot be empty");
    on(&llama, "-p a -c 4").flag("--continuation", " one two three four five").fails(1, "the context holds 4");
    on(tiny::model("t5"), "-p a --json --prompt-logprobs").fails(2, "decoder-only");
    on(tiny::model("family-nllb"), "-p a --continuation b").fails(2, "needs --tgt-lang");
    // A row's continuations take the place of the flags' constraint.
    let records = on(&llama, "--regex b --num-beams 2").rows(&[json!({"prompt": "a", "continuations": [" c"]})]);
    assert_eq!(records[0]["text"], " c");
}

#[test]
fn constrained_beams_are_distinct_texts() {
    let labels = ["billing", "shipping", "returns", "technical", "account"];
    for (model, groups) in [(SMOL, ""), (FLAN, ""), (SMOL, "--num-beam-groups 2 --diversity-penalty 1")] {
        let command = on(real(model, "q8_0"), "--num-beams 4 --num-return-sequences 4 -n 20").words(groups);
        let record = command.flag("--regex", labels.join("|")).flag("-p", "I was charged twice. Team: ").record();
        let others = record["alternatives"].as_array().unwrap();
        let mut texts: Vec<_> = others.iter().chain([&record]).map(|beam| beam["text"].as_str().unwrap()).collect();
        texts.sort_unstable();
        assert!(
            texts.windows(2).all(|pair| pair[0] != pair[1]) && texts.iter().all(|text| labels.contains(text)),
            "{texts:?}"
        );
        assert!(texts.len() == 4 || !groups.is_empty(), "{texts:?}");
    }
}
