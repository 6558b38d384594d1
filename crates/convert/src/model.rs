//! Plans a whole model.

use std::collections::BTreeMap;
use std::path::Path;

use gguf::names::{EMBEDDING, HEAD, block_of};
use gguf::{Gguf, Metadata, TensorType};
use graph::Checkpoint;

use crate::checkpoint::{self, Stored};
use crate::json::Json;
use crate::plan::{Item, Plan, Source};
use crate::{Error, OutType, config, generation, tokenizer};

/// Plans the conversion of a folder that transformers saved.
pub fn plan_model(folder: &Path, name: &str, out_type: OutType) -> Result<Plan, Error> {
    let json = Json::required(folder, "config.json")?;
    if json.is_set("quantization_config") {
        return Err(json.error("it has a quantization_config; convert the unquantised checkpoint instead"));
    }
    let (family, Checkpoint { mut metadata, vocabulary, is_tied, rope_divisors, .. }) = config::read(&json)?;
    let architecture = family.architecture();
    let mut tensors = BTreeMap::<String, (String, Stored)>::new();
    for (original, stored) in checkpoint::open(folder, checkpoint::MODEL)? {
        let (module, suffix) = original.rsplit_once('.').unwrap_or_default();
        match family.tensor_name(module).filter(|_| matches!(suffix, "weight" | "bias")) {
            // T5's embeddings are listed for each stack too, all as one tensor.
            Some(module) if module.ends_with(".token_embd") => {
                tensors.entry(EMBEDDING.into()).or_insert((module, stored));
            }
            Some(module) => _ = tensors.insert(format!("{module}.{suffix}"), (module, stored)),
            None if suffix == "inv_freq" => {}
            None => return Err(Error::tensor(&original, format!("is not part of a {architecture} language model"))),
        }
    }
    let embedding =
        &tensors.get(EMBEDDING).ok_or_else(|| Error::file(folder, "the checkpoint has no token embeddings"))?.1;
    if embedding.shape.get(1) != Some(&vocabulary) {
        return Err(
            json.error(format!("vocab_size is {vocabulary}, but the embeddings have the shape {:?}", embedding.shape))
        );
    }
    match tensors.get(HEAD) {
        // transformers 5 calls every T5 tied, so only a true copy is dropped.
        Some((_, head)) if is_tied && head.read()? == embedding.read()? => _ = tensors.remove(HEAD),
        None if !is_tied => return Err(json.error("tie_word_embeddings is false, but the checkpoint has no lm_head")),
        _ => {}
    }

    let generation = generation::read(folder)?;
    metadata.set("general.type", "model");
    metadata.set("general.name", name);
    out_type.label(&mut metadata);
    for (key, value) in tokenizer::convert(folder, &json, &generation, vocabulary)?.verified()?.iter() {
        metadata.set(key, value.clone());
    }
    generation::store(&generation, &json, &mut metadata)?;
    if let Some(start) = generation.get::<u32>("decoder_start_token_id")?.filter(|_| family.has_encoder()) {
        metadata.set(format!("{architecture}.decoder_start_token_id"), start);
    }

    let head = if tensors.contains_key(HEAD) { HEAD } else { EMBEDDING };
    let blocks = block_count(&metadata)?;
    let divisors = rope_divisors.map(|values| {
        Item::new("rope_freqs.weight".into(), vec![values.len()], TensorType::F32, Source::Values(values))
    });
    let mut items = Vec::from_iter(divisors);
    for (name, (module, stored)) in tensors {
        let kind = out_type.for_tensor(&name, &stored.shape, stored.kind, name == head, blocks);
        items.push(
            Item::new(name, stored.shape.clone(), kind, Source::Checkpoint(stored))
                .interleaved(family.interleaved_heads(&metadata, &module)?)?,
        );
    }
    // In the order in which a pass reads them.
    items.sort_by_cached_key(|item| (item.info.name.starts_with("dec."), block_of(&item.info.name)));
    Ok(Plan { metadata, items })
}

/// Plans a copy of `model` with other tensor types.
pub fn plan_requantization(model: &Gguf, out_type: OutType) -> Result<Plan, Error> {
    let mut metadata = model.metadata.clone();
    for key in ["split.no", "split.count", "split.tensors.count"] {
        metadata.remove(key);
    }
    out_type.label(&mut metadata);
    let head = if model.tensor(HEAD).is_some() { HEAD } else { EMBEDDING };
    let blocks = block_count(&metadata)?;
    let item = |tensor: &gguf::Tensor| {
        let kind = out_type.for_tensor(&tensor.name, &tensor.shape, tensor.kind, tensor.name == head, blocks);
        Item::new(tensor.name.clone(), tensor.shape.clone(), kind, Source::Gguf(tensor.clone()))
    };
    Ok(Plan { metadata, items: model.tensors().iter().map(item).collect() })
}

fn block_count(metadata: &Metadata) -> Result<usize, Error> {
    Ok(metadata.get(&format!("{}.block_count", metadata.require::<&str>("general.architecture")?))?.unwrap_or(0))
}
