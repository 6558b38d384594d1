//! What `runner serve` refuses, and how it stays up.

use std::io::{BufRead, BufReader, Read};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::served::{CHAT, Reply, Served, TEXT};
use crate::common::*;

fn serve(words: &str) -> Served {
    Served::start(runner("serve").flag("-m", tiny::model("llama")).words(words))
}

/// It runs until its client leaves.
const ENDLESS: &str = r#"{"prompt": "a", "max_tokens": 200000, "ignore_eos": true, "stream": STREAM}"#;

#[test]
fn a_bad_request_gets_its_status_and_its_cause() {
    let server = serve("-c 50 -n 1 --max-body-size 100000 --chat-template chatml");
    let refusals = [
        (json!({"temperature": -1}), 400, "temperature is -1"),
        (json!({"logprobs": 1, "top_logprobs": 3}), 400, "two different numbers"),
        (json!({"model": "absent"}), 404, "absent"),
        (json!({"prompt": article()}), 400, "the context holds 50"),
        (json!({"prompt": [999_999], "stream": true}), 400, "999999"),
        (json!({"prompt": []}), 400, "empty"),
        (json!({"prompt": {"a": 1}}), 400, "prompt must be"),
        (json!({"prompt": "a".repeat(3_000_000)}), 413, "100000 bytes"),
        (json!({"n": 129}), 400, "limit of 128"),
        (json!({"n": u64::MAX}), 400, "limit of 128"),
        (json!({"num_beams": 17}), 400, "limit of 16"),
        (json!({"ctx_size": 0}), 400, "limit of 50"),
        (json!({"suffix": "b"}), 400, "suffix"),
        (json!({"unheard_of": 1}), 400, "unheard_of"),
        (json!({"chat_template": "{{ 1 }}"}), 400, "cannot send a chat_template"),
        (json!({"grammar_file": "a.gbnf"}), 400, "names a file"),
        (json!({"lora": "a.gguf"}), 400, "names no file"),
        (json!({"lora": [{"id": 0}]}), 400, "id 0"),
    ];
    for (mut body, status, cause) in refusals {
        body.as_object_mut().unwrap().entry("prompt").or_insert("a".into());
        server.post(TEXT, body).refuses(status, cause);
    }
    let chat = |message: Value, choice: Value| server.post(CHAT, json!({"messages": [message], "tool_choice": choice}));
    chat(json!({"role": "user", "content": 1}), Value::Null).refuses(400, "content");
    chat(json!({"role": "user", "content": "a"}), json!("required")).refuses(400, "not among tools");
    Reply::read(server.begin("POST /v1/completions", "", "{")).refuses(400, "not a valid request");
    server.get("/absent", "").refuses(404, "route");
    server.get(TEXT, "").refuses(405, "method");
    server.post(TEXT, json!({"prompt": "a", "user": "me", "stop": null})).json();
}

#[test]
fn a_default_that_no_request_could_use_stops_the_start() {
    let start = |words: &str| runner("serve --port 0").flag("-m", tiny::model("llama")).words(words);
    start("--chat-template {%bad").fails(1, "chat template");
    start("--tgt-lang fra").fails(2, "no choice of languages");
    start("--tools [{}]").fails(2, "no use for --tools");
}

#[test]
fn keys_hosts_and_origins() {
    let keys = made_once("keys.txt", |path| std::fs::write(path, "\u{feff}# Ours\r\nfirst \r\n").unwrap());
    let command =
        runner("serve --cors-origins https://app.example --allow-host proxy.example").flag("-m", tiny::model("llama"));
    let server = Served::start(command.flag("--api-key-file", keys).env("LLAMA_API_KEY", "second"));
    let with_key = |headers: &str| server.get("/v1/models", &format!("Authorization: Bearer first\r\n{headers}"));
    server.get("/health", "").json();
    for headers in ["", "Authorization: Bearer firs\r\n", "Authorization: Bearer \r\n"] {
        server.get("/metrics", headers).refuses(401, "key");
    }
    server.get("/v1/models", "Authorization: bearer second\r\n").json();
    for host in ["localhost:1", "[::1]:80", "proxy.example"] {
        assert!(!with_key(&format!("Host: {host}\r\n")).head.contains("access-control-allow-origin"));
        with_key(&format!("Host: {host}\r\n")).json();
    }
    with_key("Host: localhost.other.example\r\n").refuses(403, "Host");
    with_key("Origin: https://other.example\r\n").refuses(403, "Origin");
    let asked = "Origin: https://app.example\r\nAccess-Control-Request-Method: POST\r\n";
    assert!(
        Reply::read(server.begin("OPTIONS /v1/completions", asked, ""))
            .head
            .contains("allow-origin: https://app.example")
    );
    assert!(!server.stop().contains("first"));

    runner("serve --api-key=").flag("-m", tiny::model("llama")).fails(2, "key is empty");
    assert!(serve("--host 0.0.0.0").stop().contains("anyone who can reach"));
}

#[test]
fn a_full_queue_refuses_and_a_client_that_leaves_frees_its_place() {
    let server = serve("-np 1 --max-queue 1 -c 200001");
    for stream in ["true", "false"] {
        let begin = || server.begin("POST /v1/completions", "", &ENDLESS.replace("STREAM", stream));
        let running = begin();
        server.await_metric("runner_running_rows 1");
        let waiting = begin();
        server.await_metric("runner_queued_rows 1");
        let refused = server.post(TEXT, json!({"prompt": "a"}));
        refused.refuses(429, "queue is full");
        assert!(refused.head.contains("retry-after: 1"));
        server.get("/health", "").json();
        drop((running, waiting));
        server.await_metric("runner_queued_rows 0");
        server.await_metric("runner_running_rows 0");
    }
    server.post(TEXT, json!({"prompt": "a", "max_tokens": 1})).json();
    assert_eq!(server.stop().matches("/v1/completions 499").count(), 4);
}

#[test]
fn idle_and_slow_connections_are_closed() {
    let server = serve("--timeout 1");
    let mut idle = server.connect("");
    let slow = server.connect("POST /v1/completions HTTP/1.0\r\nContent-Length: 9\r\n\r\n{");
    Reply::read(slow).refuses(408, "within 1 s");
    idle.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn sigterm_finishes_what_is_running() {
    let mut server = serve("-c 3000");
    let body = json!({"prompt": "a", "max_tokens": 2000, "ignore_eos": true, "stream": true, "spec": "none"});
    let mut stream = BufReader::new(server.begin("POST /v1/completions", "", &body.to_string()));
    let _idle = server.connect("");
    let mut text = String::new();
    stream.read_line(&mut text).unwrap();
    signal(&server.child, Signal::TERM);
    stream.read_to_string(&mut text).unwrap();
    assert!(text.contains("\"finish_reason\":\"length\"") && text.ends_with("[DONE]\n\n"));
    assert!(server.child.wait().unwrap().success());
}

#[test]
fn a_long_prompt_holds_up_no_short_one() {
    let server = serve("-c 300000");
    let long = json!({"prompt": vec![70; 200_000], "max_tokens": 1});
    let _long = server.begin("POST /v1/completions", "", &long.to_string());
    server.await_metric("runner_queued_rows 1");
    server.post(TEXT, json!({"prompt": "a short one", "max_tokens": 3})).json();
    assert!(server.get("/metrics", "").body.contains("runner_queued_rows 1"));
}

#[test]
fn what_would_take_too_much_is_refused_before_it_runs() {
    let server = serve("-c 200001");
    let stops: Vec<_> = (0..257).map(|number| format!("stop {number}")).collect();
    let refusals = [
        (
            json!({"prompt": vec![5; 100_000], "echo": true, "logprobs": 64, "max_tokens": 1, "n": 128}),
            400,
            "of memory",
        ),
        (json!({"prompt": vec![5; 1_100_000]}), 413, "JSON values"),
        (json!({"prompt": "a", "stop": stops}), 400, "limit of 256"),
        (json!({"prompt": "a", "spec": "lookahead", "lookahead": "64,16,64"}), 400, "guesses"),
        (json!({"prompt": "a", "regex": "(ab)?".repeat(6000)}), 400, "optional parts"),
        (json!({"prompt": "a".repeat(100_000), "continuations": vec!["b"; 1000]}), 400, "number of continuations"),
    ];
    for (body, status, cause) in refusals {
        server.post(TEXT, body).refuses(status, cause);
    }
    assert!(!server.get("/metrics", "").body.contains("generated_tokens_total{"));
}

#[test]
fn one_request_with_many_choices_leaves_a_place_to_the_next() {
    let server = serve("-np 2 -c 20000");
    let _endless = server.begin("POST /v1/completions", "", r#"{"prompt": "a", "ignore_eos": true, "n": 8}"#);
    server.await_metric("runner_running_rows 2");
    server.post(TEXT, json!({"prompt": "a", "max_tokens": 100})).json();
    assert!(server.get("/metrics", "").body.contains("runner_queued_rows 6"));
}

#[test]
fn a_short_request_passes_long_ones_that_have_every_place() {
    let server = serve("-np 4 -c 200001");
    let begin = || server.begin("POST /v1/completions", "", &ENDLESS.replace("STREAM", "false"));
    let _endless = [(); 5].map(|()| begin());
    server.await_metric("runner_running_rows 4");
    server.post(TEXT, json!({"prompt": "a", "max_tokens": 2})).json();
    server.await_metric("runner_queued_rows 1");
}

#[test]
fn a_long_source_is_encoded_beside_the_passes_with_the_same_bits() {
    let model = tiny::model("t5");
    let adapter = tiny::folder("t5-lora");
    let server = Served::start(runner("serve -ub 100").flag("-m", &model).flag("--lora", &adapter));
    let endless = json!({"prompt": vec![70; 100_000], "max_tokens": 1});
    let endless = server.begin("POST /v1/completions", "", &endless.to_string());
    server.await_metric("runner_queued_rows 1");
    let body = json!({"prompt": article(), "max_tokens": 6, "seed": 1, "logprobs": 0, "n": 2});
    let choice = server.post(TEXT, body).json()["choices"][1].take();
    assert!(server.get("/metrics", "").body.contains("runner_queued_rows 1"));
    let alone = on(&model, "-n 6 -s 2").flag("--lora", adapter).flag("-p", article()).record();
    assert_eq!((&choice["token_ids"], &choice["logprobs"]["token_logprobs"]), (&alone["tokens"], &alone["logprobs"]));
    drop(endless);
    server.await_metric("runner_queued_rows 0");
}

#[test]
fn the_choices_of_a_request_have_one_version_of_an_adapter() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["llama-lora", "llama-dora"] {
        tiny::write(name, &folder.path().join(name));
    }
    let server = Served::start(runner("serve").flag("-m", tiny::model("llama")).flag("--lora-dir", folder.path()));
    let load = |path: &str| server.post("/v1/load_lora_adapter", json!({"lora_name": "hot", "lora_path": path})).json();
    load("llama-lora");
    let body =
        json!({"model": "hot", "prompt": vec!["the cat"; 8], "n": 8, "temperature": 0, "max_tokens": 1, "logprobs": 0});
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| {
            for _ in 0..30 {
                let choices = server.post(TEXT, body.clone()).json()["choices"].take();
                let is_alike = |choice: &Value| choice["logprobs"] == choices[0]["logprobs"];
                assert!(choices.as_array().unwrap().iter().all(is_alike));
            }
        });
        for path in ["llama-dora", "llama-lora"].iter().cycle().take_while(|_| !asking.is_finished()) {
            load(path);
        }
    });
}
