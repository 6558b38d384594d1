//! An adapter's tensors, each with what it belongs to in the model.

use std::collections::BTreeMap;
use std::path::Path;

use gguf::TensorType;
use graph::Treatment;

use super::base::BaseModel;
use super::peft::PeftConfig;
use crate::arranged::Arranged;
use crate::folder::ADAPTER_WEIGHTS;
use crate::layout::{self, Axes};
use crate::names::{Located, TextFilter, locate, locate_tensor, split_ending};
use crate::plan::Item;
use crate::{Error, checkpoint, mlx};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    A,
    /// The first factor on a table of embeddings, which GGUF holds transposed.
    TableA,
    B,
    Bias,
    Magnitude,
    TrainedTokens,
    /// A whole tensor in place of the model's.
    Whole,
}

const ROLES: [(&str, Role); 8] = [
    (".lora_A.weight", Role::A),
    (".lora_embedding_A", Role::TableA),
    (".lora_B.weight", Role::B),
    (".lora_embedding_B", Role::B),
    (".lora_B.bias", Role::Bias),
    (".lora_magnitude_vector", Role::Magnitude),
    (".lora_magnitude_vector.weight", Role::Magnitude),
    (".trainable_tokens_delta", Role::TrainedTokens),
];

/// The parameters that hold a layer's experts, in the order in which PEFT wraps their module.
const STACKS: [&str; 2] = ["gate_up_proj", "down_proj"];

/// The tensors of VeLoRA and MonteCLoRA, which inference leaves out.
const ONLY_FOR_TRAINING: [&str; 2] = [".lora_velora_embed", ".lora_monteclora_sampler"];

/// Where the embeddings were resized, PEFT saves the untrained module beside the trained copy that is used.
const ORIGINAL: &str = ".original_module";

#[derive(Clone)]
pub(super) struct Part {
    /// The module or the parameter, as adapter_config.json knows it.
    pub path: String,
    /// The module in GGUF, and the ending of a whole tensor's name there.
    pub name: String,
    pub ending: String,
    pub role: Role,
    pub tensor: Arranged,
}

/// The parts of the adapter in `folder`, with one for all the experts of a layer.
pub(super) fn read(
    folder: &Path,
    config: &PeftConfig,
    base: &BaseModel,
    filter: &mut TextFilter,
) -> Result<Vec<Part>, Error> {
    let mut parts = Vec::new();
    let mut stacks = BTreeMap::<(String, Role), (Part, Vec<_>)>::new();
    let mut originals = Vec::new();
    for (name, stored) in checkpoint::open(folder, ADAPTER_WEIGHTS, filter)? {
        if ONLY_FOR_TRAINING.iter().any(|word| name.contains(word)) {
            continue;
        }
        let (name, tensor) = mlx::as_peft_tensor(name, stored.clone().into())?;
        let (part, expert) = Part::new(&name, tensor, config, base)?;
        if part.is_dead(config, base)? {
            continue;
        }
        if name.contains(ORIGINAL) {
            originals.push(part);
            continue;
        }
        let Some(expert) = expert else {
            parts.push(part);
            continue;
        };
        let (first, experts) = stacks.entry((part.name.clone(), part.role)).or_insert((part.clone(), Vec::new()));
        if config.folded_scale(&part.path) != config.folded_scale(&first.path) {
            return Err(config.json.unsupported("alpha_pattern"));
        }
        experts.push((expert, stored));
    }
    originals.retain(|original| !parts.iter().any(|part| part.takes_place_of(original)));
    parts.extend(originals);
    for (first, experts) in stacks.into_values() {
        let tensor = Arranged::stack(&first.path, experts, base.layout().count("expert_count")?)?;
        parts.push(Part { tensor, ..first });
    }
    Ok(parts)
}

impl Part {
    /// Also gives the number of its expert, if it is one expert's.
    fn new(
        original: &str,
        tensor: Arranged,
        config: &PeftConfig,
        base: &BaseModel,
    ) -> Result<(Self, Option<usize>), Error> {
        let mut path = original.strip_prefix("base_model.model.").unwrap_or(original).to_owned();
        for wrapper in [".default", ".modules_to_save", ".token_adapter", ORIGINAL] {
            path = path.replace(wrapper, "");
        }
        let inner_wrappers = path.matches(".base_layer").count();
        let path = path.replace(".base_layer", "");
        let architecture = base.family.architecture();
        let unknown = || Error::tensor(original, format!("belongs to nothing in a {architecture} model"));

        let Some((module, role)) = ROLES.iter().find_map(|&(suffix, role)| Some((path.strip_suffix(suffix)?, role)))
        else {
            let Located { name, expert } = locate_tensor(base.family, &path).ok_or_else(unknown)?;
            let (name, ending) = split_ending(&name);
            let path = split_ending(&path).0.into();
            return Ok((Self { path, name: name.into(), ending: ending.into(), role: Role::Whole, tensor }, expert));
        };
        let is_stack = module.ends_with(".experts");
        let mut path = module.to_owned();
        if is_stack {
            // The outermost wrapper is that of the last parameter.
            let parameters = STACKS.iter().rev().map(|parameter| format!("{module}.{parameter}"));
            path = parameters.filter(|path| config.targets_parameter(path)).nth(inner_wrappers).ok_or_else(unknown)?;
        }
        let Located { name, expert } = locate(base.family, &path).ok_or_else(unknown)?;
        if config.targets_parameter(&format!("{path}.weight")) {
            path += ".weight";
        }
        let part = Self { path, name: split_ending(&name).0.into(), ending: String::new(), role, tensor };
        Ok((if is_stack { part.by_expert(config, base)? } else { part }, expert))
    }

    /// PEFT joins the factors of all experts along the rank. This gives them an axis of their own.
    fn by_expert(self, config: &PeftConfig, base: &BaseModel) -> Result<Self, Error> {
        let experts = base.layout().count("expert_count")?;
        let parameter = self.path.rsplit('.').next().unwrap_or_default();
        let is_grouped = config.groups_by_expert(parameter, base.family.architecture())?;
        let mut tensor = self.tensor;
        match (self.role, &tensor.shape[..]) {
            (Role::A, &[inputs, ranks]) if experts > 0 && ranks % experts == 0 => {
                tensor.shape = vec![inputs, ranks / experts, experts];
            }
            (Role::B, &[ranks, outputs]) if experts > 0 && ranks % experts == 0 && is_grouped => {
                tensor.shape = vec![ranks / experts, experts, outputs];
                tensor = tensor.swap(1);
            }
            (Role::B, &[ranks, outputs]) if experts > 0 && ranks % experts == 0 => {
                tensor.shape = vec![experts, ranks / experts, outputs];
                tensor = tensor.swap(0).swap(1);
            }
            _ => return Err(Error::tensor(&self.path, format!("has a part that is no factor for {experts} experts"))),
        }
        if !config.transposes_experts() {
            return Ok(Self { tensor, ..self });
        }
        let role = if self.role == Role::A { Role::B } else { Role::A };
        Ok(Self { tensor: tensor.swap(0), role, ..self })
    }

    fn takes_place_of(&self, other: &Self) -> bool {
        (&self.name, &self.ending, self.role) == (&other.name, &other.ending, other.role)
    }

    pub fn is_on_embeddings(&self) -> bool {
        self.name.ends_with("token_embd") && !self.name.starts_with("per_layer")
    }

    /// Whether PEFT never uses it. Nothing in an encoder-decoder calls the `shared` module, so wrappers around it do
    /// nothing. Its weight is the stacks' too.
    fn is_dead(&self, config: &PeftConfig, base: &BaseModel) -> Result<bool, Error> {
        if base.layout().treatment(&format!("{}.weight", self.name))? == Treatment::Unused {
            return Ok(true);
        }
        Ok(match self.role {
            _ if self.path.rsplit('.').next() != Some("shared") => false,
            Role::Whole => config.saves_module("shared")? && self.tensor.shape.get(1).copied() == base.vocabulary,
            role => role != Role::TrainedTokens,
        })
    }

    /// Its tensors in GGUF, in the adapter's own type.
    pub fn items(&self, config: &PeftConfig, base: &BaseModel) -> Result<Vec<Item>, Error> {
        let Self { path, name, tensor, .. } = self;
        let layout = base.layout();
        let items =
            |ending: &str, inputs, outputs| layout.items(name, ending, tensor.clone(), Axes { inputs, outputs });
        let scaled =
            |items: Vec<Item>| items.into_iter().map(|item| Item { factor: config.folded_scale(path), ..item });
        match self.role {
            Role::A => items(".weight.lora_a", Some(0), None),
            Role::TableA if tensor.shape.len() == 2 => {
                layout.items(name, ".weight.lora_a", tensor.clone().swap(0), Axes { inputs: None, outputs: Some(1) })
            }
            Role::TableA => Err(Error::tensor(path, "has a factor that is not a matrix")),
            Role::B => {
                config.check_rank(path, tensor.shape[0])?;
                Ok(scaled(items(".weight.lora_b", None, Some(1))?).collect())
            }
            Role::Bias => Ok(scaled(items(".weight.lora_bias", None, Some(0))?).collect()),
            Role::Magnitude => items(".weight.lora_magnitude", None, Some(0)),
            Role::TrainedTokens => {
                let tokens: Vec<f32> = config.trained_tokens(path)?.into_iter().map(|token| token as f32).collect();
                if tensor.shape.get(1) != Some(&tokens.len()) || !name.ends_with("token_embd") && name != "output" {
                    return Err(config.json.error(format!("trainable_token_indices does not fit the rows of {path}")));
                }
                let mut items = items(".weight.lora_rows", None, None)?;
                items.push(layout::vector(format!("{name}.weight.lora_row_ids"), tokens));
                Ok(items)
            }
            Role::Whole => {
                let mut changed = Vec::new();
                for item in layout.whole(&format!("{name}{}", self.ending), tensor.clone())? {
                    if !item.plain_source().map_or(Ok(false), |source| base.already_has(&item.info.name, source))? {
                        changed.push(item);
                    }
                }
                Ok(changed)
            }
        }
    }

    /// The type that its items keep whatever the file's is.
    pub fn fixed_type(&self) -> Option<TensorType> {
        (self.role == Role::TableA).then_some(TensorType::F32)
    }
}
