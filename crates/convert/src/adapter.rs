//! Plans a PEFT LoRA adapter, so that it computes what PEFT computes or is refused.

use std::collections::BTreeMap;
use std::path::Path;

use ggml::Codec;
use gguf::names::{EMBEDDING, HEAD};
use gguf::{Gguf, Metadata, Strings, TensorType};
use graph::Family;
use text::Tokenizer;

use crate::checkpoint::{self, Stored};
use crate::json::Json;
use crate::peft::PeftConfig;
use crate::plan::{Item, Plan, Source};
use crate::{Error, OutType, config, tokenizer};

/// The model that an adapter is for.
pub enum Base<'a> {
    /// Its GGUF file.
    Gguf(&'a Gguf),
    /// A folder with its config.json.
    Folder(&'a Path),
}

/// What is known of that model.
struct BaseModel<'a> {
    file: Option<&'a Gguf>,
    settings: Metadata,
    family: &'static Family,
    vocabulary: Option<usize>,
    is_tied: bool,
}

impl<'a> BaseModel<'a> {
    fn new(base: Base<'a>) -> Result<Self, Error> {
        match base {
            Base::Gguf(file) => {
                let architecture: &str = file.metadata.require("general.architecture")?;
                let unknown = || Error::Architecture(architecture.into());
                Ok(Self {
                    file: Some(file),
                    settings: file.metadata.clone(),
                    family: Family::of_architecture(architecture).ok_or_else(unknown)?,
                    vocabulary: file.tensor(EMBEDDING).and_then(|table| table.shape.get(1).copied()),
                    is_tied: file.tensor(HEAD).is_none(),
                })
            }
            Base::Folder(folder) => {
                let (family, checkpoint) = config::read(&Json::required(folder, "config.json")?)?;
                Ok(Self {
                    file: None,
                    settings: checkpoint.metadata,
                    family,
                    vocabulary: Some(checkpoint.vocabulary),
                    is_tied: checkpoint.is_tied,
                })
            }
        }
    }

    /// PEFT saves the frozen embeddings beside any adapter on them. A copy that changes nothing is left out.
    fn already_has(&self, name: &str, stored: &Stored) -> Result<bool, Error> {
        let may_be_shared = name == HEAD || name.ends_with(EMBEDDING);
        let tensor = self.file.and_then(|file| file.tensor(name).or(file.tensor(EMBEDDING).filter(|_| may_be_shared)));
        let Some(tensor) = tensor.filter(|tensor| tensor.shape == stored.shape) else { return Ok(false) };
        let (Some(our_codec), Some(their_codec)) = (Codec::of(tensor.kind), Codec::of(stored.kind)) else {
            return Ok(false);
        };
        let data = stored.read()?;
        let rows = stored.shape.get(1).copied().unwrap_or(1);
        let mut ours = vec![0.0; stored.shape[0]];
        let mut theirs = ours.clone();
        for (our_row, their_row) in tensor.data().chunks(tensor.data().len() / rows).zip(data.chunks(data.len() / rows))
        {
            our_codec.decode(our_row, &mut ours);
            their_codec.decode(their_row, &mut theirs);
            if ours != theirs {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    A,
    B,
    Bias,
    Magnitude,
    TrainedTokens,
    /// A whole tensor, with this suffix, in place of the model's.
    Whole(&'static str),
}

const ROLES: [(&str, Role); 12] = [
    (".lora_A.weight", Role::A),
    (".lora_embedding_A", Role::A),
    (".lora_B.weight", Role::B),
    (".lora_embedding_B", Role::B),
    (".lora_B.bias", Role::Bias),
    (".lora_magnitude_vector", Role::Magnitude),
    (".lora_magnitude_vector.weight", Role::Magnitude),
    (".trainable_tokens_delta", Role::TrainedTokens),
    (".base_layer.weight", Role::Whole("weight")),
    (".base_layer.bias", Role::Whole("bias")),
    (".weight", Role::Whole("weight")),
    (".bias", Role::Whole("bias")),
];

/// One of the adapter's tensors, and what it belongs to.
#[derive(Clone)]
struct Part {
    /// In transformers, and in GGUF.
    module: String,
    name: String,
    role: Role,
    stored: Stored,
}

impl Part {
    fn new(original: &str, stored: Stored, family: &Family) -> Result<Self, Error> {
        let mut path = original.strip_prefix("base_model.model.").unwrap_or(original).to_owned();
        for wrapper in [".default", ".modules_to_save", ".token_adapter"] {
            path = path.replace(wrapper, "");
        }
        let unknown = || Error::tensor(original, format!("belongs to nothing in a {} model", family.architecture()));
        let found = ROLES.iter().find_map(|&(suffix, role)| Some((path.strip_suffix(suffix)?, role)));
        let (module, role) = found.ok_or_else(unknown)?;
        Ok(Self { module: module.into(), name: family.tensor_name(module).ok_or_else(unknown)?, role, stored })
    }

    fn is_on_embeddings(&self) -> bool {
        self.name.ends_with("token_embd")
    }

    /// Nothing in T5 calls the `shared` module, so PEFT's wrappers around it do nothing. Its weight is the stacks' too.
    fn is_dead(&self, config: &PeftConfig, base: &BaseModel) -> Result<bool, Error> {
        Ok(match self.role {
            _ if self.module != "shared" => false,
            Role::Whole(_) => config.saves_module("shared")? && self.stored.shape.get(1).copied() == base.vocabulary,
            role => role != Role::TrainedTokens,
        })
    }

    fn items(&self, config: &PeftConfig, base: &BaseModel, out_type: OutType) -> Result<Vec<Item>, Error> {
        let Self { module, name, stored, .. } = self;
        let heads = base.family.interleaved_heads(&base.settings, name)?;
        let item = |suffix: &str| {
            let name = format!("{name}.{suffix}");
            let kind = out_type.for_tensor(&name, &stored.shape, stored.kind, false, 0);
            Item::new(name, stored.shape.clone(), kind, Source::Checkpoint(stored.clone()))
        };
        let factor = config.folded_scale(module);
        Ok(match self.role {
            Role::A if self.is_on_embeddings() => {
                let mut a = Item { transpose: true, ..item("weight.lora_a") };
                a.info.shape.reverse();
                a.info.kind = TensorType::F32;
                vec![a]
            }
            Role::A => vec![item("weight.lora_a")],
            Role::B => {
                config.check_rank(module, stored.shape[0])?;
                vec![Item { factor, ..item("weight.lora_b").interleaved(heads)? }]
            }
            Role::Bias => vec![Item { factor, ..item("weight.lora_bias").interleaved(heads)? }],
            Role::Magnitude => vec![item("weight.lora_magnitude").interleaved(heads)?],
            Role::TrainedTokens => {
                let tokens: Vec<f32> = config.trained_tokens(module)?.into_iter().map(|token| token as f32).collect();
                if stored.shape.get(1) != Some(&tokens.len()) || !self.is_on_embeddings() && name != "output" {
                    return Err(config
                        .json
                        .error(format!("trainable_token_indices does not fit the rows of {module}")));
                }
                let ids = format!("{name}.weight.lora_row_ids");
                vec![
                    item("weight.lora_rows"),
                    Item::new(ids, vec![tokens.len()], TensorType::F32, Source::Values(tokens)),
                ]
            }
            Role::Whole(suffix) if heads.is_none() && base.already_has(&format!("{name}.{suffix}"), stored)? => {
                Vec::new()
            }
            Role::Whole(suffix) => vec![item(suffix).interleaved(heads)?],
        })
    }
}

/// Plans the conversion of a folder that PEFT saved.
pub fn plan_adapter(folder: &Path, base: Base, out_type: OutType) -> Result<Plan, Error> {
    let config = PeftConfig::read(folder)?;
    let base = BaseModel::new(base)?;
    let mut parts = Vec::new();
    for (original, stored) in checkpoint::open(folder, checkpoint::ADAPTER)? {
        let part = Part::new(&original, stored, base.family)?;
        if !part.is_dead(&config, &base)? {
            parts.push(part);
        }
    }
    check_factors(&config, &parts)?;
    tie_head(&config, &base, &mut parts)?;

    let mut items: Vec<Item> = Vec::new();
    let mut is_beyond_llama_cpp = false;
    for part in &parts {
        for item in part.items(&config, &base, out_type)? {
            let is_copy =
                matches!(part.role, Role::Whole(_)) && items.iter().any(|known| known.info.name == item.info.name);
            if !is_copy {
                let is_on_tied_end = base.is_tied && (part.is_on_embeddings() || part.name == "output");
                let is_on_one_stack = part.is_on_embeddings() && part.name != "token_embd";
                is_beyond_llama_cpp |= !matches!(part.role, Role::A | Role::B) || is_on_tied_end || is_on_one_stack;
                items.push(item);
            }
        }
    }
    if items.is_empty() {
        return Err(config.json.error("the adapter has no tensors, so it would change nothing"));
    }

    let mut metadata = own_tokenizer(folder, &base, &items)?;
    is_beyond_llama_cpp |= metadata.get::<&Strings>("tokenizer.ggml.tokens")?.is_some();
    metadata.set("general.architecture", base.family.architecture());
    metadata.set("general.type", "adapter");
    // llama.cpp refuses any other type, which is better than applying a part of the adapter.
    metadata.set("adapter.type", if is_beyond_llama_cpp { "lora-extended" } else { "lora" });
    metadata.set("adapter.lora.alpha", config.plain_alpha().unwrap_or(0.0));
    Ok(Plan { metadata, items })
}

/// Checks that the tensors are those that the configuration calls for.
fn check_factors(config: &PeftConfig, parts: &[Part]) -> Result<(), Error> {
    let mut found = BTreeMap::<&str, Vec<&str>>::new();
    for part in parts {
        let factor = match part.role {
            Role::A => "a",
            Role::B => "b",
            Role::Bias => "lora_bias",
            Role::Magnitude => "magnitude",
            Role::TrainedTokens | Role::Whole(_) => continue,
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
        let head_has_own = parts.iter().any(|other| other.name == "output" && other.role == part.role);
        let is_input = part.name == "token_embd";
        let is_shared = match part.role {
            Role::TrainedTokens => is_input,
            Role::Whole(_) => is_input && must_tie,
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

/// What the tokenizer that was saved with the adapter changes: everything if it has other tokens, and otherwise its
/// chat template and perhaps its steps, which depend on the version of transformers that trained it.
fn own_tokenizer(folder: &Path, base: &BaseModel, items: &[Item]) -> Result<Metadata, Error> {
    let resized =
        items.iter().find(|item| item.info.name == EMBEDDING).and_then(|item| item.info.shape.get(1).copied());
    let mut metadata = Metadata::default();
    if let Some(size) = resized.or(base.vocabulary).filter(|_| tokenizer::is_in(folder)) {
        let own = tokenizer::convert(folder, &Json::default(), &Json::default(), size)?;
        let original = base.file.map(|file| Tokenizer::load(&file.metadata)).transpose()?;
        let has_other_tokens = match &original {
            Some(original) => {
                own.tokenizer.eos() != original.eos()
                    || (0..size as u32).any(|token| own.tokenizer.bytes(token) != original.bytes(token))
            }
            None => resized.is_some(),
        };
        if has_other_tokens {
            return own.verified();
        }
        if !original.is_some_and(|original| own.encodes_like(&original)) {
            metadata = own.verified_steps()?;
        }
    }
    tokenizer::copy_chat_template(folder, &mut metadata)?;
    Ok(metadata)
}
