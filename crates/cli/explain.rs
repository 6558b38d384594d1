//! What stderr says about a row, before and after it runs.

use engine::{Engine, Origin, Prepared, Record, Setting};

use crate::args::RunArgs;

/// What `--verbose` and `--verbose-prompt` ask for, and a warning about too long a context.
pub fn before_running(args: &RunArgs, engine: &Engine, prepared: &Prepared) {
    let record = prepared.record();
    if args.verbose {
        for (name, value) in &record.settings {
            let origin = match Setting::from_key(name).map(|setting| engine.settings().origin(setting)) {
                None => "loading".into(),
                Some(Origin::Caller) => "a flag".into(),
                Some(Origin::Environment) => "a LLAMA_ARG variable".into(),
                Some(other) => other.to_string(),
            };
            note!("{name} = {value} (from {origin})");
        }
    }
    if args.verbose_prompt {
        note!("the prompt has {} tokens:", record.prompt_tokens.len());
        for &token in &record.prompt_tokens {
            note!("{}", prepared.tokenizer().show(token));
        }
    }
    if let Some(trained) = engine.model().trained_context()
        && prepared.context() > trained
    {
        note!("warning: -c {} is beyond the {trained} tokens that the model was trained on", prepared.context());
    }
}

pub fn speed(record: &Record) -> String {
    let timings = record.timings;
    let prompt = record.prompt_tokens.len();
    let output = record.tokens.len();
    let reading =
        format!("load: {:.0} ms; prompt: {prompt} tokens{}", timings.load_ms, rate(prompt, timings.prompt_ms));
    if record.values().is_some() {
        return reading;
    }
    format!(
        "{reading}; output: {output} tokens in {} forward passes{}",
        timings.forward_passes,
        rate(output.saturating_sub(1), timings.decode_ms),
    )
}

fn rate(tokens: usize, milliseconds: f64) -> String {
    if milliseconds > 0.0 { format!(" ({:.1} tokens/s)", 1000.0 * tokens as f64 / milliseconds) } else { String::new() }
}
