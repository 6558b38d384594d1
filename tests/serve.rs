//! `runner serve` answers as the shell does, in OpenAI's forms.

use serde_json::{Value, json};

use crate::common::served::{CHAT, Served, TEXT};
use crate::common::*;

fn serve(model: &str, words: &str) -> Served {
    let adapter = |name: &str| format!("{name}={}", tiny::folder(&format!("llama-{name}")).display());
    let mut command = runner("serve --alias base").words(words).flag("-m", tiny::model(model));
    if model == "llama" {
        command = command.flag("--lora-modules", adapter("lora")).arg(adapter("dora"));
    }
    Served::start(command)
}

fn joined(chunks: &[Value], pointer: &str) -> String {
    chunks.iter().filter_map(|chunk| chunk.pointer(pointer)?.as_str()).collect()
}

/// One client's request, and the shell's command for the same.
fn mixed_client(number: usize) -> (&'static str, Value, Runner) {
    let prompt = format!("{} {}", &article()[..100 + number % 3 * 150], number / 2);
    let mut body = json!({"max_tokens": 6 + number % 9, "seed": number, "logprobs": true, "stream": number % 5 < 2});
    let mut shell =
        on(tiny::model("llama"), &format!("-n {} -s {number} -t 1", body["max_tokens"])).flag("-p", &prompt);
    match number % 4 {
        0 => {}
        3 => {
            body["lora"] = json!([{"id": 0, "scale": 0.5}, {"id": 1, "scale": 0}]);
            shell = shell.flag("--lora-scaled", format!("{}:0.5", tiny::folder("llama-lora").display()));
        }
        which => {
            let name = ["lora", "dora"][which - 1];
            body["model"] = name.into();
            shell = shell.flag("--lora", tiny::folder(&format!("llama-{name}")));
        }
    }
    for (remainder, key, value) in
        [(1, "temperature", json!(0)), (2, "num_beams", json!(2)), (3, "regex", json!("[a-m]+"))]
    {
        if number % 7 == remainder {
            shell = shell.flag(&format!("--{key}"), value.as_str().map_or(value.to_string(), String::from));
            body[key] = value;
        }
    }
    if number % 11 < 5 {
        body["messages"] = json!([{"role": "user", "content": prompt}]);
        return (CHAT, body, shell.words("--chat-template chatml"));
    }
    body["prompt"] = prompt.into();
    (TEXT, body, shell)
}

#[test]
fn each_of_64_mixed_clients_gets_the_bits_of_its_run_in_the_shell() {
    let server = &serve("llama", "--chat-template chatml -np 24");
    let together = &std::sync::Barrier::new(64);
    let replies: Vec<_> = std::thread::scope(|scope| {
        let ask = |number| {
            let (route, body, _) = mixed_client(number);
            together.wait();
            let reply = server.post(route, body.clone());
            if body["stream"] == true { reply.chunks() } else { vec![reply.json()] }
        };
        let clients: Vec<_> = (0..64).map(|number| scope.spawn(move || ask(number))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    });
    for (number, chunks) in replies.iter().enumerate() {
        let expected = mixed_client(number).2.record();
        let text =
            ["text", "delta/content", "message/content"].map(|place| joined(chunks, &format!("/choices/0/{place}")));
        let of_chunk = |chunk: &Value| {
            let given = &chunk["choices"][0]["logprobs"];
            let of_chat =
                given["content"].as_array().map(|steps| steps.iter().map(|step| step["logprob"].clone()).collect());
            of_chat.or(given["token_logprobs"].as_array().cloned()).unwrap_or_default()
        };
        assert_eq!(chunks.iter().flat_map(of_chunk).collect::<Value>(), expected["logprobs"], "client {number}");
        assert_eq!(chunks.last().unwrap()["choices"][0]["token_ids"], expected["tokens"]);
        assert_eq!(text.concat(), expected["text"]);
    }
}

#[test]
fn choices_prompts_echo_and_usage() {
    let server = serve("llama", "--ignore-eos -sys unused");
    let text = &article()[..200];
    let tokens = server.post("/tokenize", json!({"prompt": text})).json()["tokens"].take();
    let content = server.post("/tokenize", json!({"content": text})).json()["tokens"].take();
    assert_eq!(server.post("/detokenize", json!({"tokens": content})).json(), json!({"prompt": text, "content": text}));
    assert!(server.get("/tokenizer_info", "").json()["eos_token"].is_string());

    let body = json!({"prompt": [text, tokens], "n": 2, "seed": 5, "max_tokens": 4, "echo": true, "logprobs": 2});
    let reply = server.post(TEXT, body).json();
    let prompt = length(&tokens);
    let cached = json!({"cached_tokens": 0});
    let usage = json!({"prompt_tokens": 2 * prompt, "completion_tokens": 16, "total_tokens": 2 * prompt + 16, "prompt_tokens_details": cached});
    assert_eq!(
        (&reply["usage"], &reply["model"], &reply["object"]),
        (&usage, &json!("base"), &json!("text_completion"))
    );
    for (index, choice) in reply["choices"].as_array().unwrap().iter().enumerate() {
        let flags = format!("-n 4 --ignore-eos --prompt-logprobs -s {}", 5 + index % 2);
        let solo = on(tiny::model("llama"), &flags).flag("-p", text).record();
        let all: Value = [&solo["prompt_logprobs"], &solo["logprobs"]]
            .iter()
            .flat_map(|list| list.as_array().unwrap().clone())
            .collect();
        assert_eq!((&choice["index"], &choice["logprobs"]["token_logprobs"]), (&json!(index), &all));
        assert!(choice["text"].as_str().unwrap().ends_with(&format!("{text}{}", solo["text"].as_str().unwrap())));
        let tops = &choice["logprobs"]["top_logprobs"];
        assert!(tops[0].is_null() && tops[1].is_object() && length(tops) == prompt + 4);
    }

    let ask = |model: &str| {
        let body = json!({"model": model, "prompt": text, "max_tokens": 1, "stream": true, "stream_options": {"include_usage": true}});
        server.post(TEXT, body).chunks().pop().unwrap()["usage"]["prompt_tokens_details"]["cached_tokens"].take()
    };
    assert_eq!([ask("base"), ask("base"), ask("lora")], [0, prompt - 1, 0]);
    server.await_metric(&format!("runner_cached_tokens_total{{adapter=\"none\"}} {}", prompt - 1));
    server.await_metric("runner_time_to_first_token_seconds_count{adapter=\"lora\"} 1");
    let log = server.stop();
    assert!(
        log.contains("POST /v1/completions 200") && log.contains("adapter lora") && !log.contains(&text[..20]),
        "{log}"
    );
}

#[test]
fn an_encoder_decoder_takes_both_routes() {
    let server = serve("t5", "-n 5 --temp 0");
    let expected = on(tiny::model("t5"), "-n 5 --temp 0").flag("-p", "one\ntwo").record();
    let messages = json!([{"role": "system", "content": "one"}, {"role": "user", "content": "two"}]);
    for (route, body) in [(CHAT, json!({"messages": messages})), (TEXT, json!({"prompt": "one\ntwo"}))] {
        assert_eq!(server.post(route, body).json()["choices"][0]["token_ids"], expected["tokens"]);
    }
    let scored = server.post(TEXT, json!({"prompt": "one", "continuations": ["a", "b"]})).json();
    assert_eq!(length(&scored["choices"][0]["continuations"]), 2);
}

#[test]
fn a_required_call_has_valid_arguments_and_its_result_reaches_the_model() {
    let server = serve("llama", "--chat-template chatml -s 1 -n 200");
    let parameters = json!({"properties": {"unit": {"$ref": "#/$defs/unit"}}, "required": ["unit"], "$defs": {"unit": {"enum": ["C", "F"]}}});
    let tools = json!([{"type": "function", "function": {"name": "other"}}, {"type": "function", "function": {"name": "warm", "parameters": parameters}}]);
    let question = json!({"role": "user", "content": "hi"});
    let mut body = json!({"messages": [question], "tools": tools, "tool_choice": {"type": "function", "function": {"name": "warm"}}});
    let first = server.post(CHAT, body.clone()).json();
    let choice = &first["choices"][0];
    let call = &choice["message"]["tool_calls"][0];
    assert_eq!((&choice["finish_reason"], &choice["message"]["content"]), (&json!("tool_calls"), &Value::Null));
    assert!(
        call["function"]["name"] == "warm"
            && [r#"{"unit":"C"}"#, r#"{"unit":"F"}"#].map(Value::from).contains(&call["function"]["arguments"])
    );
    body["stream"] = true.into();
    let chunks = server.post(CHAT, body).chunks();
    assert_eq!(joined(&chunks, "/choices/0/delta/tool_calls/0/function/arguments"), call["function"]["arguments"]);
    assert_eq!(joined(&chunks, "/choices/0/delta/content"), "");

    let prompt_length = |result: &str| {
        let messages =
            json!([question, choice["message"], {"role": "tool", "tool_call_id": call["id"], "content": result}]);
        server.post(CHAT, json!({"messages": messages, "tools": tools, "max_tokens": 1})).json()["usage"]["prompt_tokens"].as_u64()
    };
    assert!(prompt_length("it is 20 degrees") > prompt_length("20"));
}

#[test]
fn thinking_that_the_template_begins_goes_to_reasoning_content() {
    let server = serve("llama", "--chat-template {{messages[0].content}}<think> -n 3 -l 100+99 --temp 0");
    let message =
        server.post(CHAT, json!({"messages": [{"role": "user", "content": "hi"}]})).json()["choices"][0]["message"]
            .take();
    assert!(
        message["content"] == "" && message["reasoning_content"].as_str().is_some_and(|text| !text.is_empty()),
        "{message}"
    );
}

#[test]
fn lora_is_applied_by_default_unless_told_otherwise() {
    let expected = |words: &str| on(tiny::model("llama"), "-p hi -n 4 -s 1").words(words).record()["logprobs"].take();
    let lora = format!("--lora {}", tiny::folder("llama-lora").display());
    for (flag, default) in [("", lora.as_str()), ("--lora-init-without-apply", "")] {
        let server = serve("llama", &format!("{lora} {flag} -n 4 -s 1"));
        let ask = |lora: Value| {
            server.post(TEXT, json!({"prompt": "hi", "logprobs": 0, "lora": lora})).json()["choices"][0]["logprobs"]["token_logprobs"].take()
        };
        assert_eq!(
            [ask(Value::Null), ask(json!([])), ask(json!([{"id": 0}]))],
            [expected(default), expected(""), expected(&lora)]
        );
        assert_eq!(server.get("/lora-adapters", "").json()[2]["name"], "dora");
        assert_eq!(length(&server.get("/v1/models", "").json()["data"]), 4);
    }
}

#[test]
fn adapters_come_and_go_from_inside_their_folder_only() {
    let folder = tempfile::tempdir().unwrap();
    let model = tiny::model("llama");
    let server = serve("llama", &format!("-n 6 -s 1 --lora-dir {}", folder.path().display()));
    let load =
        |name: &str, path: Value| server.post("/v1/load_lora_adapter", json!({"lora_name": name, "lora_path": path}));
    let unload = |name: &str| server.post("/v1/unload_lora_adapter", json!({"lora_name": name}));
    let ask = |name: &str| server.post(TEXT, json!({"model": name, "prompt": &article()[..200], "logprobs": 0}));
    let answer = |name: &str| ask(name).json()["choices"][0]["logprobs"].take();
    for name in ["lora", "dora"] {
        std::fs::copy(
            converted(tiny::folder(&format!("llama-{name}")), "f32", Some(&model)),
            folder.path().join("a.gguf"),
        )
        .unwrap();
        load("new \"one\"", json!("a.gguf")).json();
        std::fs::write(folder.path().join("a.gguf"), "written over").unwrap();
        assert_eq!(answer("new \"one\""), answer(name));
    }
    load("new \"one\"", json!("a.gguf")).refuses(400, "cannot be used");
    assert_eq!(answer("new \"one\""), answer("dora"));
    server.await_metric(r#"runner_time_to_first_token_seconds_count{adapter="new \"one\""} 3"#);
    unload("new \"one\"").json();
    ask("new \"one\"").refuses(404, "no model or adapter");
    assert!(!server.get("/metrics", "").body.contains("new "));

    let outside = tiny::folder("llama-lora");
    std::os::unix::fs::symlink(&outside, folder.path().join("link")).unwrap();
    std::fs::create_dir(folder.path().join("holder")).unwrap();
    std::os::unix::fs::symlink(outside.join("adapter_config.json"), folder.path().join("holder/adapter_config.json"))
        .unwrap();
    for path in [json!(outside), json!("link"), json!("holder"), json!(".."), json!("owner/absent")] {
        load("x", path).refuses(403, "not inside");
    }
    load("base", json!("a.gguf")).refuses(400, "not the base model's");
    unload("lora").refuses(403, "not from the server's folder");
    serve("t5", "")
        .post("/v1/load_lora_adapter", json!({"lora_name": "x", "lora_path": "x"}))
        .refuses(403, "without a folder");
}
