//! Chat completions, the Responses API and the Messages API give the same reply, whole and streamed.

use serde_json::{Value, json};

use crate::common::puppet::{CHATML, puppet};
use crate::common::served::{CHAT, Served};
use crate::common::*;

const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const ARGUMENTS: &str = r#"{"city":"Rome","days":2}"#;

fn serve(words: &str) -> (Served, tempfile::NamedTempFile) {
    let call = [
        "<tool_call>\n{\"name\": \"find\", ",
        "\"arguments\": {\"city\": \"Ro",
        "me\", \"days\": 2}}",
        "\n</tool_call>",
    ];
    let model = puppet(
        &[&["<think>", "Let me", " see.", "</think>", "\n\nOne", " moment.\n"], &call[..]].concat(),
        &[],
        CHATML,
    );
    (Served::start(runner("serve --temp 0 --spec none").words(words).flag("-m", model.path())), model)
}

fn with(mut body: Value, key: &str, value: Value) -> Value {
    body[key] = value;
    body
}

/// Those of a stream whose events are named after their types.
fn events(server: &Served, route: &str, body: &Value) -> Vec<Value> {
    let stream = server.post(route, with(body.clone(), "stream", json!(true))).body;
    let event = |text: &str| {
        let (name, data) = text.split_once("\ndata: ").expect(&stream);
        let data: Value = serde_json::from_str(data).unwrap();
        assert_eq!(name.strip_prefix("event: "), data["type"].as_str());
        data
    };
    stream.split_terminator("\n\n").map(event).collect()
}

fn pieces<'a>(chunks: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Vec<&'a str> {
    chunks.into_iter().filter_map(|chunk| chunk.pointer(pointer)?.as_str()).filter(|text| !text.is_empty()).collect()
}

fn chat_body() -> Value {
    let tools = json!([{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]);
    json!({"messages": [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi"}], "tools": tools})
}

#[test]
fn a_chat_streams_each_part_with_its_log_probabilities_as_it_comes() {
    let (server, _model) = serve("");
    let body = with(chat_body(), "logprobs", json!(true));
    let whole = server.post(CHAT, body.clone()).json();
    let choice = &whole["choices"][0];
    assert_eq!(
        (&choice["finish_reason"], &whole["usage"]["completion_tokens_details"]["reasoning_tokens"]),
        (&json!("tool_calls"), &json!(3))
    );
    let chunks = server.post(CHAT, with(body, "stream", json!(true))).chunks();
    assert_eq!(pieces(&chunks, "/choices/0/delta/reasoning_content"), ["Let me", " see."]);
    assert_eq!(pieces(&chunks, "/choices/0/delta/content"), ["One", " moment."]);
    assert_eq!(pieces(&chunks, "/choices/0/delta/tool_calls/0/id"), [&choice["message"]["tool_calls"][0]["id"]]);
    let arguments = pieces(&chunks, "/choices/0/delta/tool_calls/0/function/arguments");
    assert!(arguments.len() > 1 && arguments.concat() == ARGUMENTS, "{arguments:?}");
    let lists: Vec<_> =
        chunks.iter().filter_map(|chunk| chunk["choices"][0]["logprobs"]["content"].as_array().cloned()).collect();
    assert_eq!(pieces(&lists[0], "/token"), ["<think>", "Let me"]);
    assert_eq!(json!(lists.concat()), choice["logprobs"]["content"]);
}

/// The prompt's length in a chat that has had one round of the tool.
fn prompt_after_a_round(server: &Served) -> Value {
    let mut body = chat_body();
    let mut message = server.post(CHAT, body.clone()).json()["choices"][0]["message"].take();
    message["tool_calls"][0]["id"] = "1".into();
    body["messages"]
        .as_array_mut()
        .unwrap()
        .extend([message, json!({"role": "tool", "tool_call_id": "1", "content": "Sun"})]);
    let tokens = server.post(CHAT, body.clone()).json()["usage"]["prompt_tokens"].take();
    assert_eq!(server.post("/tokenize", body).json()["count"], tokens);
    tokens
}

#[test]
fn the_responses_api_is_a_translation_of_the_chat() {
    let (server, _model) = serve("");
    let tools = json!([{"type": "function", "name": "find", "parameters": {"type": "object"}}]);
    let body = json!({"instructions": "Be kind.", "input": "Hi", "tools": tools, "store": true});
    let whole = server.post(RESPONSES, body.clone()).json();
    let streamed = events(&server, RESPONSES, &body);
    assert!(streamed.iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
    assert_eq!(pieces(&streamed, "/delta").concat(), format!("Let me see.One moment.{ARGUMENTS}"));
    for response in [&whole, &streamed.last().unwrap()["response"]] {
        let output = response["output"].as_array().unwrap();
        assert_eq!(pieces(output, "/type"), ["reasoning", "message", "function_call"]);
        assert_eq!(
            [pieces(output, "/content/0/text"), pieces(output, "/arguments")].concat(),
            ["Let me see.", "One moment.", ARGUMENTS]
        );
        assert_eq!(response["status"], "completed");
    }
    let result = json!({"type": "function_call_output", "call_id": whole["output"][2]["call_id"], "output": "Sun"});
    let input = [
        &[json!({"role": "user", "content": [{"type": "input_text", "text": "Hi"}]})],
        &whole["output"].as_array().unwrap()[..],
        &[result],
    ]
    .concat();
    assert_eq!(
        server.post(RESPONSES, with(body.clone(), "input", input.into())).json()["usage"]["input_tokens"],
        prompt_after_a_round(&server)
    );

    let short = server.post(RESPONSES, with(body.clone(), "max_output_tokens", json!(8))).json();
    assert_eq!((&short["incomplete_details"]["reason"], length(&short["output"])), (&json!("max_output_tokens"), 2));
    let format = json!({"format": {"type": "json_schema", "name": "n", "schema": {"const": 7}}});
    let formatted = server.post(RESPONSES, json!({"input": "Hi", "text": format})).json();
    assert_eq!(formatted["output"].as_array().unwrap().last().unwrap()["content"][0]["text"], "7");
    server.post(RESPONSES, with(body, "previous_response_id", json!("resp_1"))).refuses(400, "stores nothing");
}

#[test]
fn the_messages_api_is_a_translation_of_the_chat() {
    let (server, _model) = serve("");
    let question = json!({"role": "user", "content": "Hi"});
    let tools = json!([{"name": "find", "input_schema": {"type": "object"}}]);
    let body = json!({"system": [{"type": "text", "text": "Be kind."}], "messages": [question], "tools": tools, "max_tokens": 99});
    let whole = server.post(MESSAGES, body.clone()).json();
    let call = json!({"type": "tool_use", "id": whole["content"][2]["id"], "name": "find", "input": {"city": "Rome", "days": 2}});
    let content = json!([{"type": "thinking", "thinking": "Let me see.", "signature": ""}, {"type": "text", "text": "One moment."}, call]);
    assert_eq!((&whole["content"], &whole["stop_reason"]), (&content, &json!("tool_use")));
    let streamed = events(&server, MESSAGES, &body);
    let joined = ["thinking", "text", "partial_json", "stop_reason"]
        .map(|key| pieces(&streamed, &format!("/delta/{key}")).concat());
    assert_eq!(joined, ["Let me see.", "One moment.", ARGUMENTS, "tool_use"]);

    let result =
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": "Sun"}]});
    let second = with(body.clone(), "messages", json!([question, {"role": "assistant", "content": content}, result]));
    assert_eq!(server.post("/v1/messages/count_tokens", second).json()["input_tokens"], prompt_after_a_round(&server));
    let stopped = server.post(MESSAGES, with(body, "stop_sequences", json!(["see", " mom"]))).json();
    assert_eq!(
        [&stopped["content"][1]["text"], &stopped["stop_reason"], &stopped["stop_sequence"]],
        ["One", "stop_sequence", " mom"]
    );
}

#[test]
fn an_error_has_its_apis_form_and_names_the_field() {
    let (server, _model) = serve("");
    let error = |route: &str, body: Value| {
        let reply = server.post(route, body);
        assert_eq!(reply.status, 400, "{}", reply.body);
        serde_json::from_str::<Value>(&reply.body).unwrap()
    };
    let wrong = [
        ("temperature", json!(-1)),
        ("max_completion_tokens", json!("many")),
        ("verbosity", json!("all")),
        ("reasoning_effort", json!("huge")),
        ("tool_choice", json!({"type": "function", "function": {"name": "absent"}})),
        ("response_format", json!({"type": "json_schema", "json_schema": {"schema": {"type": "colour"}}})),
        ("guided_regex", json!("(")),
        ("messages", json!([{"role": "cat", "content": "Hi"}])),
        ("audio", json!({})),
    ];
    for (field, value) in wrong {
        assert_eq!(error(CHAT, with(chat_body(), field, value))["error"]["param"], field);
    }
    assert_eq!(
        error(RESPONSES, json!({"input": "Hi", "max_output_tokens": -7}))["error"]["param"],
        "max_output_tokens"
    );
    assert_eq!(error(RESPONSES, json!({"input": "Hi", "tools": [{"type": "web_search"}]}))["error"]["param"], "tools");
    let image = error(MESSAGES, json!({"messages": [{"role": "user", "content": [{"type": "image"}]}]}));
    assert_eq!([&image["type"], &image["error"]["type"]], ["error", "invalid_request_error"]);
    let (locked, _model) = serve("--api-key secret");
    assert!(
        locked.post(MESSAGES, json!({})).body.starts_with(r#"{"type":"error","error":{"type":"authentication_error""#)
    );
}

#[test]
fn a_call_that_is_cut_off_is_begun_at_most_once_and_ends_as_content() {
    let model =
        puppet(&["<tool_call>", "{\"name\": \"find\", \"arguments\": {\"city\": \"Ro"], &["<tool_call>"], CHATML);
    let server = Served::start(runner("serve --temp 0").flag("-m", model.path()));
    let chunks = server.post(CHAT, with(chat_body(), "stream", json!(true))).chunks();
    assert_eq!(pieces(&chunks, "/choices/0/delta/tool_calls/0/function/name"), ["find"]);
    assert!(pieces(&chunks, "/choices/0/delta/content").concat().ends_with("\"Ro"));
    assert_eq!(pieces(&chunks, "/choices/0/finish_reason"), ["stop"]);
    for (is_eager, blocks) in [(false, &["text"][..]), (true, &["tool_use", "text"])] {
        let tools = json!([{"name": "find", "input_schema": {"type": "object"}, "eager_input_streaming": is_eager}]);
        let body = json!({"messages": [{"role": "user", "content": "Hi"}], "tools": tools});
        assert_eq!(pieces(&events(&server, MESSAGES, &body), "/content_block/type"), blocks);
    }
}
