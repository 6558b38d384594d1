//! A chat's record has the reply as a message, and the shell, batches and `eval` go by it.

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::common::puppet::{CHATML, puppet};
use crate::common::rewrite::rewritten;
use crate::common::*;

const THINKS: [&str; 2] = ["<think>", "</think>"];

fn tools(strict: bool) -> Value {
    let parameters = json!({"type": "object", "properties": {"count": {"type": "integer", "minimum": 1, "maximum": 9}}, "required": ["count"]});
    json!([{"type": "function", "function": {"name": "find", "parameters": parameters, "strict": strict}}, {"type": "function", "function": {"name": "ping"}}])
}

fn call(name: &str, arguments: &str) -> String {
    format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>")
}

fn ask(model: &NamedTempFile, mut row: Value) -> Value {
    if row["messages"].is_null() {
        row["messages"] = json!([{"role": "user", "content": "Hi"}]);
    }
    let record = on(model, "--temp 0 -n 200").rows(&[row]).remove(0);
    assert_eq!(record["error"], Value::Null);
    record
}

fn calls_of(record: &Value) -> Vec<String> {
    let calls = record["message"]["tool_calls"].as_array().into_iter().flatten().map(|call| &call["function"]);
    calls.map(|call| format!("{}{}", call["name"].as_str().unwrap(), call["arguments"].as_str().unwrap())).collect()
}

fn prompt_of(record: &Value) -> String {
    let bytes =
        record["prompt_tokens"].as_array().unwrap().iter().filter_map(|token| u8::try_from(token.as_u64()?).ok());
    String::from_utf8(bytes.collect()).unwrap()
}

#[test]
fn stop_strings_and_constraints_apply_after_the_thinking() {
    let model = puppet(&["<think>", "One.\n\nTwo.", "</think>", "\n\n", "[7]", "\n\nMore"], &THINKS, CHATML);
    let stopped = ask(&model, json!({"stop": "\n\n"}));
    let message =
        json!({"role": "assistant", "content": "[7]", "reasoning_content": "One.\n\nTwo.", "tool_calls": null});
    assert_eq!((&stopped["message"], &stopped["stop_string"]), (&message, &json!("\n\n")));
    for constraint in [
        json!({"json_schema": {"const": [7]}}),
        json!({"guided_choice": ["[7]", "b"]}),
        json!({"structured_outputs": {"regex": r"\[7\]"}}),
    ] {
        assert_eq!(ask(&model, constraint)["message"], message);
    }
    assert_eq!(ask(&model, json!({"regex": r"\[7\]", "num_beams": 2}))["message"], message);
    assert_eq!(on(&model, r#"--chat -p Hi --temp 0 -j {"const":[7]}"#).succeeds().stdout, "[7]\n");
    assert_eq!(on(&model, "-p Hi --temp 0").record()["message"], Value::Null);
}

#[test]
fn calls_are_read_if_they_are_offered_and_malformed_ones_are_content() {
    let [first, second] = [call("find", r#"{"count": 2}"#), call("ping", "{}")];
    let model = puppet(&["Sure.\n", &first, "\n", &second], &[], CHATML);
    let both = ask(&model, json!({"tools": tools(false)}));
    assert_eq!(
        (calls_of(&both), &both["message"]["content"]),
        (vec![r#"find{"count":2}"#.into(), "ping{}".into()], &json!("Sure."))
    );
    assert_eq!(calls_of(&ask(&model, json!({"read_calls": true}))), calls_of(&both));
    assert_eq!(
        calls_of(&ask(&model, json!({"tools": tools(false), "parallel_tool_calls": false}))),
        calls_of(&both)[..1]
    );
    let flags = on(&model, "-p Hi --temp 0 --parallel-tool-calls false --read-calls --chat").record();
    assert_eq!(calls_of(&flags), calls_of(&both)[..1]);
    for row in [json!({}), json!({"tools": tools(false), "tool_choice": "none"})] {
        let record = ask(&model, row);
        assert_eq!((&record["message"]["content"], calls_of(&record)), (&record["text"], Vec::new()));
    }
    let broken = ask(&puppet(&[&call("find", r#"{"count": }"#)], &[], CHATML), json!({"tools": tools(false)}));
    assert!(calls_of(&broken).is_empty() && broken["message"]["content"].as_str().unwrap().contains(r#"{"count": }"#));
}

#[test]
fn a_required_named_or_strict_call_is_constrained_in_the_models_own_form() {
    let forms: [(&str, &[&str]); 6] = [
        ("<tool_call>", &["<tool_call>", "</tool_call>"]),
        ("<tool_call> <function= <parameter=", &["<tool_call>", "</tool_call>"]),
        ("<|tool_call>", &["<|tool_call>", "<tool_call|>", "<|\"|>"]),
        ("<|tool_call_start|>", &["<|tool_call_start|>", "<|tool_call_end|>"]),
        ("[TOOL_CALLS] [ARGS]", &["[TOOL_CALLS]", "[ARGS]"]),
        ("<|tool_call|>", &["<|tool_call|>"]),
    ];
    let is_right = |record: &Value| matches!(&calls_of(record)[..], [call] if (1..=9).any(|count| *call == format!("find{{\"count\":{count}}}")));
    for (signs, special) in forms {
        let template = format!("{{# {signs} #}}{CHATML}");
        let special = [special, &THINKS].concat();
        let model = puppet(&["<think>", "Hm.", "</think>", "No call."], &special, &template);
        let named = ask(
            &model,
            json!({"tools": tools(false), "tool_choice": {"type": "function", "function": {"name": "find"}}}),
        );
        assert!(is_right(&named) && named["message"]["reasoning_content"] == "Hm.", "{signs}: {named}");
        assert!(named["tokens"].as_array().unwrap().contains(&json!(258)), "{signs}: {named}");
        let required =
            ask(&model, json!({"tools": [tools(false)[1]], "tool_choice": "required", "parallel_tool_calls": false}));
        assert_eq!(calls_of(&required), ["ping{}"], "{signs}");
        let parameters = json!({"properties": {"o": {"properties": {"a:b": {"const": 1}}, "required": ["a:b"], "type": "object"}}, "required": ["o"]});
        let odd =
            ask(&model, json!({"tools": [{"name": "f", "parameters": parameters}], "tool_choice": {"name": "f"}}));
        assert_eq!(calls_of(&odd), [r#"f{"o":{"a:b":1}}"#], "{signs}");
        assert_eq!(ask(&model, json!({"tools": tools(true)}))["message"]["content"], "No call.", "{signs}");

        let eager = puppet(&["Well.", special[0], "junk"], &special, &template);
        let strict = ask(&eager, json!({"tools": [tools(true)[0]], "parallel_tool_calls": false}));
        assert!(is_right(&strict) && strict["message"]["content"] == "Well.", "{signs}: {strict}");
    }
}

#[test]
fn a_history_reaches_the_template_in_the_form_that_it_takes() {
    let history = |arguments: Value| {
        let call = json!({"id": "1", "type": "function", "function": {"arguments": arguments, "name": "ping"}});
        let answer = json!({"role": "assistant", "content": null, "reasoning": "Why.", "tool_calls": [call]});
        json!({"tools": tools(false), "messages": [{"role": "developer", "content": "A"}, answer, {"role": "tool", "content": "B"}]})
    };
    let model = puppet(&["ok"], &[], CHATML);
    let prompts =
        [json!(""), json!("{}"), json!({}), Value::Null].map(|arguments| prompt_of(&ask(&model, history(arguments))));
    assert!(prompts.iter().all(|prompt| *prompt == prompts[0]), "{prompts:?}");
    assert!(
        prompts[0].contains("system\nA") && prompts[0].contains(r#"Why.[{"name": "ping", "arguments": {}}]"#),
        "{}",
        prompts[0]
    );

    let as_deepseek = "{{ tools | length if tools }}{% for m in messages if m.content is none %}{% for c in m.tool_calls %}\
        {{ c.function.name + '=' + c.function.arguments }}{% endfor %}{% endfor %}.";
    assert_eq!(prompt_of(&ask(&puppet(&["ok"], &[], as_deepseek), history(json!({})))), "2ping={}.");

    let strict = "{% for m in messages %}{% if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}\
        {{ m.content }};{% for c in m.tool_calls or [] %}{{ c.function.arguments.items() | list }}{% endfor %}{% endfor %}{{ tools | length if tools }}";
    let strict = puppet(&["ok"], &[], strict);
    let turns =
        [("system", "A"), ("user", "B"), ("developer", "C")].map(|(role, text)| json!({"role": role, "content": text}));
    assert_eq!(prompt_of(&ask(&strict, json!({"messages": turns}))), "A\n\nC;B;");
    on(&strict, "--batch -").stdin(to_lines(&[history(json!("{\"a"))])).fails(3, "not a JSON object");

    let with_two =
        rewritten(model.path(), |metadata, _| _ = metadata.set(text::keys::TOOL_TEMPLATE, "Use {{ tools | length }}"));
    assert_eq!(prompt_of(&ask(&with_two, json!({"tools": tools(false)}))), "Use 2");
    assert_eq!(prompt_of(&ask(&with_two, json!({}))), prompt_of(&ask(&model, json!({}))));

    let shows_variables = puppet(&["ok"], &[], "{{ reasoning_effort }} {{ enable_thinking }}");
    for (effort, prompt) in [("none", "none False"), ("high", "high True")] {
        assert_eq!(prompt_of(&ask(&shows_variables, json!({"reasoning_effort": effort}))), prompt);
    }
}

#[test]
fn eval_judges_the_content_or_the_calls() {
    let scores = |model: &NamedTempFile, answers: &[Value], tools: Value| {
        let row = |answer: &Value| json!({"messages": [{"role": "user", "content": "Hi"}, answer], "tools": tools});
        let file = NamedTempFile::with_suffix(".jsonl").unwrap();
        std::fs::write(&file, to_lines(&Vec::from_iter(answers.iter().map(row)))).unwrap();
        let printed = runner("eval --json").arg(file.path()).flag("-m", model.path()).succeeds().stdout;
        let setup = serde_json::from_str::<Value>(&printed).unwrap()["setups"][0].take();
        json!(["accuracy", "right_tool", "right_arguments", "json_valid"].map(|key| &setup[key]))
    };
    let says = |text: &str| json!({"role": "assistant", "content": text});
    let calls = |name: &str, arguments: Value| json!({"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": name, "arguments": arguments}}]});
    let thinker = puppet(&["<think>", "Hm.", "</think>", "\n\nbilling"], &[], CHATML);
    let texts = [says("billing"), says("<think>Other.</think>billing"), says("Hm."), says("sales")];
    assert_eq!(scores(&thinker, &texts, Value::Null), json!([0.5, null, null, null]));

    let caller = puppet(&[&call("find", r#"{"count": 2}"#)], &[], CHATML);
    let answers = [
        calls("find", json!("{\"count\": 2.0}")),
        says(&call("find", r#"{"count":2}"#)),
        calls("find", json!({"count": 3})),
        calls("ping", json!({})),
    ];
    for tools in [tools(false), Value::Null] {
        assert_eq!(scores(&caller, &answers, tools.clone()), json!([0.5, 0.75, 0.5, 1.0]));
        assert_eq!(scores(&thinker, &answers, tools), json!([0.0, 0.0, 0.0, 0.0]));
    }
}

#[test]
fn a_batch_lines_model_is_an_adapter_or_gets_a_warning() {
    let adapter = tiny::folder("llama-lora");
    let line = |model: Value| json!({"custom_id": "a", "url": "/v1/completions", "body": {"model": model, "prompt": "Hi", "logprobs": 0}});
    let command = || on(tiny::model("llama"), "-n 4 --temp 0");
    let expected = command().flag("--lora", &adapter).flag("-p", "Hi").record();
    assert_eq!(command().rows(&[line(json!(adapter))])[0]["record"]["logprobs"], expected["logprobs"]);
    command().words("--batch -").stdin(to_lines(&[line(json!("support"))])).notes("not the path of an adapter");
}
