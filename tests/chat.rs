//! Templates and conversations.

use serde_json::json;

use crate::common::*;

#[test]
fn chat_is_the_models_template_with_its_default_system_message() {
    let tokens = |flags: &str, prompt: &str| {
        on(real(SMOL, "q8_0"), "-n 0").words(flags).flag("-p", prompt).record()["prompt_tokens"].take()
    };
    let spelled = |system: &str| {
        format!(
            "<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n{{{{ 7 }}}}<|im_end|>\n<|im_start|>assistant\n"
        )
    };
    assert_eq!(
        tokens("-st", "{{ 7 }}"),
        tokens("", &spelled("You are a helpful AI assistant named SmolLM, trained by Hugging Face"))
    );
    assert_eq!(tokens("-sys Terse.", "{{ 7 }}"), tokens("", &spelled("Terse.")));
}

#[test]
fn a_template_that_writes_bos_gives_only_one() {
    let record = on(tiny::model("tinyllama"), "-n 1 --chat -p hi").record();
    assert!(record["prompt_tokens"][0] == 1 && record["prompt_tokens"][1] != 1);
}

#[test]
fn a_conversation_equals_its_messages_run_afresh() {
    let start = || on(real(SMOL, "q8_0"), "-n 8 --temp 0 --logprobs");
    let turns = json_lines(&start().words("-cnv --json").stdin("Hi\nAnd\\\nyou?\n/clear\nHi\n").succeeds().stdout);
    let messages = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": turns[0]["text"]}, {"role": "user", "content": "And\nyou?"}]);
    assert_eq!(bits(&turns[1]), bits(&start().rows(&[json!({"messages": messages})])[0]));
    assert_eq!(bits(&turns[2]), bits(&turns[0]));
}

#[test]
fn a_full_context_is_reported() {
    on(tiny::model("llama"), "-cnv -c 30 --ignore-eos").stdin("a\nb\n").fails(1, "the context is full");
}

#[test]
fn bad_templates_are_stopped_with_their_cause() {
    let cases = [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "may never end"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% for a in range(9999) %}{{ 'x' * 99999 }}{% endfor %}", "wrote more than"),
        ("{% set n = namespace(s='x') %}{% for a in range(33) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "was stopped"),
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("{% if %}", "syntax"),
    ];
    for (template, cause) in cases {
        on(tiny::model("llama"), "-p hi").flag("--chat-template", template).fails(1, cause);
    }
    on(tiny::model("t5"), "-p hi --chat").fails(1, "no chat template");
}
