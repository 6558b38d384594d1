//! `runner inspect`.

use std::path::PathBuf;

use gguf::{Gguf, Value};
use indicatif::HumanBytes;
use serde_json::json;

use crate::args::SourceArgs;
use crate::exit::{Result, usage};
use crate::stdout::print_line;

/// Longer lists, such as a vocabulary, are given by their length.
const LONGEST_LIST: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// A model or an adapter, in place of -m
    #[arg(value_name = "FILE")]
    path: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(Args { path, json, mut source }: Args) -> Result<()> {
    if path.is_some() && source.is_named_by_flag() {
        return Err(usage("give only one of FILE, -m (--model) and -hf (--hf-repo)"));
    }
    source.model = path.or(source.model);
    let file = source.open()?.gguf;
    let parameters: usize = file.tensors().iter().map(|tensor| tensor.shape.iter().product::<usize>()).sum();
    if json {
        return print_line(to_json(&file, parameters));
    }
    let mut lines = vec![format!(
        "{} tensors, {parameters} parameters, {}\n",
        file.tensors().len(),
        HumanBytes(file.size() as u64)
    )];
    lines.extend(file.metadata.iter().map(|(key, value)| format!("{} = {value}", key.escape_debug())));
    lines.push(String::new());
    lines.extend(
        file.tensors().iter().map(|tensor| {
            format!("{:<40} {:<7} {:?}", tensor.name.escape_debug().to_string(), tensor.kind, tensor.shape)
        }),
    );
    print_line(lines.join("\n").trim_end())
}

fn to_json(file: &Gguf, parameters: usize) -> serde_json::Value {
    let metadata: serde_json::Map<_, _> =
        file.metadata.iter().map(|(key, value)| (key.into(), value_to_json(value))).collect();
    let tensor = |tensor: &gguf::Tensor| {
        let kind = tensor.kind.to_string();
        let bytes = tensor.data().len();
        json!({"name": tensor.name, "type": kind, "shape": tensor.shape, "bytes": bytes})
    };
    let tensors: Vec<_> = file.tensors().iter().map(tensor).collect();
    json!({"size": file.size(), "parameters": parameters, "metadata": metadata, "tensors": tensors})
}

fn value_to_json(value: &Value) -> serde_json::Value {
    match (value, value.items()) {
        (Value::String(text), _) => json!(text),
        (Value::Strings(items), _) if items.len() > LONGEST_LIST => json!({"length": items.len()}),
        (Value::Strings(items), _) => items.iter().collect(),
        (_, Some(items)) if items.len() > LONGEST_LIST => json!({"length": items.len()}),
        (_, Some(items)) => items.map(|item| value_to_json(&item)).collect(),
        // JSON has no NaN or infinity.
        (scalar, None) => scalar.to_string().parse().unwrap_or_else(|_| json!(scalar.to_string())),
    }
}
