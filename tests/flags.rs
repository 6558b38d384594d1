//! llama.cpp's command lines work, and wrong ones say why.

use serde_json::json;

use crate::common::*;

#[test]
fn llama_cpp_command_lines_run_unchanged() {
    let t5 = on(tiny::model("t5"), "--numa distribute -t 4096 -p hello --temp 0.01 -s 42 --special")
        .flag("--lora", tiny::folder("t5-lora"));
    assert!(t5.notes("is lowered to").stdout.len() > 1);
    let flags = "-i --threads 8 --n-gpu-layers 1 --color --ctx-size 2048 --temp 0.0 --repeat_penalty 1.1 --n-predict -1 -p hello";
    assert!(runner("--model").arg(tiny::model("tinyllama")).words(flags).succeeds().stdout.len() > 1);
}

#[test]
fn flags_that_cannot_change_the_output_do_not() {
    let start = || on(tiny::model("llama"), "-p hi -n 6 -s 1");
    let quiet = start().words("--mlock --no-mmap --no-warmup --simple-io -fa on --jinja -no-cnv --no-display-prompt -ngl 99 --prio -1 --log-disable").succeeds();
    assert_eq!((quiet.stdout, quiet.stderr), (start().succeeds().stdout, String::new()));
}

#[test]
fn a_value_is_never_taken_for_a_flag() {
    assert!(on(tiny::model("llama"), "-n 0 --display-prompt -p -ngl").succeeds().stdout.starts_with("-ngl"));
    assert_eq!(on(tiny::model("llama"), "-n 1 -p=a --stop --top_k").record()["settings"]["stop"], json!(["--top_k"]));
}

#[test]
fn wrong_usage_is_exit_2_before_anything_is_loaded() {
    let cases = [
        ("-n 2x", "2x"),
        ("--top-p 7", "from 0 to 1"),
        ("--temp 0,8", "0,8"),
        ("--temp nan", "NaN"),
        ("-- lora x", "write --lora"),
        ("-temp 1", "write --temp"),
        ("--control-vector v.gguf", "--control-vector is not supported"),
        ("-ctk q4_0", "q4_0"),
        ("--lora-scaled a.gguf", "needs a scale"),
        ("--num-beams 2 --dola-layers low", "DoLa cannot be combined with beams"),
        ("--num-beams 2 --spec lookup", "speculation cannot be combined"),
        ("--num-beams 4 --num-beam-groups 3 --diversity-penalty 1", "multiple"),
        ("--num-beams 9999", "from 1 to 1024"),
        ("--num-return-sequences 2", "above --num-beams"),
        ("--spec draft", "-md"),
        ("there", "belongs to no flag"),
        ("-j null", "not a JSON object"),
        ("--regex a -j {}", "only one of"),
        ("--override-kv a=b", "KEY=TYPE:VALUE"),
    ];
    for (flags, cause) in cases {
        assert_eq!(on("absent.gguf", "-p hi").words(flags).fails(2, cause).stdout, "");
    }
    runner("-p hi").fails(2, "no model was given");
    on(tiny::model("t5"), "-p hi --dola-layers low").fails(2, "decoder-only");
    on(tiny::model("llama"), "-p hi --dola-layers 9").fails(2, "no layer");
    on(tiny::model("llama"), "-p hi -l 9999+1").fails(1, "outside the model's vocabulary");
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let start = || on(tiny::model("qwen3"), "-p hi -n 1 -v");
    start().notes("repeat_penalty = 1.6 (from the model's file)");
    start().env("LLAMA_ARG_REPEAT_PENALTY", "1.2").notes("repeat_penalty = 1.2 (from a LLAMA_ARG variable)");
    start()
        .env("LLAMA_ARG_REPEAT_PENALTY", "1.2")
        .words("--repeat-penalty 1.3")
        .notes("repeat_penalty = 1.3 (from a flag)");
    start().env("LLAMA_ARG_CONTEXT_SHIFT", "1").fails(2, "LLAMA_ARG_CONTEXT_SHIFT");
}

#[test]
fn the_preset_is_a_bare_call_of_generate() {
    let case = read_lines(reference("tiny/cases.jsonl")).into_iter().find(|case| case["name"] == "qwen3-0").unwrap();
    let start = || on(tiny::model("qwen3"), "--preset transformers").flag("-p", case["prompt"].as_str().unwrap());
    assert_eq!(start().record()["tokens"], case["tokens"]);
    let settings = &start().words("--temp 0.7").record()["settings"];
    assert_eq!(
        [&settings["top_k"], &settings["top_p"], &settings["repeat_last_n"]],
        [&json!(50), &json!(1.0), &json!(-1)]
    );
    assert!(settings["samplers"].as_str().unwrap().starts_with("penalties;dry;temperature"));
}

#[test]
fn rope_flags_stand_for_metadata() {
    let start = || on(tiny::model("linear"), "-n 4 --temp 0").flag("-p", &article()[..200]);
    let stored = start().record();
    let unscaled = start().words("--rope-scaling none").record();
    assert_ne!(bits(&unscaled), bits(&stored));
    assert_eq!(bits(&start().words("--rope-freq-scale 0.25").record()), bits(&stored));
    assert_eq!(bits(&start().words("--override-kv llama.rope.scaling.factor=float:1").record()), bits(&unscaled));
}

#[test]
fn an_error_names_the_mistake_and_what_to_write() {
    let unknown = runner("-m a.gguf --temprature 0.5 -p hi").fails(2, "--temprature");
    assert!(!unknown.stderr.contains("0.5"), "{}", unknown.stderr);
    runner("-m some-owner/some-model -p hi").fails(1, "write -hf some-owner/some-model");
}

#[test]
fn an_adapter_alone_finds_its_base_and_says_which() {
    let base = tiny::folder("llama");
    let adapter =
        tiny::edited("llama-lora", "adapter_config.json", serde_json::json!({"base_model_name_or_path": base}));
    let command = |words: &str| runner(words).words("-p hi -n 4 -s 1").flag("--lora", adapter.path());
    command("").notes(&format!("using the base model {}", base.display()));
    assert_eq!(bits(&command("").record()), bits(&command("").flag("-m", &base).record()));
    command("diff").words("--vs --no-lora").exits(3);

    let nameless = converted(adapter.path(), "f32", Some(&tiny::model("llama")));
    runner("-p hi").flag("--lora", nameless).fails(1, "does not name its base model");
    let elsewhere = serde_json::json!({"base_model_name_or_path": "/absent/base"});
    let moved = tiny::edited("llama-lora", "adapter_config.json", elsewhere);
    runner("-p hi").flag("--lora", moved.path()).fails(1, "/absent/base is not on this machine");
}
