//! Plans a PEFT LoRA adapter, so that it computes what PEFT computes or is refused.

mod base;
mod part;
mod peft;
mod task;

use std::collections::BTreeMap;
use std::path::Path;

use gguf::names::EMBEDDING;
use gguf::{Metadata, Strings};

pub use self::base::Base;
use self::base::BaseModel;
use self::part::{Part, Role};
use self::peft::PeftConfig;
pub use self::peft::{base_model_name, base_model_revision};
use crate::json::Json;
use crate::mix::Mix;
use crate::names::TextFilter;
use crate::plan::{Item, Plan};
use crate::tokenizer::Converted;
use crate::{Error, OutType, head, tokenizer};

/// Refuses an adapter for what its adapter_config.json says, so that no weights need be fetched.
pub fn check_adapter_config(folder: &Path) -> Result<(), Error> {
    PeftConfig::read(folder).map(drop)
}

/// Plans the conversion of a folder that PEFT saved.
pub fn plan_adapter(folder: &Path, base: Base, out_type: OutType) -> Result<Plan, Error> {
    let config = PeftConfig::read(folder)?;
    let base = BaseModel::new(base)?;
    let mut filter = TextFilter::default();
    let mut parts = part::read(folder, &config, &base, &mut filter)?;
    check_factors(&config, &parts)?;
    let mut head = task::read(folder, &config, &base, &mut parts)?;
    if head.is_none() && !base.family.is_encoder_only() {
        tie_head(&config, &base, &mut parts)?;
    }

    let mut items: Vec<Item> = Vec::new();
    let mut is_beyond_llama_cpp = head.is_some();
    for part in &parts {
        for mut item in part.items(&config, &base)? {
            item.info.kind =
                part.fixed_type().unwrap_or(Mix::plain(out_type).for_tensor(&item.info, item.treatment, false));
            let is_copy = part.role == Role::Whole && items.iter().any(|known| known.info.name == item.info.name);
            if !is_copy {
                let is_on_tied_end = base.is_tied && (part.is_on_embeddings() || part.name == "output");
                let is_on_one_stack = part.is_on_embeddings() && part.name != "token_embd";
                is_beyond_llama_cpp |= !matches!(part.role, Role::A | Role::TableA | Role::B)
                    || is_on_tied_end
                    || is_on_one_stack
                    || base.family.is_misadapted_by_llama_cpp(&part.name);
                items.push(item);
            }
        }
    }
    for (name, tensor) in head::dense_tensors(folder)? {
        items.extend(base.layout().whole(&name, tensor)?);
    }
    if items.is_empty() {
        return Err(config.json.error("the adapter has no tensors, so it would change nothing"));
    }

    let own = own_tokenizer(folder, &base, &items)?;
    if let (Some(head), Some(own)) = (&mut head, &own) {
        task::take_padding(folder, &own.tokenizer, &base, head)?;
    }
    let reads_whole_texts = head.is_some() || base.head()?.purpose.is_some();
    let mut metadata = tokenizer_changes(folder, own, &base, reads_whole_texts)?;
    is_beyond_llama_cpp |= metadata.get::<&Strings>("tokenizer.ggml.tokens")?.is_some();
    metadata.set("general.architecture", base.family.architecture());
    metadata.set("general.type", "adapter");
    filter.store(&mut metadata);
    head.unwrap_or_default().store(&mut metadata);
    // llama.cpp refuses any other type, which is better than applying a part of the adapter.
    metadata.set("adapter.type", if is_beyond_llama_cpp { "lora-extended" } else { "lora" });
    metadata.set("adapter.lora.alpha", config.plain_alpha().unwrap_or(0.0));
    Ok(Plan::new(metadata, items))
}

/// Checks that the tensors are those that the configuration calls for.
fn check_factors(config: &PeftConfig, parts: &[Part]) -> Result<(), Error> {
    let mut found = BTreeMap::<&str, Vec<&str>>::new();
    for part in parts {
        let factor = match part.role {
            Role::A | Role::TableA => "a",
            Role::B => "b",
            Role::Bias => "lora_bias",
            Role::Magnitude => "magnitude",
            Role::TrainedTokens | Role::Whole => continue,
        };
        found.entry(&part.name).or_default().push(factor);
    }
    let mut wanted = vec!["a", "b"];
    for (key, factor) in [("lora_bias", "lora_bias"), ("use_dora", "magnitude")] {
        if config.json.is_set(key) {
            wanted.push(factor);
        }
    }
    for (name, mut factors) in found {
        factors.sort_unstable();
        if factors != wanted {
            let problem = format!("has the LoRA parts {factors:?}, but adapter_config.json calls for {wanted:?}");
            return Err(Error::tensor(name, problem));
        }
    }
    if config.json.is_set("trainable_token_indices") && parts.iter().all(|part| part.role != Role::TrainedTokens) {
        return Err(config.json.error("it sets trainable_token_indices, but the adapter has no rows for them"));
    }
    Ok(())
}

/// Gives a tied head what PEFT shares with it and saves only for the embeddings.
fn tie_head(config: &PeftConfig, base: &BaseModel, parts: &mut Vec<Part>) -> Result<(), Error> {
    // transformers 5 calls every encoder-decoder tied.
    if !base.is_tied && !base.family.has_encoder() {
        return Ok(());
    }
    let must_tie = config.json.is_set("ensure_weight_tying");
    let mut for_head = Vec::new();
    for part in parts.iter().filter(|part| part.is_on_embeddings()) {
        let role_on_head = if part.role == Role::TableA { Role::A } else { part.role };
        let head_has_own = parts.iter().any(|other| other.name == "output" && other.role == role_on_head);
        let is_input = part.name == "token_embd";
        let is_shared = match part.role {
            Role::TrainedTokens => is_input,
            Role::Whole => is_input && must_tie,
            // PEFT itself cannot load this back for T5.
            _ if must_tie && !(is_input && head_has_own) => return Err(config.json.unsupported("ensure_weight_tying")),
            _ => false,
        };
        if is_shared && !head_has_own {
            for_head.push(Part { name: "output".into(), ..part.clone() });
        }
    }
    parts.extend(for_head);
    Ok(())
}

/// The tokenizer that was saved with the adapter.
fn own_tokenizer(folder: &Path, base: &BaseModel, items: &[Item]) -> Result<Option<Converted>, Error> {
    let resized =
        items.iter().find(|item| item.info.name == EMBEDDING).and_then(|item| item.info.shape.get(1).copied());
    let Some(size) = resized.or(base.vocabulary).filter(|_| tokenizer::is_in(folder)) else { return Ok(None) };
    let mut model = Json::default();
    model.fields.insert("model_type".into(), base.family.model_types()[0].into());
    tokenizer::convert(folder, base.family, &model, &Json::default(), size).map(Some)
}

/// What that changes: everything if it has other tokens, and otherwise its chat template and perhaps its steps, which
/// depend on the version of transformers that trained it.
fn tokenizer_changes(
    folder: &Path,
    own: Option<Converted>,
    base: &BaseModel,
    reads_whole_texts: bool,
) -> Result<Metadata, Error> {
    let mut metadata = Metadata::default();
    if let Some(own) = own {
        let has_same_tokens = |original: &text::Tokenizer| {
            own.tokenizer.eos() == original.eos()
                && (0..own.tokenizer.size() as u32).all(|token| own.tokenizer.bytes(token) == original.bytes(token))
        };
        let Some(original) = base.tokenizer()?.filter(has_same_tokens) else { return own.verified() };
        if !own.encodes_like(&original) || reads_whole_texts && own.tokenizer.truncation()? != original.truncation()? {
            metadata = own.verified_steps()?;
        }
    }
    tokenizer::copy_chat_template(folder, &mut metadata)?;
    Ok(metadata)
}
