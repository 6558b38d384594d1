//! `--preset transformers`, field by field.

use serde_json::{Value, json};

use crate::common::cases::hold_one;
use crate::common::*;

fn with_fields(name: &str, file: &str, fields: &Value) -> (Runner, tempfile::TempDir) {
    let folder = tiny::edited(name, file, fields.clone());
    let command = on(folder.path(), "--preset transformers").env("HF_HOME", folder.path().join("home"));
    (command, folder)
}

#[test]
fn each_field_does_what_it_does_in_generate() {
    let cases = read_lines(reference("tiny5/presets.jsonl"));
    assert_eq!(cases.len(), 20);
    for case in cases {
        let (command, _folder) =
            with_fields(case["model"].as_str().unwrap(), "generation_config.json", &case["fields"]);
        hold_one(&case, command);
    }
}

#[test]
fn beams_are_renormalised_if_the_model_asks_for_it() {
    let cases = read_lines(reference("families/presets.jsonl"));
    assert_ne!(cases[0]["alternatives"], cases[1]["alternatives"]);
    for case in cases {
        let (command, _folder) = with_fields("family-marian", "generation_config.json", &case["fields"]);
        hold_one(&case, command);
    }
}

#[test]
fn without_a_generation_config_the_fields_come_from_config_json() {
    for case in read_lines(reference("tiny5/presets.jsonl")).into_iter().step_by(4) {
        let (command, folder) = with_fields(case["model"].as_str().unwrap(), "config.json", &case["fields"]);
        std::fs::remove_file(folder.path().join("generation_config.json")).unwrap();
        hold_one(&case, command);
    }
}

#[test]
fn a_field_that_cannot_be_followed_is_refused_by_name() {
    let refused = [
        json!({"begin_suppress_tokens": [3]}),
        json!({"exponential_decay_length_penalty": [2, 1.1]}),
        json!({"force_words_ids": [[3]]}),
        json!({"guidance_scale": 1.5}),
        json!({"max_time": 2.0}),
        json!({"token_healing": true}),
        json!({"watermarking_config": {"bias": 2.0}}),
        json!({"cache_implementation": "quantized"}),
        json!({"penalty_alpha": 0.6, "top_k": 4}),
        json!({"epsilon_cutoff": 0.1, "do_sample": true}),
        json!({"eta_cutoff": 0.1, "do_sample": true}),
        json!({"top_h": 0.4, "do_sample": true}),
        json!({"num_return_sequences": 2, "do_sample": true}),
        json!({"max_length": 2}),
    ];
    for fields in refused {
        let (command, _folder) = with_fields("v5-digits", "generation_config.json", &fields);
        command.words("-p hello").fails(1, fields.as_object().unwrap().keys().next().unwrap());
    }
}

#[test]
fn a_field_that_changes_nothing_is_accepted() {
    let neutral = json!({"suppress_tokens": [], "begin_suppress_tokens": [], "bad_words_ids": null, "min_length": 0,
        "guidance_scale": 1.0, "encoder_repetition_penalty": 1.0, "eta_cutoff": 0.1, "length_penalty": 2.0, "use_cache": false,
        "renormalize_logits": true, "forced_bos_token_id": 0, "max_length": 20, "transformers_version": "4.30.0"});
    let (command, _folder) = with_fields("v5-digits", "generation_config.json", &neutral);
    let plain = on(tiny::model("v5-digits"), "--preset transformers -p hello").record();
    assert_eq!(bits(&command.words("-p hello").record()), bits(&plain));
}

#[test]
fn a_flag_outranks_max_length() {
    let (command, _folder) = with_fields("v5-digits", "generation_config.json", &json!({"max_length": 2}));
    assert_eq!(length(&command.words("-p hello -n 3").record()["tokens"]), 3);
}

#[test]
fn any_sampler_turns_sampling_on() {
    for flag in ["--top-n-sigma 1", "--xtc-probability 0.5", "--mirostat 2"] {
        assert_eq!(
            on(tiny::model("llama"), "--preset transformers -p Hi -n 1").words(flag).record()["settings"]["temp"],
            1.0
        );
    }
}
