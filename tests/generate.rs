//! One prompt: what is printed, and where it ends.

use serde_json::json;

use crate::common::*;

#[test]
fn stop_strings_end_inside_tokens_and_ignore_the_prompt() {
    let run = |flag, stop| {
        on(real(SMOL, "f32"), "--temp 0 -n 20")
            .flag("-p", "The capital of France is")
            .flag(flag, stop)
            .succeeds()
            .stdout
    };
    assert_eq!(run("--stop", "the lar"), " Paris. Paris is \n");
    assert_eq!(run("--stop", " is"), " Paris. Paris\n");
    assert_eq!(run("-r", "the lar"), " Paris. Paris is the lar\n");
}

#[test]
fn the_stream_is_the_records_text_even_when_bytes_are_broken() {
    for seed in 0..6 {
        let start = || on(tiny::model("llama"), &format!("-p hi -n 25 --temp 3 --top-k 0 -s {seed}"));
        assert_eq!(start().succeeds().stdout, format!("{}\n", start().record()["text"].as_str().unwrap()));
    }
}

#[test]
fn a_record_has_one_shape() {
    let fields = "id text message tokens logprobs top_logprobs continuations labels entities embedding finish_reason stop_string \
        alternatives score prompt_tokens prompt_logprobs prompt_top_logprobs seed settings timings error meta";
    for (name, flags) in
        [("llama", ""), ("t5", "--num-beams 2 --num-return-sequences 2"), ("llama", "--dola-layers high")]
    {
        let record = on(tiny::model(name), "-p hi -n 3").words(flags).record();
        assert!(record.as_object().unwrap().keys().eq(fields.split(' ')));
        assert_eq!(
            (record["score"].is_number(), length(&record["alternatives"])),
            (name == "t5", usize::from(name == "t5"))
        );
    }
}

#[test]
fn a_drawn_seed_is_recorded_and_repeats() {
    let start = || on(tiny::model("llama"), "-p hi -n 12 --temp 2 --ignore-eos");
    let first = start().record();
    assert_eq!(bits(&start().flag("-s", first["seed"].to_string()).record()), bits(&first));
}

#[test]
fn sentinels_are_printed_only_with_special() {
    let start = || {
        on(real(FLAN, "f32"), "--temp 0")
            .flag("--lora", reference("adapters/t5-splitter"))
            .flag("-p", "The baker sold the clock, and the pilot found the letter.")
    };
    let ran = start().arg("--special").succeeds();
    assert_eq!(ran.stdout, "<extra_id_0> The baker sold the clock.<extra_id_0> The pilot found the letter.</s>\n");
    assert!(ran.stderr.contains("applied 192 tensors"), "{}", ran.stderr);
    assert_eq!(start().succeeds().stdout, "The baker sold the clock. The pilot found the letter.\n");
}

#[test]
fn adapters_add_up_and_scale() {
    let adapter = tiny::folder("llama-lora");
    let start = || on(tiny::model("llama"), "-p hello -n 6 --temp 0");
    let scaled = |command: Runner, scale: &str| command.flag("--lora-scaled", &adapter).arg(scale);
    let whole = start().flag("--lora", &adapter).record();
    let halves = scaled(scaled(start(), "0.5"), "0.5").record();
    assert_eq!(whole["tokens"], halves["tokens"]);
    assert!((whole["logprobs"][5].as_f64().unwrap() - halves["logprobs"][5].as_f64().unwrap()).abs() < 1e-4);
    assert_eq!(bits(&scaled(start(), "0").record()), bits(&start().record()));
    assert_ne!(bits(&scaled(start(), "-1").record()), bits(&start().record()));
}

#[test]
fn limits_of_length_are_named_with_their_numbers() {
    let model = tiny::model("llama");
    on(&model, "").flag("-p", "").fails(1, "empty (0 tokens)");
    on(&model, "-c 4 -p 123456").fails(1, "6 tokens, and the context holds 4");
    on(tiny::model("t5"), "-c 4").flag("-p", article()).fails(1, "the context holds 4");
    let full = on(&model, "-c 10 -p 123456 --ignore-eos --json").notes("the context is full");
    let record = &json_lines(&full.stdout)[0];
    assert_eq!((length(&record["tokens"]), &record["finish_reason"]), (4, &json!("context")));
    assert_eq!(on(&model, "-n 0 -p hi").succeeds().stdout, "\n");
    on(&model, "-p hi -c 2000000000").fails(1, "TiB of memory");
    on(&model, "-p hi -c 1000000 --num-beams 1000").fails(1, "of memory");
}

#[test]
fn t5_takes_five_thousand_tokens() {
    let record = on(tiny::model("mt5"), "-n 2 --ignore-eos").flag("-p", article().repeat(4)).record();
    assert!(length(&record["prompt_tokens"]) > 5000 && length(&record["tokens"]) == 2);
}

#[test]
fn t5_in_f16_does_not_overflow() {
    let run = |kind| {
        on(real(FLAN, kind), "--temp 0 -n 8").flag("-p", format!("summarize: {}", article())).record()["tokens"].take()
    };
    assert_eq!(run("f16"), run("f32"));
}

#[test]
fn there_is_exactly_one_bos() {
    for prompt in ["hi", "<s>hi"] {
        let record = on(tiny::model("mistral"), "-n 1").flag("-p", prompt).record();
        assert!(record["prompt_tokens"][0] == 1 && record["prompt_tokens"][1] != 1);
    }
}

#[test]
fn the_other_commands_report() {
    let model = tiny::model("llama");
    let about = &json_lines(&runner("inspect --json").arg(&model).succeeds().stdout)[0];
    assert_eq!((&about["metadata"]["llama.block_count"], length(&about["tensors"])), (&json!(4), 39));
    let speed = &json_lines(&runner("bench --json -p 8 -n 2 --widths 1,3").flag("-m", &model).succeeds().stdout)[0];
    assert_eq!(speed["decode"][1]["width"], 3);
    assert!(runner("--version").succeeds().stdout.contains("ggml 0.26"));
    assert!(runner("completions zsh").succeeds().stdout.contains("--dola-layers"));
    assert!(runner("completions man").succeeds().stdout.contains(".TH runner"));
}

#[test]
fn perplexity_is_that_of_the_log_probabilities() {
    // The second half of the one chunk is what the model generated, less its first token.
    let model = real(SMOL, "f32");
    let record = on(&model, "-n 5 --temp 0").flag("-p", "The capital of France is").record();
    let surprise: f64 =
        record["logprobs"].as_array().unwrap()[1..].iter().map(|logprob| -logprob.as_f64().unwrap()).sum();
    let text = format!("The capital of France is{}", record["text"].as_str().unwrap());
    let measured =
        &json_lines(&runner("perplexity --json -c 10 -f -").flag("-m", &model).stdin(text).succeeds().stdout)[0];
    assert!((measured["perplexity"].as_f64().unwrap() - (surprise / 4.0).exp()).abs() < 1e-4);
}

#[test]
fn an_adapter_on_quantised_weights_does_what_it_does_on_f32() {
    let first = |kind, scale: &str| {
        let command = on(converted(tiny::folder("llama"), kind, None), "-n 1 --regex a").flag("-p", &article()[..80]);
        command.flag("--lora-scaled", tiny::folder("llama-lora")).arg(scale).record()["logprobs"][0].as_f64().unwrap()
    };
    let exact = first("f32", "1");
    let effect = (first("f32", "1") - first("f32", "0")).abs();
    assert!((first("q8_0", "1") - exact).abs() < effect / 4.0, "{exact} {effect}");
}
