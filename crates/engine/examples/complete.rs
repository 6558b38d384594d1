//! Generates text with an adapter: `cargo run --release --example complete -- MODEL ADAPTER PROMPT`.

use std::error::Error;

use runner_engine::{Engine, Row};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, adapter, prompt] = &arguments[..] else {
        return Err("give a model, an adapter and a prompt".into());
    };
    let engine = Engine::builder(model).adapter("mine", adapter).load()?;
    let record = engine.complete(Row::text(prompt).adapter("mine").temperature(0.0).max_tokens(64))?;
    println!("{}", record.text);
    Ok(())
}
