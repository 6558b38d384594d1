//! Tables, `eval`, `check`, `diff` and the server, for classifiers and embedders.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::served::{Served, TEXT};
use crate::common::*;
use crate::heads::numbers;

const TEXTS: [&str; 4] = ["the harbour", "Boats at night.", "a road", "Zoë paid 12"];

fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["bert", "bert-lora", "bert-tags", "bert-embed", "bare", "bare-reranker"] {
        tiny::write(&format!("head-{name}"), &folder.path().join(name));
    }
    folder
}

fn run_in(folder: &Path, words: &str) -> Runner {
    let mut command = runner(words);
    command.command.current_dir(folder);
    command
}

fn records(folder: &Path, words: &str) -> Vec<Value> {
    run_in(folder, words).rows(&TEXTS.map(|text| json!({"prompt": text})))
}

/// The figures of the first set-up, on the texts with these right answers.
#[track_caller]
fn figures(folder: &Path, words: &str, answers: [Value; 4], code: i32) -> Value {
    let rows: Vec<_> =
        TEXTS.iter().zip(answers).map(|(text, answer)| json!({"prompt": text, "label": answer})).collect();
    std::fs::write(folder.join("rows.jsonl"), to_lines(&rows)).unwrap();
    let ran = run_in(folder, "eval rows.jsonl --expect label --json").words(words).exits(code);
    json_lines(&ran.stdout)[0]["setups"][0].take()
}

#[test]
fn a_table_of_pairs_gets_the_heads_columns_and_resumes() {
    let folder = folder();
    let path = |name| folder.path().join(name);
    std::fs::write(path("in.csv"), "prompt,text_pair,labels\nthe harbour,a road,mine\nboats,=1+1,yours\n").unwrap();
    run_in(folder.path(), "-m bert --batch in.csv -o out.csv").succeeds();
    let table = std::fs::read_to_string(path("out.csv")).unwrap();
    assert!(table.starts_with("prompt,text_pair,input_labels,text,score,labels,finish_reason,error\n"), "{table}");

    let templates = "-m bert --batch in.csv --template {{text_pair}} --text-pair {{prompt}} -o out.jsonl";
    run_in(folder.path(), templates).succeeds();
    let whole = read_lines(path("out.jsonl"));
    let alone = run_in(folder.path(), "-m bert -p =1+1 --text-pair boats").record();
    assert_eq!(whole[1]["labels"], alone["labels"]);
    std::fs::write(path("out.jsonl"), to_lines(&whole[..1])).unwrap();
    run_in(folder.path(), templates).words("--resume --lora bert-lora").fails(1, "other settings: lora");
    run_in(folder.path(), templates).arg("--resume").notes("resuming after 1 rows");
    assert_eq!(read_lines(path("out.jsonl"))[1]["labels"], alone["labels"]);
}

#[test]
fn a_classifier_is_held_to_names_or_numbers_of_labels_run_or_stored() {
    let folder = folder();
    let given = records(folder.path(), "-m bert");
    let index =
        |record: &Value| record["labels"].as_array().unwrap().iter().position(|one| one["label"] == record["text"]);
    let [_, second, _, last] = [0, 1, 2, 3].map(|row| index(&given[row]).unwrap());
    let answers = [given[0]["text"].clone(), json!(second), given[2]["text"].clone(), json!((last + 1) % 3)];
    let run = figures(folder.path(), "-m bert", answers.clone(), 0);
    assert_eq!((&run["accuracy"], &run["labels"]), (&json!(0.75), &json!(["billing", "shipping", "returns"])));
    std::fs::write(folder.path().join("stored.jsonl"), to_lines(&given)).unwrap();
    let stored = figures(folder.path(), "--records stored.jsonl --min accuracy=0.8", answers, 3);
    assert_eq!(
        ["accuracy", "macro_f1", "loss"].map(|key| &stored[key]),
        ["accuracy", "macro_f1", "loss"].map(|key| &run[key])
    );
    assert_eq!(figures(folder.path(), "-m bert", ["x", "0", "1", "3"].map(Value::from), 3)["errors"], 2);
}

#[test]
fn several_labels_are_judged_as_a_set() {
    let folder = folder();
    let config = folder.path().join("bert/config.json");
    tiny::edit_json(&config, |config| config["problem_type"] = "multi_label_classification".into());
    let given = records(folder.path(), "-m bert");
    let flags = |row: usize| Value::from_iter(numbers(&given[row]).iter().map(|&logit| u8::from(logit > 0.0)));
    assert_eq!(figures(folder.path(), "-m bert", [0, 1, 2, 3].map(flags), 0)["accuracy"], 1.0);
    let all = figures(folder.path(), "-m bert", [(); 4].map(|()| json!(["billing", "shipping", "returns"])), 0);
    let count = given.iter().flat_map(numbers).filter(|&logit| logit > 0.0).count();
    assert_eq!(all["recall"], count as f64 / 12.0);
}

#[test]
fn scores_entities_and_searches_have_their_own_figures() {
    let folder = folder();
    let scores = records(folder.path(), "-m bare --lora bare-reranker");
    let shifted = [0, 1, 2, 3].map(|row| json!(numbers(&scores[row])[0] + 2.0));
    let found = figures(folder.path(), "-m bare --lora bare-reranker --max rmse=2.1", shifted, 0);
    assert!(
        (found["rmse"].as_f64().unwrap() - 2.0).abs() < 1e-6 && found["spearman"] == 1.0 && found["accuracy"].is_null()
    );

    let tagged = records(folder.path(), "-m bert-tags");
    let mut answers = [0, 1, 2, 3].map(|row| tagged[row]["entities"].clone());
    let count = answers.iter().map(length).sum::<usize>() as f64;
    answers[0].as_array_mut().unwrap().push(json!([0, 1, "OTHER"]));
    let found = figures(folder.path(), "-m bert-tags", answers, 0);
    assert_eq!([&found["precision"], &found["recall"], &found["accuracy"]], [1.0, count / (count + 1.0), 0.75]);

    // Without the prompt for queries, a text finds itself first.
    std::fs::write(folder.path().join("more.txt"), "the fog\nsome ships\n").unwrap();
    let search = "-m bert-embed --prompt-name document --corpus more.txt";
    let found = figures(folder.path(), search, TEXTS.map(Value::from), 0);
    assert_eq!([&found["accuracy"], &found["recall_at_10"], &found["ndcg_at_10"]], [1.0; 3]);
    assert_eq!(figures(folder.path(), search, [1, 0, 2, 3].map(|row| json!([TEXTS[row]])), 0)["accuracy"], 0.5);
    run_in(folder.path(), "eval rows.jsonl --expect label -m bert-embed --min chrf=1")
        .fails(2, "no chrf for retrieval");
}

#[test]
fn an_embedder_is_held_to_the_likeness_of_pairs() {
    let folder = folder();
    let rows = "prompt,text_pair,score\nboats,boats,5\nboats,the harbour at night,1\n";
    std::fs::write(folder.path().join("pairs.csv"), rows).unwrap();
    let ran = run_in(folder.path(), "eval pairs.csv --expect score -m bert-embed --json").succeeds();
    assert_eq!(json_lines(&ran.stdout)[0]["setups"][0]["spearman"], 1.0);
}

#[test]
fn check_and_diff_notice_another_adapter() {
    let folder = folder();
    let cases = "[[case]]\nname = 'a'\nprompt = 'boats'\n[[case]]\nname = 'b'\nprompt = 'boats'\nembedding = true\n";
    std::fs::write(folder.path().join("suite.toml"), format!("version = 1\nmodel = 'bert'\n{cases}")).unwrap();
    run_in(folder.path(), "check --update suite.toml").succeeds();
    run_in(folder.path(), "check suite.toml").succeeds();
    let failed = run_in(folder.path(), "check suite.toml --lora bert-lora").exits(3).stdout;
    assert_eq!(failed.matches("the value at index").count(), 2, "{failed}");

    for model in ["bert", "bert-embed", "bert-tags"] {
        let record = run_in(folder.path(), "-p boats -m").arg(model).record();
        std::fs::write(folder.path().join("b.json"), record.to_string()).unwrap();
        let diff = |words| run_in(folder.path(), "diff --record b.json -m").arg(model).words(words);
        assert!(diff("-p boats").succeeds().stdout.starts_with("same"));
        assert!(diff("-p roads").exits(3).stdout.starts_with("cause: the prompt"));
    }
    let text = run_in(folder.path(), "diff -m bert -p boats --vs --lora bert-lora").exits(3).stdout;
    assert!(text.contains("logits up to"), "{text}");
}

#[test]
fn the_server_gives_the_shells_numbers_for_each_head_on_one_base() {
    let folder = folder();
    let modules = "serve -m bert-embed --alias base --lora-modules teams=bert-lora rank=bare-reranker";
    let served = Served::start(run_in(folder.path(), modules));

    let expected = records(folder.path(), "-m bert-embed");
    let reply = served.post("/v1/embeddings", json!({"input": TEXTS})).json();
    assert!(reply["data"].as_array().unwrap().iter().map(numbers).eq(expected.iter().map(numbers)));
    assert_eq!(
        reply["usage"]["prompt_tokens"],
        expected.iter().map(|record| length(&record["prompt_tokens"])).sum::<usize>()
    );
    let of_tokens = served.post("/v1/embeddings", json!({"input": expected[1]["prompt_tokens"]})).json();
    assert_eq!(numbers(&of_tokens["data"][0]), numbers(&expected[1]));
    let short = numbers(&served.post("/v1/embeddings", json!({"input": "a", "dimensions": 2})).json()["data"][0]);
    assert!(short.len() == 2 && (short[0].hypot(short[1]) - 1.0).abs() < 1e-6);

    let expected = &records(folder.path(), "-m bert-embed --lora bert-lora")[2];
    let reply = served.post("/classify", json!({"model": "teams", "input": TEXTS})).json();
    assert_eq!(
        [&reply["data"][2]["label"], &reply["data"][2]["probs"][1]],
        [&expected["text"], &expected["labels"][1]["probability"]]
    );

    let pairs = TEXTS.map(|text| json!({"prompt": "ships", "text_pair": text}));
    let mut expected = run_in(folder.path(), "-m bert-embed --lora bare-reranker").rows(&pairs);
    expected.sort_by(|a, b| numbers(b)[0].total_cmp(&numbers(a)[0]));
    for path in ["/rerank", "/v1/rerank"] {
        let reply =
            served.post(path, json!({"model": "rank", "query": "ships", "documents": TEXTS, "top_n": 3})).json();
        let entry = |record: &Value| {
            let (score, text) = (&record["labels"][0]["probability"], &record["settings"]["text_pair"]);
            json!({"index": record["id"].as_u64().unwrap() - 1, "relevance_score": score, "document": {"text": text}})
        };
        assert_eq!(reply["results"], Value::from_iter(expected[..3].iter().map(entry)));
    }

    served.post(TEXT, json!({"prompt": "a"})).refuses(400, "an embedder");
    served.post("/classify", json!({"input": "a"})).refuses(400, "not labels");
    served.post("/rerank", json!({"model": "teams", "query": "a", "documents": ["b"]})).refuses(400, "has 3");
    served.post("/v1/embeddings", json!({"input": ["a", article()]})).refuses(400, "at index 1: the text has");
    served.post("/v1/embeddings", json!({"input": "a", "temperature": 0})).refuses(400, "temperature");
    served.post("/v1/embeddings", json!({"input": [99_999]})).refuses(400, "99999");
    served.post("/v1/embeddings", json!({"input": []})).refuses(400, "not empty");
    served.post("/v1/embeddings", json!({"input": vec!["a"; 2049]})).refuses(400, "limit of 2048");
    assert_eq!(length(&served.post("/v1/embeddings", json!({"input": vec!["a"; 2048]})).json()["data"]), 2048);
    served.stop();
}
