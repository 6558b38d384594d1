//! `--precise`, the instruction sets, and the version of the arithmetic.

use serde_json::json;

use crate::common::*;

#[test]
fn precise_is_closer_to_f32_by_perplexity_s_own_measure() {
    let compared = |flags: &str| {
        let command = runner("perplexity --json -c 96 --chunks 2 -f -").flag("-m", real(SMOL, "f32")).words("--vs");
        let ran = command.words(flags).stdin(article()).succeeds();
        json_lines(&ran.stdout).remove(0)
    };
    let same = compared("");
    assert_eq!([&same["vs"]["kl_divergence"], &same["vs"]["top_1_agreement"]], [0.0, 1.0]);
    assert_eq!(same["vs"]["perplexity"], same["perplexity"]);
    let quantised = format!("-m {}", real(SMOL, "q8_0").display());
    let [usual, precise] =
        ["", "--precise"].map(|flag| compared(&format!("{quantised} {flag}"))["vs"]["kl_divergence"].as_f64().unwrap());
    assert!(0.0 < precise && precise < 0.6 * usual, "{precise} and {usual}");
    let other_vocabulary = runner("perplexity -c 8 -f -").flag("-m", tiny::model("llama")).words("--vs");
    other_vocabulary.flag("-m", tiny::model("mistral")).stdin(article()).fails(1, "different vocabularies");
}

#[test]
fn every_instruction_set_batch_and_drafter_gives_the_same_bits() {
    let kernels = kernels::Isa::available().into_iter().map(|isa| isa.name().rsplit(' ').next().unwrap());
    let kernels: Vec<_> = kernels.collect();
    for name in ["llama", "t5", "family-qwen35-moe", "family-gemma4"] {
        for flags in ["", "--precise", "-ctk q8_0 -ctv q8_0"] {
            let model = converted(tiny::folder(name), "q4_k_m", None);
            let command = || {
                let adapted =
                    on(&model, "-n 8 -s 1 --ignore-eos").flag("--lora", tiny::folder(&format!("{name}-lora")));
                adapted.words(flags).flag("-p", &article()[..150])
            };
            let expected = command().words("-t 1 --spec none").record();
            for kernels in &kernels {
                assert_eq!(
                    bits(&command().env("RUNNER_KERNELS", kernels).record()),
                    bits(&expected),
                    "{name} {kernels}"
                );
            }
            for way in ["-ub 1", "-ub 3 --spec lookup", "--no-kv-cache", "--spec lookahead"] {
                assert_eq!(bits(&command().words(way).record()), bits(&expected), "{name} {flags} {way}");
            }
        }
    }
    runner("--version").env("RUNNER_KERNELS", "mmx").fails(2, "this CPU has: portable");
}

#[test]
fn what_only_the_cpu_computes_is_refused_on_a_device() {
    on(tiny::model("llama"), "-p hi --device CPU --precise").fails(2, "precise");
    on(tiny::model("llama"), "-p hi --device CPU -ctk q8_0").fails(1, "Q8_0 cache");
}

#[test]
fn an_older_output_is_resumed_with_a_note_but_not_with_precise() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.jsonl", "out.jsonl"].map(|name| folder.path().join(name));
    std::fs::write(&input, to_lines(&[json!({"prompt": "a"}), json!({"prompt": "b"})])).unwrap();
    let command =
        |flags| on(tiny::model("llama"), "-n 2 -s 1").flag("--batch", &input).flag("-o", &output).words(flags);
    command("").succeeds();
    assert!(!command("--resume").succeeds().stderr.contains("arithmetic"));
    let mut first = read_lines(&output).remove(0);
    assert_eq!(first["settings"]["arithmetic"], engine::ARITHMETIC_VERSION);
    first["settings"].as_object_mut().unwrap().retain(|name, _| name != "arithmetic" && name != "precise");
    std::fs::write(&output, to_lines([&first])).unwrap();
    command("--resume --precise").fails(1, "precise was");
    command("--resume").notes("version 1 of runner's arithmetic");
    assert_eq!(read_lines(&output).len(), 2);
}

#[test]
fn a_failed_check_names_the_version_only_if_the_case_is_older() {
    let folder = tempfile::tempdir().unwrap();
    let suite = folder.path().join("suite.toml");
    std::fs::write(
        &suite,
        "version = 1\nmodel = 'm'\n[[case]]\nname = 'a'\nprompt = 'hi'\nn_predict = 4\nexpect.tokens = [1]\n",
    )
    .unwrap();
    let check = |model, flags| runner("check").arg(&suite).flag("-m", tiny::model(model)).words(flags);
    assert!(check("llama", "").exits(3).stdout.contains("recorded with version 1 of runner's arithmetic"));
    check("llama", "--update").succeeds();
    assert!(!check("qwen2", "").exits(3).stdout.contains("arithmetic"));
}
