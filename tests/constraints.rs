//! Constrained output.

use regex::Regex;
use serde_json::{Value, json};

use crate::common::*;

fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).unwrap().is_match(text)
}

/// Sampled from a random model, which follows no rule by itself.
fn texts(name: &str, flag: &str, constraint: &str) -> Vec<String> {
    let rows: Vec<_> = (0..12).map(|seed| json!({"prompt": "go", "seed": seed})).collect();
    let records = on(tiny::model(name), "-n 400 --temp 1.5").flag(flag, constraint).rows(&rows);
    let finished = records.iter().filter(|record| record["finish_reason"] == "eos");
    let texts: Vec<_> = finished.map(|record| record["text"].as_str().unwrap().to_owned()).collect();
    assert!(texts.len() >= 6, "{constraint}");
    texts
}

#[test]
fn json_follows_its_schema() {
    let properties = json!({"kind": {"enum": ["é", "b"]}, "list": {"type": "array", "items": {"type": "integer", "minimum": 3, "maximum": 9}, "maxItems": 3}});
    let schema = json!({"type": "object", "properties": properties, "required": ["kind", "list"], "additionalProperties": false});
    for text in texts("llama", "-j", &schema.to_string()) {
        let value: Value = serde_json::from_str(&text).unwrap();
        assert!((value["kind"] == "é" || value["kind"] == "b") && length(&value["list"]) <= 3, "{text}");
        assert!(value["list"].as_array().unwrap().iter().all(|item| (3..=9).contains(&item.as_i64().unwrap())));
    }
}

#[test]
fn a_regex_holds_for_the_text_as_printed() {
    for name in ["llama", "mistral", "t5"] {
        for text in texts(name, "--regex", "(the|a) [a-e]{2,5}") {
            assert!(matches("^(the|a) [a-e]{2,5}$", &text), "{name}: {text:?}");
        }
    }
}

#[test]
fn gbnf_keeps_its_meaning_where_a_greedy_lexer_would_not() {
    let regular =
        "# comment\nroot ::= word \"a\" (\n  \"\\x21\" | [^\\x00-}\\x7f-\\U0010ffff] |\n)\nword ::= [a-b]{1,3}";
    assert!(texts("llama", "--grammar", regular).iter().all(|text| matches("^[ab]{1,3}a[!~]?$", text)));
    for text in texts("llama", "--grammar", "root ::= \"(\" root \")\" | [a-b]{1,3} \"a\"") {
        assert!(
            matches(r"^\(*[ab]{1,3}a\)*$", &text) && text.matches('(').count() == text.matches(')').count(),
            "{text}"
        );
    }
}

#[test]
fn beams_are_constrained_too() {
    let record =
        on(tiny::model("llama"), "-p go -n 20 --num-beams 3 --num-return-sequences 3 --regex [0-9]{3}").record();
    for output in record["alternatives"].as_array().unwrap().iter().chain([&record]) {
        assert!(matches("^[0-9]{3}$", output["text"].as_str().unwrap()));
    }
}

#[test]
fn what_cannot_be_met_is_said() {
    let start = || on(tiny::model("llama"), "-p go");
    start()
        .words("-n 2")
        .flag("-j", r#"{"type": "object", "required": ["long name"]}"#)
        .notes("cut off by the length limit");
    on(real(FLAN, "f32"), "-p go")
        .flag("-j", r#"{"type": "object"}"#)
        .fails(1, "needs `{` next, which this model's vocabulary cannot spell");
    start().flag("--grammar", "root ::= other").fails(1, "does not define the rule `other`");
    start().flag("--grammar", "root ::= \"a\"\nx ::= [z-a]").fails(1, "line 2");
    start().flag("--grammar", format!("root ::= {}", "(".repeat(50_000))).fails(1, "nesting");
    start().flag("--regex", "(").fails(1, "constraint cannot be used");
    start().flag("-j", "{").fails(2, "not valid JSON");
}
