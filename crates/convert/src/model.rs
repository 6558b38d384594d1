//! Plans a whole model.

use std::collections::BTreeMap;
use std::path::Path;

use gguf::names::{CALIBRATION, EMBEDDING, GENERATION_CONFIG, HEAD, LOGIT_OFFSET, block_of};
use gguf::{Gguf, Metadata, TensorType};
use graph::{Checkpoint, Family, Merged, Treatment};

use crate::arranged::Arranged;
use crate::folder::MODEL_WEIGHTS;
use crate::json::Json;
use crate::layout::{self, Layout};
use crate::mix::Mix;
use crate::names::{Located, TextFilter, locate_tensor};
use crate::plan::{Item, Plan, Source, Stretch};
use crate::{Error, OutType, checkpoint, config, generation, head, llama_cpp, mlx, tokenizer};

/// Refuses a model for what its config.json says, so that its weights need not be fetched.
pub fn check_model_config(folder: &Path) -> Result<(), Error> {
    read_config(folder).map(drop)
}

fn read_config(folder: &Path) -> Result<(Json, &'static Family, Checkpoint), Error> {
    let json = Json::required(folder, "config.json")?;
    let (family, checkpoint) = config::read(&json)?;
    if json.is_set("quantization") {
        return Err(json.error("MLX has quantised it; convert the unquantised checkpoint instead"));
    }
    if json.is_set("quantization_config") {
        return Err(json.error("it has a quantization_config; convert the unquantised checkpoint instead"));
    }
    Ok((json, family, checkpoint))
}

/// Plans the conversion of a folder that transformers saved. llama.cpp computes the same from the file, or refuses it.
pub fn plan_model(folder: &Path, name: &str, out_type: OutType) -> Result<Plan, Error> {
    let mut plan = plan_model_for_runner(folder, name, out_type)?;
    llama_cpp::adapt(&mut plan)?;
    Ok(plan)
}

/// The same, for a file that no other program reads.
pub fn plan_model_for_runner(folder: &Path, name: &str, out_type: OutType) -> Result<Plan, Error> {
    let (json, family, mut checkpoint) = read_config(folder)?;
    let head = head::of_model(folder, &json)?;
    // Only of T5 does sentence-transformers take the encoder alone.
    if head.purpose == Some(graph::Purpose::Embed) && family.has_encoder() && family.architecture() != "t5" {
        return Err(json.error("an embedder that pools the decoder of an encoder-decoder is not supported"));
    }
    // Neither needs a matrix for the logits.
    checkpoint.is_tied |= head.purpose.is_some() || family.is_encoder_only();
    let layout = Layout { family, settings: &checkpoint.metadata };
    let mut filter = TextFilter::default();
    let mut tensors = read_tensors(folder, &layout, &mut filter)?;
    settle_embeddings(&json, &checkpoint, &mut tensors)?;
    tensors.extend(head::dense_tensors(folder)?);
    if head.purpose.is_none() && tensors.contains_key("cls.output.weight") {
        return Err(
            json.error("the checkpoint has a classifier's head, but `architectures` names no class that has one")
        );
    }
    let mut items = Vec::new();
    for (name, values) in &checkpoint.tensors {
        items.push(layout::vector((*name).into(), values.clone()));
    }
    let are_norms_shifted = mlx::has_shifted_norms(&tensors);
    for (name, tensor) in tensors {
        items.extend(layout.whole(&name, tensor)?);
    }
    for item in items.iter_mut().filter(|item| are_norms_shifted && item.treatment == Treatment::PlusOne) {
        item.treatment = Treatment::Plain;
    }
    choose_types(&mut items, Mix::new(out_type, &checkpoint.metadata));
    // In the order in which a pass reads them.
    items.sort_by_cached_key(|item| (item.info.name.starts_with("dec."), block_of(&item.info.name)));

    let Checkpoint { mut metadata, vocabulary, .. } = checkpoint;
    let json = config::with_text_config(json)?;
    let generation = generation::read(folder)?;
    metadata.set("general.type", "model");
    metadata.set("general.name", name);
    filter.store(&mut metadata);
    head.store(&mut metadata);
    out_type.label(&mut metadata);
    for (key, value) in tokenizer::convert(folder, family, &json, &generation, vocabulary)?.verified()?.iter() {
        metadata.set(key, value.clone());
    }
    generation::store(&generation, &json, &mut metadata)?;
    if let Some(start) = generation.get::<u32>("decoder_start_token_id")?.filter(|_| family.has_encoder()) {
        metadata.set(format!("{}.decoder_start_token_id", family.architecture()), start);
    }
    Ok(Plan::new(metadata, items))
}

/// The tensors under their names in GGUF, with each layer's experts stacked.
fn read_tensors(folder: &Path, layout: &Layout, filter: &mut TextFilter) -> Result<BTreeMap<String, Arranged>, Error> {
    let mut tensors = BTreeMap::new();
    let mut stacks = BTreeMap::<String, Vec<_>>::new();
    for (original, stored) in checkpoint::open(folder, MODEL_WEIGHTS, filter)? {
        match locate_tensor(layout.family, &original).or_else(|| mlx::locate_experts(&original)) {
            Some(Located { name, expert: Some(expert) }) => stacks.entry(name).or_default().push((expert, stored)),
            Some(Located { name, expert: None }) => _ = tensors.insert(name, stored.into()),
            None => {
                let problem = format!("is not part of a {} language model", layout.family.architecture());
                return Err(Error::tensor(&original, problem));
            }
        }
    }
    for (name, experts) in stacks {
        let stack = Arranged::stack(&name, experts, layout.count("expert_count")?)?;
        tensors.insert(name, stack);
    }
    Ok(tensors)
}

/// Leaves one table of embeddings, and a head or a stack's own table only if it is no copy of that.
fn settle_embeddings(
    json: &Json,
    checkpoint: &Checkpoint,
    tensors: &mut BTreeMap<String, Arranged>,
) -> Result<(), Error> {
    let of_stacks = ["dec", "enc"].map(|stack| format!("{stack}.{EMBEDDING}"));
    let found = tensors.get(EMBEDDING).or(of_stacks.iter().find_map(|name| tensors.get(name))).cloned();
    // Of two tied tensors, safetensors keeps either one.
    let found = found.or_else(|| tensors.get(HEAD).filter(|_| checkpoint.is_tied).cloned());
    let embedding = found.ok_or_else(|| json.error("the checkpoint has no token embeddings"))?;
    let Checkpoint { vocabulary, is_tied, .. } = *checkpoint;
    if embedding.shape.get(1) != Some(&vocabulary) {
        let shape = &embedding.shape;
        return Err(json.error(format!("vocab_size is {vocabulary}, but the embeddings have the shape {shape:?}")));
    }
    if !is_tied && !tensors.contains_key(HEAD) {
        return Err(json.error("tie_word_embeddings is false, but the checkpoint has no lm_head"));
    }
    let is_copy = |tensor: &Arranged| Ok::<_, Error>(tensor.read()? == embedding.read()?);
    // transformers 5 calls every T5 tied, so only a true copy is dropped.
    if is_tied && tensors.get(HEAD).map(is_copy).transpose()? == Some(true) {
        tensors.remove(HEAD);
    }
    for name in of_stacks {
        // Before version 5, the stacks always shared one module.
        if !json.is_from_transformers_5() || tensors.get(&name).map(is_copy).transpose()? == Some(true) {
            tensors.remove(&name);
        }
    }
    tensors.insert(EMBEDDING.into(), embedding);
    Ok(())
}

fn choose_types(items: &mut [Item], mix: Mix) {
    let head = if items.iter().any(|item| item.info.name == HEAD) { HEAD } else { EMBEDDING };
    for item in items {
        item.info.kind = mix.for_tensor(&item.info, item.treatment, item.info.name == head);
    }
}

/// Plans a copy of `model` with other tensor types.
pub fn plan_requantization(model: &Gguf, out_type: OutType) -> Result<Plan, Error> {
    plan_copy(model.metadata.clone(), copied_items(model), out_type, false)
}

/// The same, in the mix for weights that are rounded with the help of data. It has none yet; see [`Plan::weigh`] and
/// [`Plan::replace`].
pub fn plan_informed(model: &Gguf, out_type: OutType) -> Result<Plan, Error> {
    plan_copy(model.metadata.clone(), copied_items(model), out_type, true)
}

/// Plans a copy of `model` in which the final norm gives up a factor to each of some `columns` of the output matrix.
pub fn plan_balanced(model: &Gguf, columns: &[Stretch]) -> Result<Plan, Error> {
    let mut plan = Plan::new(model.metadata.clone(), copied_items(model));
    let head = if model.tensor(HEAD).is_some() { HEAD } else { EMBEDDING };
    for item in &mut plan.items {
        if item.info.name.starts_with("output_norm.") {
            item.info.kind = TensorType::F32;
            let mut values = item.vector()?;
            columns.iter().for_each(|stretch| values[stretch.column] /= stretch.factor);
            item.replace_source(Source::Values(values));
        } else if item.info.name == head {
            (item.info.kind, item.stretches) = (TensorType::F32, columns.into());
            let mut offset = vec![0.0; item.info.shape[0]];
            columns.iter().for_each(|stretch| offset[stretch.column] = (stretch.factor - 1.0) * stretch.centre);
            plan.metadata.set(LOGIT_OFFSET, &offset[..]);
        }
    }
    Ok(plan)
}

fn copied_items(model: &Gguf) -> Vec<Item> {
    let copy = |tensor: &gguf::Tensor| {
        Item::new(tensor.name.clone(), tensor.shape.clone(), tensor.kind, Source::Gguf(tensor.clone()))
    };
    model.tensors().iter().map(copy).collect()
}

/// Plans a model with adapters folded in. With [`OutType::Auto`] the tensors that they change are F32, because most
/// of a small change would be lost in a coarser type.
pub fn plan_merged(mut metadata: Metadata, merged: Merged, out_type: OutType) -> Result<Plan, Error> {
    let mut items = Vec::new();
    for tensor in merged.tensors {
        let kind = if tensor.is_changed() { TensorType::F32 } else { tensor.source.kind };
        items.push(Item::new(tensor.name.clone(), tensor.source.shape.clone(), kind, Source::Merged(tensor)));
    }
    items.extend(merged.biases.into_iter().map(|(name, values)| layout::vector(name, values)));
    metadata.remove("general.file_type");
    plan_copy(metadata, items, out_type, false)
}

/// For tensors that are in GGUF's form already.
fn plan_copy(
    mut metadata: Metadata,
    mut items: Vec<Item>,
    out_type: OutType,
    is_informed: bool,
) -> Result<Plan, Error> {
    for key in ["split.no", "split.count", "split.tensors.count"] {
        metadata.remove(key);
    }
    if out_type != OutType::Auto || items.iter().any(Item::changes_values) {
        let outdated = metadata.iter().map(|(key, _)| key.to_owned()).filter(|key| key.starts_with(CALIBRATION));
        for key in outdated.collect::<Vec<_>>() {
            metadata.remove(&key);
        }
    }
    out_type.label(&mut metadata);
    let architecture = metadata.architecture()?;
    let family = Family::of_architecture(architecture);
    for item in &mut items {
        // The other treatments have been applied already.
        if family.and_then(|family| family.treatment(&metadata, &item.info.name).ok()) == Some(Treatment::WideInputs) {
            item.treatment = Treatment::WideInputs;
        }
    }
    let mut mix = Mix::new(out_type, &metadata);
    mix.is_informed = is_informed;
    choose_types(&mut items, mix);
    let is_from_runner = family.is_some() && metadata.get::<&str>(GENERATION_CONFIG)?.is_some();
    let mut plan = Plan::new(metadata, items);
    if is_from_runner {
        llama_cpp::adapt(&mut plan)?;
    }
    Ok(plan)
}
