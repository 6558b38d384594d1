//! A row's data reaches the model and the scores as it is, and is never taken for a setting.

use serde_json::{Value, json};

use crate::common::*;

fn batch(words: &str, rows: &str) -> Runner {
    on(tiny::model("llama"), "--batch - -n 1 --temp 0").words(words).stdin(rows)
}

fn only_record(command: Runner) -> Value {
    json_lines(&command.succeeds().stdout).remove(0)
}

#[test]
fn under_a_template_only_the_key_settings_holds_settings() {
    let record = |row: Value| only_record(batch("--template {{city}}{{seed}}", &row.to_string()));
    let data = record(json!({"city": "Oslo", "temperature": 21.5, "seed": "rye"}));
    assert_eq!((&data["settings"]["temp"], &data["meta"]["temperature"]), (&json!(0.0), &json!(21.5)));
    assert_eq!(data["prompt_tokens"], only_record(batch("", r#"{"prompt": "Oslorye"}"#))["prompt_tokens"]);
    let set = record(json!({"city": "Oslo", "seed": "rye", "settings": {"temperature": 0.5}}));
    assert_eq!(set["settings"]["temp"], 0.5);
}

#[test]
fn a_near_miss_of_any_setting_is_an_error() {
    for key in ["top_logprob", "prompt_logprob", "response_fromat", "continue_final_mesage", "tgt_lng", "Top_Logprobs"]
    {
        let ran = batch("", &json!({"prompt": "a", key: 1}).to_string()).exits(3);
        assert!(json_lines(&ran.stdout)[0]["error"].as_str().unwrap().contains(key), "{}", ran.stdout);
    }
}

#[test]
fn a_long_integer_is_not_rounded() {
    const NUMBER: &str = "123456789012345678901234";
    let line = batch("--template {{order}}", &format!(r#"{{"order": {NUMBER}}}"#)).succeeds().stdout;
    assert!(line.contains(&format!(r#""meta":{{"order":{NUMBER}}}"#)), "{line}");
    let plain = only_record(batch("", &json!({"prompt": NUMBER}).to_string()));
    assert_eq!(json_lines(&line)[0]["prompt_tokens"], plain["prompt_tokens"]);
}

#[test]
fn a_null_is_false_in_a_template() {
    let template = "{{ instruction }}{% if input %} {{ input }}{% endif %}";
    let record = only_record(batch("", r#"{"instruction": "Hi", "input": null}"#).flag("--template", template));
    assert_eq!(record["prompt_tokens"], only_record(batch("", r#"{"prompt": "Hi"}"#))["prompt_tokens"]);
}

#[test]
fn tools_may_be_a_text_of_json() {
    let tools = json!([{"type": "function", "function": {"name": "clock", "parameters": {}}}]);
    let prompt = |tools: Value| {
        let row = json!({"messages": [{"role": "user", "content": "Time?"}], "tools": tools});
        only_record(batch("--chat-template chatml", &row.to_string()))["prompt_tokens"].take()
    };
    assert_eq!(prompt(tools.to_string().into()), prompt(tools));
}

#[test]
fn a_line_inside_a_quoted_cell_is_no_header() {
    let table = "id,prompt\n1,first\n2,\"Summarise:\n| name | prompt | answer |\n| a | b | c |\n\"\n";
    let file = made_once("header-in-cell.csv", |path| std::fs::write(path, table).unwrap());
    let records = json_lines(&on(tiny::model("llama"), "-n 1").flag("--batch", file).succeeds().stdout);
    assert_eq!(records.iter().map(|record| &record["id"]).collect::<Vec<_>>(), ["1", "2"]);
}

/// The scores of `given` texts against the `expected` ones, which are JSON.
fn scores(pairs: &[(&str, &str)]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, rows: Vec<Value>| {
        std::fs::write(folder.path().join(name), to_lines(&rows)).unwrap();
        folder.path().join(name)
    };
    let rows = write("rows.jsonl", (0..).zip(pairs).map(|(id, pair)| json!({"id": id, "y": pair.0})).collect());
    let records = write("out.jsonl", (0..).zip(pairs).map(|(id, pair)| json!({"id": id, "text": pair.1})).collect());
    let ran = runner("eval --expect y --json").arg(rows).flag("--records", records).succeeds();
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["setups"][0].take()
}

#[test]
fn texts_are_compared_as_people_read_them() {
    assert_eq!(scores(&[("cafe\u{301}", "caf\u{e9}")])["accuracy"], 1.0);
    assert_eq!(scores(&[(r#"{"a": 123456789012345678901}"#, r#"{"a": 123456789012345678999}"#)])["accuracy"], 0.0);
    assert_eq!(scores(&[("Привет мир", "привет, мир"), ("?", "x")])["rouge_l"], 1.0);
    assert_eq!(scores(&[("Цена выросла в 2024", "Кот умер в пять")])["rouge_l"], 0.25);
    assert_eq!(scores(&[("今天下雨", "今天天晴")])["rouge_l"], 0.5);
}

#[test]
fn shards_of_different_adapters_are_not_pooled() {
    let folder = tempfile::tempdir().unwrap();
    let [rows, first, second] = ["rows.csv", "1.jsonl", "2.jsonl"].map(|name| folder.path().join(name));
    std::fs::write(&rows, "prompt,y\na,x\nb,y\nc,x\nd,y\n").unwrap();
    let shard = |words: &str| on(tiny::model("llama"), "-n 2").flag("--batch", &rows).words(words);
    shard("--shard 1/2").flag("-o", &first).flag("--lora", tiny::folder("llama-lora")).succeeds();
    shard("--shard 2/2").flag("-o", &second).succeeds();
    runner("eval --expect y").arg(&rows).flag("--records", first).arg(second).fails(1, "lora");
}

#[test]
fn a_label_does_not_win_by_being_the_beginning_of_another() {
    let choose = |prompt: &str| {
        let labels = on(real(SMOL, "q8_0"), "").flag("--continuation", " 1").flag("--continuation", " 10");
        labels.flag("-p", prompt).record()["text"].take()
    };
    assert_eq!([choose("5, 6, 7, 8, 9,"), choose("5, 4, 3, 2,")], [" 10", " 1"]);
}

#[test]
fn labels_that_the_tokenizer_cannot_tell_apart_are_named() {
    let command = on(real(FLAN, "q8_0"), "-p Well? --continuation 猫 --continuation 犬");
    assert!(command.fails(1, "cannot tell").stderr.contains('犬'));
}

#[test]
fn files_that_are_no_text_are_named_for_what_they_are() {
    for (start, name) in [(&b"PK\x03\x04"[..], "a workbook"), (b"\x28\xb5\x2f\xfd\0", "compressed")] {
        on(tiny::model("llama"), "--batch -").stdin(start).fails(1, name);
    }
}
