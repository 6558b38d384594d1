//! Holding the binary to the generations that transformers and PEFT gave.

use std::path::PathBuf;

use serde_json::Value;

use super::*;

pub const TOLERANCE: f64 = 0.002;

pub fn model_for(name: &Value) -> PathBuf {
    let name = name.as_str().unwrap();
    if name.contains('/') { real(name, "f32") } else { tiny::model(name) }
}

pub fn hold(file: &str, prefix: &str, count: usize, extra: &str) {
    hold_within(TOLERANCE, file, prefix, count, extra);
}

/// Runs the `count` cases of `file` whose names begin with `prefix`, with `extra` flags, and names all that differ.
pub fn hold_within(tolerance: f64, file: &str, prefix: &str, count: usize, extra: &str) {
    let mut cases = read_lines(reference(file));
    cases.retain(|case| case["name"].as_str().unwrap().starts_with(prefix));
    assert_eq!(cases.len(), count);
    let mut largest = 0.0f64;
    let mut faults = Vec::new();
    for case in cases {
        match distance_to(&case, &run(&case, extra)) {
            Ok(distance) if distance <= tolerance => largest = largest.max(distance),
            Ok(distance) => faults.push(format!("{}: a log-probability is {distance} away", case["name"])),
            Err(difference) => faults.push(format!("{}: {difference}", case["name"])),
        }
    }
    println!("{} of {count} in {file} ({prefix}* {extra}) within {largest:.5}", count - faults.len());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn run(case: &Value, extra: &str) -> Value {
    let model = model_for(&case["model"]);
    let arguments = case["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let mut command = arguments.fold(on(&model, extra), Runner::arg).flag("-p", case["prompt"].as_str().unwrap());
    if let Some(adapter) = case["adapter"].as_str() {
        let folder = if adapter.contains('/') { reference(adapter) } else { tiny::folder(adapter) };
        command = command.flag("--lora", converted(folder, "f32", Some(&model)));
    }
    command.record()
}

/// The largest difference between two records' log-probabilities.
pub fn logprob_distance(one: &Value, other: &Value) -> f64 {
    let [one, other] = [one, other].map(|record| record["logprobs"].as_array().unwrap().iter());
    assert_eq!(one.len(), other.len(), "the records have different numbers of log-probabilities");
    one.zip(other).map(|(a, b)| (a.as_f64().unwrap() - b.as_f64().unwrap()).abs()).fold(0.0, f64::max)
}

/// The case called `name` in `file`.
pub fn case(file: &str, name: &str) -> Value {
    read_lines(reference(file)).into_iter().find(|case| case["name"] == name).unwrap()
}

/// Runs the prompt and the flags of `case` with `command`, which has its model, and holds the result to the case's.
#[track_caller]
pub fn hold_one(case: &Value, command: Runner) {
    let arguments = case["args"].as_array().into_iter().flatten().map(|word| word.as_str().unwrap());
    let got = arguments.fold(command, Runner::arg).flag("-p", case["prompt"].as_str().unwrap()).record();
    let distance = distance_to(case, &got).unwrap();
    assert!(distance <= TOLERANCE, "{got} and {case}");
}

/// How far the log-probabilities of `got` are from those of `case`, if all its tokens are the same.
fn distance_to(case: &Value, got: &Value) -> Result<f64, String> {
    let alternatives: Value =
        got["alternatives"].as_array().unwrap().iter().map(|other| other["tokens"].clone()).collect();
    let fields =
        [("prompt_tokens", &got["prompt_tokens"]), ("tokens", &got["tokens"]), ("alternatives", &alternatives)];
    match fields.into_iter().find(|(field, value)| **value != case[field]) {
        Some((field, value)) => Err(format!("{field} is {value}, not {}", case[field])),
        None => Ok(logprob_distance(got, case)),
    }
}
