//! Merging adapters into a model's file.

use std::path::PathBuf;
use std::sync::Arc;

use convert::{OutType, Plan};
use gguf::Gguf;
use hub::Access;

use crate::adapters::adapter::Adapter;
use crate::adapters::signature;
use crate::error::Error;
use crate::loading::variant::{Variant, carry_end_tokens, metadata_with};

/// Plans one model that computes what `base` computes with `adapters`, each of which is a GGUF file, a PEFT folder or a
/// hub id with its scale. It takes their tokenizer and chat template too.
pub fn plan_merge(base: &Gguf, adapters: &[(PathBuf, f32)], out_type: OutType, access: &Access) -> Result<Plan, Error> {
    let opened: Vec<_> =
        adapters.iter().map(|(path, _)| Adapter::open(path, base, access)).collect::<Result<_, _>>()?;
    let plain = Arc::new(Variant::load(base)?);
    let variant = Adapter::variant(&Vec::from_iter(&opened), &plain, base)?;
    let model = &variant.model;
    let mut bound = Vec::new();
    for (adapter, (_, scale)) in opened.iter().zip(adapters) {
        bound.push(adapter.bind(model, *scale, &*access.observer)?);
    }
    let files: Vec<_> = opened.iter().map(Adapter::file).collect();
    let mut metadata = metadata_with(&base.metadata, &files);
    carry_end_tokens(&plain.tokenizer, &files, &mut metadata)?;
    for (file, _) in files.iter().zip(adapters).filter(|(_, (_, scale))| *scale > 0.0) {
        signature::store(file, &mut metadata);
    }
    let merged = model.merge(base, &bound.into_iter().collect(), &mut metadata)?;
    Ok(convert::plan_merged(metadata, merged, out_type)?)
}
