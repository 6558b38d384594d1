//! How a merged model recognises the adapters that are in it, whatever type their files have.

use ggml::Codec;
use gguf::Metadata;
use graph::AdapterFile;

/// A number follows. Keys under `general` are no part of a model's hash.
const KEY: &str = "general.merged_adapter.";
const TENSORS: usize = 4;
const VALUES_OF_EACH: usize = 64;
/// Rounding to four bits moves the values by about a tenth. Those of two trainings are as far apart as they are long.
const TOLERANCE: f32 = 0.15;

/// Some values of its B factors. A is no use, since trainings with one seed start from the same.
fn signature(adapter: &AdapterFile) -> Vec<f32> {
    let mut factors: Vec<_> =
        adapter.gguf().tensors().iter().filter(|tensor| tensor.name.ends_with(".lora_b")).collect();
    factors.sort_by_key(|tensor| &tensor.name);
    let mut values = Vec::new();
    for tensor in factors.into_iter().take(TENSORS) {
        let width = tensor.shape[0];
        let (Some(codec), Some(row_bytes @ 1..)) = (Codec::of(tensor.kind), tensor.kind.row_bytes(width)) else {
            continue;
        };
        let decoded = |row: &[u8]| {
            let mut values = vec![0.0; width];
            codec.decode(row, &mut values);
            values
        };
        values.extend(tensor.data().chunks_exact(row_bytes).flat_map(decoded).take(VALUES_OF_EACH));
    }
    values
}

fn stored(model: &Metadata) -> impl Iterator<Item = Vec<f32>> {
    (0..).map_while(|number| model.get(&format!("{KEY}{number}")).ok().flatten())
}

/// Notes in a model's `metadata` that `adapter` is merged into it.
pub(crate) fn store(adapter: &AdapterFile, metadata: &mut Metadata) {
    let values = signature(adapter);
    if !values.is_empty() {
        metadata.set(format!("{KEY}{}", stored(metadata).count()), &values[..]);
    }
}

pub(crate) fn is_merged(adapter: &AdapterFile, model: &Metadata) -> bool {
    stored(model).any(|theirs| {
        let ours = signature(adapter);
        let distance: f32 = ours.iter().zip(&theirs).map(|(a, b)| (a - b) * (a - b)).sum();
        let length: f32 = theirs.iter().map(|value| value * value).sum();
        ours.len() == theirs.len() && distance < TOLERANCE * TOLERANCE * length
    })
}
