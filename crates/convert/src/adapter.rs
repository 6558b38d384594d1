//! Plans a PEFT LoRA adapter, so that it computes what PEFT computes or is refused.

use std::collections::BTreeMap;
use std::path::Path;

use ggml::Codec;
use gguf::names::{EMBEDDING, HEAD};
use gguf::{Gguf, Metadata, Strings, TensorType};
use regex::Regex;
use serde_json::{Map, Value};
use text::Tokenizer;

use crate::checkpoint::{self, Stored};
use crate::config::Config;
use crate::json::Json;
use crate::names::{gguf_name, interleaved_heads};
use crate::plan::{Item, Plan, Source};
use crate::{Error, OutType, tokenizer};

const CONFIG: &str = "adapter_config.json";

/// Settings that are applied here, or that only matter in training or show in the tensors. Any other must be unset.
const UNDERSTOOD: &str = "peft_type r lora_alpha use_rslora use_dora rank_pattern alpha_pattern init_lora_weights bias \
    modules_to_save target_modules exclude_modules layers_to_transform layers_pattern lora_dropout task_type revision \
    base_model_name_or_path inference_mode auto_mapping peft_version megatron_core qalora_group_size eva_config \
    runtime_config";

/// The model that an adapter is for.
pub enum Base<'a> {
    Gguf(&'a Gguf),
    /// A folder with its config.json.
    Folder(&'a Path),
}

/// The hub id or path of the model that the adapter in `folder` says it was trained on.
pub fn base_model_name(folder: &Path) -> Result<Option<String>, Error> {
    Json::required(folder, CONFIG)?.get("base_model_name_or_path")
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    A,
    B,
    Magnitude,
    /// A whole tensor, with this suffix, in place of the model's.
    Whole(&'static str),
}

const ROLES: [(&str, Role); 10] = [
    (".lora_A.weight", Role::A),
    (".lora_embedding_A", Role::A),
    (".lora_B.weight", Role::B),
    (".lora_embedding_B", Role::B),
    (".lora_magnitude_vector", Role::Magnitude),
    (".lora_magnitude_vector.weight", Role::Magnitude),
    (".base_layer.weight", Role::Whole("weight")),
    (".base_layer.bias", Role::Whole("bias")),
    (".weight", Role::Whole("weight")),
    (".bias", Role::Whole("bias")),
];

pub fn plan_adapter(folder: &Path, base: Base, out_type: OutType) -> Result<Plan, Error> {
    let config = Json::required(folder, CONFIG)?;
    check_config(&config)?;
    let (file, settings, tied) = match base {
        Base::Gguf(file) => (Some(file), file.metadata.clone(), file.tensor(HEAD).is_none()),
        Base::Folder(folder) => {
            Config::new(&Json::required(folder, "config.json")?).map(|base| (None, base.metadata, base.tied))?
        }
    };
    let architecture: &str = settings.require("general.architecture")?;
    let scales = Scales::new(&config)?;

    let (mut items, mut beyond_llama_cpp) = (Vec::new(), false);
    let tensors = checkpoint::open(folder, "adapter_model")?;
    for (original, stored) in &tensors {
        let path = original
            .strip_prefix("base_model.model.")
            .unwrap_or(original)
            .replace(".default", "")
            .replace(".modules_to_save", "");
        let named = ROLES.iter().find_map(|&(suffix, role)| Some((path.strip_suffix(suffix)?, role)));
        let named = named.and_then(|(module, role)| Some((module, gguf_name(architecture, module)?, role)));
        let (module, name, role) =
            named.ok_or_else(|| Error::tensor(original, format!("belongs to nothing in a {architecture} model")))?;
        let is_embedding = name == "token_embd";
        if is_embedding && architecture == "t5" && !matches!(role, Role::Whole(_)) {
            return Err(Error::tensor(original, "adapts T5's embeddings, which is not supported"));
        }
        let heads = interleaved_heads(&settings, &name)?;
        let item = |suffix: &str| {
            let name = format!("{name}.{suffix}");
            let kind = out_type.for_tensor(&name, &stored.shape, stored.kind, false, 0);
            Item::new(name, stored.shape.clone(), kind, Source::Checkpoint(stored.clone()))
        };
        let item = match role {
            Role::A if is_embedding => {
                let mut a = Item { transpose: true, ..item("weight.lora_a") };
                a.info.shape.reverse();
                a.info.kind = TensorType::F32;
                a
            }
            Role::A => item("weight.lora_a"),
            Role::B => {
                Item { factor: scales.folded(module, stored.shape[0])?, ..item("weight.lora_b").interleaved(heads)? }
            }
            Role::Magnitude => item("weight.lora_magnitude").interleaved(heads)?,
            Role::Whole(suffix) => item(suffix).interleaved(heads)?,
        };
        let is_whole = matches!(role, Role::Whole(_));
        let is_copy = items.iter().any(|known: &Item| known.info.name == item.info.name);
        if is_whole && (is_copy || heads.is_none() && equals_base(file, &item.info.name, stored)?) {
            continue;
        }
        beyond_llama_cpp |= is_whole || role == Role::Magnitude || tied && (is_embedding || name == "output");
        items.push(item);
    }
    check_pairs(&config, &items)?;

    let mut metadata = own_tokenizer(folder, file, &items)?;
    beyond_llama_cpp |= metadata.get::<&Strings>("tokenizer.ggml.tokens")?.is_some();
    metadata.set("general.architecture", architecture);
    metadata.set("general.type", "adapter");
    // llama.cpp refuses any other type, which is better than applying a part of the adapter.
    metadata.set("adapter.type", if beyond_llama_cpp { "lora-extended" } else { "lora" });
    metadata.set("adapter.lora.alpha", scales.plain_alpha().unwrap_or(0.0));
    Ok(Plan { metadata, items })
}

fn check_config(config: &Json) -> Result<(), Error> {
    // The other initialisations also change the base weights.
    let plain_start = matches!(
        config.fields.get("init_lora_weights").and_then(Value::as_str),
        None | Some("gaussian" | "eva" | "orthogonal")
    );
    let unknown = config
        .fields
        .keys()
        .find(|key| config.is_set(key) && !UNDERSTOOD.split_whitespace().any(|known| known == *key));
    match unknown {
        _ if config.require::<&str>("peft_type")? != "LORA" => Err(config.unsupported("peft_type")),
        _ if !plain_start => Err(config.unsupported("init_lora_weights")),
        Some(key) => Err(config.unsupported(key)),
        None => Ok(()),
    }
}

fn check_pairs(config: &Json, items: &[Item]) -> Result<(), Error> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (name, part) in items.iter().filter_map(|item| item.info.name.split_once(".lora_")) {
        found.entry(name).or_default().push(part);
    }
    let wanted: &[_] = if config.is_set("use_dora") { &["a", "b", "magnitude"] } else { &["a", "b"] };
    match found.iter().find(|(_, parts)| parts.len() != wanted.len() || !wanted.iter().all(|part| parts.contains(part)))
    {
        Some((name, parts)) => {
            Err(Error::tensor(name, format!("has the LoRA parts {parts:?}, but {CONFIG} calls for {wanted:?}")))
        }
        None if items.is_empty() => Err(config.error("the adapter has no tensors, so it would change nothing")),
        None => Ok(()),
    }
}

/// PEFT saves the frozen embeddings beside any adapter on them. A copy that changes nothing is left out.
fn equals_base(base: Option<&Gguf>, name: &str, stored: &Stored) -> Result<bool, Error> {
    let tensor = base.and_then(|base| base.tensor(name).or(base.tensor(EMBEDDING).filter(|_| name == HEAD)));
    let Some(tensor) = tensor.filter(|tensor| tensor.shape == stored.shape) else { return Ok(false) };
    let (Some(ours), Some(theirs), width) = (Codec::of(tensor.kind), Codec::of(stored.kind), stored.shape[0]) else {
        return Ok(false);
    };
    let (data, rows) = (stored.read()?, stored.shape.get(1).copied().unwrap_or(1));
    let (mut a, mut b) = (vec![0.0; width], vec![0.0; width]);
    Ok(tensor.data().chunks(tensor.data().len() / rows).zip(data.chunks(data.len() / rows)).all(
        |(our_row, their_row)| {
            ours.decode(our_row, &mut a);
            theirs.decode(their_row, &mut b);
            a == b
        },
    ))
}

/// The tokenizer saved with the adapter: all of it if it adds tokens, else just its chat template.
fn own_tokenizer(folder: &Path, base: Option<&Gguf>, items: &[Item]) -> Result<Metadata, Error> {
    let mut metadata = Metadata::default();
    let resized = items.iter().find(|item| item.info.name == EMBEDDING).map(|item| &item.info);
    let table = resized.or(base.and_then(|base| base.tensor(EMBEDDING)).map(|tensor| &**tensor));
    if let Some(&size) = table.and_then(|table| table.shape.get(1)).filter(|_| tokenizer::is_in(folder)) {
        tokenizer::convert(folder, &[], size, &mut metadata)?;
        let (own, base) = (Tokenizer::load(&metadata)?, base.map(|base| Tokenizer::load(&base.metadata)).transpose()?);
        if !base.is_some_and(|base| {
            own.eos() == base.eos() && (0..size as u32).all(|token| own.bytes(token) == base.bytes(token))
        }) {
            return Ok(metadata);
        }
        metadata = Metadata::default();
    }
    tokenizer::copy_chat_template(folder, &Json::optional(folder, "tokenizer_config.json")?, &mut metadata)?;
    Ok(metadata)
}

/// PEFT's scale for each module.
struct Scales<'a> {
    config: &'a Json,
    rank: f32,
    alpha: f32,
    ranks: Vec<(Regex, f32)>,
    alphas: Vec<(Regex, f32)>,
}

impl<'a> Scales<'a> {
    fn new(config: &'a Json) -> Result<Self, Error> {
        let patterns = |key: &str| {
            let pattern = |(pattern, value): (String, Value)| {
                let parsed = Regex::new(&format!(r"^(?:.*\.)?(?:{pattern})$"))
                    .ok()
                    .zip(value.as_f64().map(|value| value as f32));
                parsed.ok_or_else(|| config.error(format!("{key} has the unusable entry {pattern:?}: {value}")))
            };
            config.get::<Map<_, _>>(key)?.into_iter().flatten().map(pattern).collect::<Result<Vec<_>, _>>()
        };
        let (ranks, alphas) = (patterns("rank_pattern")?, patterns("alpha_pattern")?);
        Ok(Self { config, rank: config.require("r")?, alpha: config.require("lora_alpha")?, ranks, alphas })
    }

    /// GGUF's one alpha, if alpha over rank is the scale everywhere.
    fn plain_alpha(&self) -> Option<f32> {
        (self.alphas.is_empty() && !self.config.is_set("use_rslora") && self.alpha != 0.0).then_some(self.alpha)
    }

    /// What B is multiplied by: the whole scale, unless GGUF's alpha can say it.
    fn folded(&self, module: &str, found_rank: usize) -> Result<f32, Error> {
        let value = |patterns: &[(Regex, f32)], default| {
            patterns.iter().find(|(pattern, _)| pattern.is_match(module)).map_or(default, |found| found.1)
        };
        let (rank, alpha) = (value(&self.ranks, self.rank), value(&self.alphas, self.alpha));
        if rank != found_rank as f32 {
            return Err(self
                .config
                .error(format!("it gives {module} rank {rank}, but its tensors have rank {found_rank}")));
        }
        Ok(if self.plain_alpha().is_some() {
            1.0
        } else {
            alpha / if self.config.is_set("use_rslora") { rank.sqrt() } else { rank }
        })
    }
}
