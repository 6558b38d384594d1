//! A request gets the same response from the server and in an OpenAI Batch file.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::common::served::{CHAT, Served, TEXT};
use crate::common::*;

const REQUESTS: usize = 120;

/// A route and a body. About one in ten is refused.
fn request(random: &mut StdRng) -> (&'static str, Value) {
    let text = format!("{} é{}", &article()[..random.random_range(5..60)], random.random::<u8>());
    let user = json!({"role": "user", "content": text});
    let parameters = json!({"properties": {"unit": {"enum": ["C", "F"]}}, "required": ["unit"]});
    let tools = json!([{"type": "function", "function": {"name": "warm", "parameters": parameters}}]);
    let of_chat = [
        json!({"messages": [user]}),
        json!({"messages": [{"role": "developer", "content": "Be brief."}, user], "logprobs": true, "top_logprobs": 2}),
        json!({"messages": [{"role": "user", "content": [{"type": "text", "text": text}]}], "reasoning_effort": "none"}),
        json!({"messages": [user], "tools": tools, "tool_choice": "required", "max_tokens": 60}),
        json!({"messages": [user], "tools": tools, "tool_choice": "none"}),
        json!({"messages": [user], "response_format": {"type": "json_object"}}),
    ];
    let of_text = [
        json!({"prompt": text}),
        json!({"prompt": [text], "echo": true}),
        json!({"prompt": format!(" {text} "), "echo": true, "logprobs": 2}),
        json!({"prompt": [5, 6, random.random_range(7..90)], "echo": random.random::<bool>()}),
        json!({"prompt": [[9, 8]], "logprobs": 0}),
        json!({"prompt": text, "continuations": [" yes", " no"]}),
    ];
    let extras = [
        json!({}),
        json!({"temperature": 0}),
        json!({"temperature": 1.5, "top_p": 0.7, "user": "someone"}),
        json!({"stop": ["e", " "], "presence_penalty": 0.5}),
        json!({"logit_bias": {"70": 4}, "frequency_penalty": 1}),
        json!({"num_beams": 2, "num_return_sequences": 2}),
        json!({"regex": "[a-m]{3,9}", "n": 1, "stream": false}),
        json!({"model": "base", "suffix": null, "repetition_penalty": 1.3}),
        [json!({"id": 3}), json!({"settings": {"temp": 0}}), json!({"top_p": 2})].choose(random).unwrap().clone(),
    ];
    let (route, forms) = if random.random() { (CHAT, of_chat) } else { (TEXT, of_text) };
    let mut body = json!({"seed": random.random::<u16>(), "max_tokens": random.random_range(1..12)});
    for part in [forms.choose(random), extras.choose(random)] {
        body.as_object_mut().unwrap().extend(part.unwrap().as_object().unwrap().clone());
    }
    (route, body)
}

/// A response without what tells it from another one to the same request.
fn comparable(mut response: Value) -> Value {
    for pointer in ["/id", "/created", "/model", "/usage/prompt_tokens_details", "/choices/0/message/tool_calls/0/id"] {
        response.pointer_mut(pointer).map(Value::take);
    }
    response
}

#[test]
fn a_seeded_variety_of_requests_gets_equal_responses() {
    // The adapter of the last brings its own tokenizer.
    let setups = [
        ("llama", None, "--chat-template chatml -sys Hello"),
        ("t5", Some("t5-lora"), "--top-k 5"),
        ("v5-llama", Some("v5-tokens-lora"), "--chat-template chatml"),
    ];
    for (seed, (model, adapter, flags)) in (0..).zip(setups) {
        let command = |words: &str| {
            let command = runner(words).flag("-m", tiny::model(model)).words(flags);
            adapter.into_iter().fold(command, |command, name| command.flag("--lora", tiny::folder(name)))
        };
        let mut random = StdRng::seed_from_u64(seed);
        let requests: Vec<_> = (0..REQUESTS).map(|_| request(&mut random)).collect();
        let line = |(id, (url, body)): (usize, &(&str, Value))| json!({"custom_id": id, "url": url, "body": body});
        let lines: Vec<_> = requests.iter().enumerate().map(line).collect();
        let outputs = json_lines(&command("--batch -").stdin(to_lines(&lines)).exits(3).stdout);
        assert_eq!(outputs.len(), REQUESTS);

        let server = Served::start(command("serve --alias base"));
        let mut answered = 0;
        for ((route, body), output) in requests.iter().zip(outputs) {
            let reply = server.post(route, body.clone());
            assert_eq!(
                reply.status == 200,
                output["error"].is_null(),
                "{body}: {} and {}",
                reply.body,
                output["error"]
            );
            if reply.status == 200 {
                assert_eq!(comparable(reply.json()), comparable(output["response"]["body"].clone()), "{body}");
                answered += 1;
            }
        }
        assert!(answered > REQUESTS / 2, "{answered}");
    }
}
