//! What a chat template writes for a message reads back as that message, however it is cut into pieces.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};
use text::reply::{Delta, Format, Options, Reader, Reply};
use text::{ChatTemplate, Encoding, TextOptions, TextStream, Tokenizer};

use crate::common::puppet::{END, vocabulary};
use crate::common::*;

const AS_IT_IS: Encoding = Encoding { bos: false, eos: false, parse_special: true };

/// For each family's form, its markers, and Jinja that writes the thinking and the calls `m.tool_calls`.
const FORMS: [(&[&str], &str, &str); 6] = [
    (
        &["<think>", "</think>", "<tool_call>", "</tool_call>"],
        "<think>\n{{ m.reasoning_content }}\n</think>\n\n",
        "{% for c in m.tool_calls %}{{ '\n' }}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}",
    ),
    (
        &["<think>", "</think>", "<tool_call>", "</tool_call>"],
        "<think>\n{{ m.reasoning_content }}\n</think>\n\n",
        "{% for c in m.tool_calls %}{{ '\n' }}<tool_call>\n<function={{ c.function.name }}>\n{% for k, v in c.function.arguments | items %}\
         <parameter={{ k }}>\n{{ v | tojson if v is mapping or v is iterable and v is not string else v }}\n</parameter>\n{% endfor %}\
         </function>\n</tool_call>{% endfor %}",
    ),
    (
        &["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>"],
        "<|channel>thought\n{{ m.reasoning_content }}\n<channel|>",
        "{% macro bare(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}{% for k, x in v | items %}{{ k }}:{{ bare(x) }}\
         {{ '' if loop.last else ',' }}{% endfor %}{{ '}' }}{% elif v is iterable and v is not none %}[{% for x in v %}{{ bare(x) }}{{ '' if loop.last else ',' }}\
         {% endfor %}]{% else %}{{ v | tojson }}{% endif %}{% endmacro %}\
         {% for c in m.tool_calls %}<|tool_call>call:{{ c.function.name }}{{ bare(c.function.arguments) }}<tool_call|>{% endfor %}",
    ),
    (
        &["<think>", "</think>", "<|tool_call_start|>", "<|tool_call_end|>"],
        "<think>{{ m.reasoning_content }}</think>",
        "<|tool_call_start|>[{% for c in m.tool_calls %}{{ c.function.name }}({% for k, v in c.function.arguments | items %}\
         {{ k }}={{ v | tojson if v is string else v }}{{ '' if loop.last else ', ' }}{% endfor %}){{ '' if loop.last else ', ' }}{% endfor %}]<|tool_call_end|>",
    ),
    (
        &["[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"],
        "[THINK]{{ m.reasoning_content }}[/THINK]",
        "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}{% endfor %}",
    ),
    (
        &["<|tool_call|>"],
        "<think>{{ m.reasoning_content }}</think>",
        "<|tool_call|>{{ m.tool_calls | map(attribute='function') | list | tojson }}",
    ),
];

/// The parts of a message that a test compares.
fn summary(reasoning: &str, content: &str, calls: Vec<(String, String)>) -> Value {
    let call = |(name, arguments): (String, String)| json!({"name": name, "arguments": serde_json::from_str::<Value>(&arguments).unwrap()});
    json!({"reasoning_content": reasoning, "content": content, "calls": Vec::from_iter(calls.into_iter().map(call))})
}

/// Also checks that the deltas add up to the reply.
fn checked(reply: &Reply, deltas: &[Delta]) -> Value {
    let (mut reasoning, mut content, mut calls) = (String::new(), String::new(), Vec::new());
    for delta in deltas {
        match delta {
            Delta::Reasoning(text) => reasoning += text,
            Delta::Content(text) => content += text,
            Delta::Call { name, .. } => calls.push((name.clone(), String::new())),
            Delta::Arguments(text) => calls.last_mut().unwrap().1 += text,
            Delta::CallEnd { is_valid: false } => _ = calls.pop(),
            _ => {}
        }
    }
    let whole = reply.calls.iter().map(|call| (call.name.clone(), call.arguments.clone())).collect();
    assert_eq!((&reasoning, &content, &calls), (&reply.reasoning, &reply.content, &whole));
    summary(&reasoning, &content, calls)
}

/// What the reply `output` to `prompt` reads as: a token at a time with `special` tokens, and as text in random pieces.
fn read(case: &Value, random: &mut StdRng) -> [Value; 2] {
    let text = |key: &str| case[key].as_str().unwrap();
    let reader_with = |special: &[&str]| {
        let tokenizer = Arc::new(Tokenizer::load(&vocabulary(special, &[])).unwrap());
        let format = Format::new(text("template"), case["response_template"].as_str(), Some(tokenizer.clone()));
        let mut options = Options::default();
        options.reads_calls = true;
        options.tools = case["tools"].as_array().unwrap().clone();
        let mut reader = Reader::new(&format.unwrap().into(), options);
        reader.follow(&tokenizer.encode(text("prompt"), AS_IT_IS).unwrap(), "");
        (tokenizer, reader)
    };

    let special: Vec<_> =
        case["special"].as_array().unwrap().iter().filter_map(Value::as_str).filter(|token| *token != END).collect();
    let (tokenizer, reader) = reader_with(&special);
    let mut stream = TextStream::new(TextOptions::default()).read_by(Some(reader));
    let mut deltas = Vec::new();
    for token in tokenizer.encode(text("output"), AS_IT_IS).unwrap() {
        stream.push(&tokenizer, token, false);
        deltas.extend(stream.take_deltas());
    }
    let (reply, last) = stream.take_reply(false).unwrap();
    let of_tokens = checked(&reply, &[deltas, last].concat());

    let (_, mut reader) = reader_with(&[]);
    let mut deltas = Vec::new();
    let mut rest = text("output");
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.ceil_char_boundary(random.random_range(1..12)));
        reader.push_text(piece);
        deltas.extend(reader.take_deltas());
    }
    let (reply, last) = reader.finish(false);
    [of_tokens, checked(&reply, &[deltas, last].concat())]
}

fn sentence(random: &mut StdRng) -> String {
    let words = [
        "Paris",
        "7",
        "true",
        "a < b",
        "{x}",
        "[1]",
        "it's",
        "\"q\"",
        "東京🙂",
        "a\\b",
        "x,\ny",
        "f(1)",
        "None",
        "0.5",
    ];
    Vec::from_iter((0..random.random_range(1..4)).map(|_| *words.choose(random).unwrap())).join(" ")
}

fn random_call(random: &mut StdRng) -> Value {
    let values = [
        ("text", json!(sentence(random))),
        ("count", json!(random.random_range(-9..1_000_000))),
        ("share", json!(0.25)),
        ("flag", json!(random.random_bool(0.5))),
        ("maybe", if random.random_bool(0.5) { Value::Null } else { json!(3) }),
        ("unit", json!("12")),
        ("list", json!([sentence(random), 2, {"deep": false}])),
    ];
    let arguments: Map<_, _> =
        values.into_iter().filter(|_| random.random_bool(0.5)).map(|(key, value)| (key.into(), value)).collect();
    json!({"name": "look_up", "arguments": arguments})
}

#[test]
fn what_our_templates_write_reads_back() {
    let properties = json!({
        "text": {"type": "string"}, "count": {"$ref": "#/$defs/count"}, "share": {"type": "number"}, "flag": {"type": "boolean"},
        "maybe": {"oneOf": [{"type": "integer"}, {"type": "null"}]}, "unit": {"enum": ["12", "m"]}, "list": {"type": "array"},
    });
    let parameters = json!({"type": "object", "properties": properties, "$defs": {"count": {"type": "integer"}}});
    let tools = json!([{"type": "function", "function": {"name": "look_up", "parameters": parameters}}]);
    let random = &mut StdRng::seed_from_u64(1);
    let tokenizer = Tokenizer::load(&vocabulary(&[], &[])).unwrap();
    for (special, thinking, calls) in FORMS {
        let template = format!(
            "{{% set m = messages[0] %}}{{% if m.reasoning_content %}}{thinking}{{% endif %}}{{{{ m.content }}}}{{% if m.tool_calls %}}{calls}{{% endif %}}"
        );
        let compiled = ChatTemplate::new(&template, &tokenizer).unwrap();
        for _ in 0..60 {
            let [reasoning, content] =
                [0, 1].map(|_| if random.random_bool(0.6) { sentence(random) } else { String::new() });
            let calls: Vec<_> = (0..random.random_range(0..3)).map(|_| random_call(random)).collect();
            let listed: Vec<_> = calls.iter().map(|call| json!({"function": call})).collect();
            let message = json!({"reasoning_content": reasoning, "content": content, "tool_calls": listed});
            let output = compiled.render(&[message], &Map::new()).unwrap();
            let case =
                json!({"template": template, "special": special, "tools": tools, "prompt": "Hi\n", "output": output});
            let expected = json!({"reasoning_content": reasoning, "content": content, "calls": calls});
            assert_eq!(read(&case, random), [expected.clone(), expected], "{output}");
        }
    }
}

#[test]
fn a_response_template_decides_how_a_reply_is_read() {
    let fields = json!({
        "thinking": {"open": "((", "close": "))", "content": "text"},
        "tool_calls": {"open_pattern": "@(?P<name>\\w+) ", "close": ";;", "repeats": true, "content": "json",
            "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}},
        "content": {"content": "text"},
    });
    let response_template = json!({"start_anchor": "Bot:", "fields": fields}).to_string();
    let output = r#"Hm. )) Well <think>. @f {"a": ";;"};;"#;
    let case = json!({"template": "", "response_template": response_template, "special": [], "tools": [], "prompt": "Bot: ((", "output": output});
    let expected = json!({"reasoning_content": "Hm.", "content": "Well <think>.", "calls": [{"name": "f", "arguments": {"a": ";;"}}]});
    assert_eq!(read(&case, &mut StdRng::seed_from_u64(1)), [expected.clone(), expected]);
}

#[test]
#[ignore = "scripts/round_trip.py runs it, on templates that are not ours"]
fn reads_the_cases_of_a_file() {
    let path = std::env::var("ROUND_TRIP_CASES").unwrap();
    let random = &mut StdRng::seed_from_u64(1);
    let results: Vec<_> = read_lines(&path).iter().map(|case| json!(read(case, random))).collect();
    assert!(!results.is_empty());
    std::fs::write(path, to_lines(&results)).unwrap();
}
