//! adapter_config.json. A setting that would change the result and is not followed is an error.

use std::path::Path;

use regex::Regex;
use serde_json::{Map, Value};

use crate::json::Json;
use crate::{Error, mlx};

const FILE: &str = "adapter_config.json";

/// The settings that are applied, or that show in the tensors.
const FOLLOWED: &str = "peft_type r lora_alpha use_rslora use_dora rank_pattern alpha_pattern init_lora_weights bias \
    lora_bias trainable_token_indices ensure_weight_tying modules_to_tie target_modules_to_tie modules_to_save \
    target_modules exclude_modules layers_to_transform layers_pattern target_parameters fan_in_fan_out lora_B_layout";

/// PEFT's settings that change nothing at inference. An initialisation's own settings matter only if it is chosen.
const HARMLESS: &str = "task_type revision base_model_name_or_path inference_mode auto_mapping peft_version lora_dropout \
    runtime_config megatron_config megatron_core qalora_group_size velora_config monteclora_config eva_config \
    loftq_config corda_config astra_config lora_ga_config";

/// The same from PEFT's first releases and from ms-swift. All of Unsloth's begin with its name.
const HARMLESS_FROM_ELSEWHERE: &str = "merge_weights enable_lora lora_dtype lorap_lr_ratio lorap_emb_lr";

/// The others also change the base's weights.
const PLAIN_INITIALISATIONS: [&str; 5] = ["gaussian", "eva", "orthogonal", "nora", "mica"];

/// The architectures whose experts Unsloth computed itself before it began to say how.
const REGROUPED_BY_UNSLOTH: [&str; 4] = ["gemma4", "llama", "qwen3moe", "qwen35moe"];

fn read_json(folder: &Path) -> Result<Json, Error> {
    let json = Json::required(folder, FILE)?;
    if mlx::is_adapter_config(&json) { mlx::as_peft_config(&json) } else { Ok(json) }
}

/// The hub id or path of the model that the adapter in `folder` says it was trained on.
pub fn base_model_name(folder: &Path) -> Result<Option<String>, Error> {
    read_json(folder)?.get("base_model_name_or_path")
}

/// The revision of that model on the hub, if the adapter names one.
pub fn base_model_revision(folder: &Path) -> Result<Option<String>, Error> {
    read_json(folder)?.get("revision")
}

/// A number that `rank_pattern` or `alpha_pattern` changes for some modules.
struct ByModule {
    usual: f32,
    exceptions: Vec<(Regex, f32)>,
}

impl ByModule {
    fn read(json: &Json, key: &str, pattern_key: &str) -> Result<Self, Error> {
        let mut exceptions = Vec::new();
        for (pattern, value) in json.get::<Map<_, _>>(pattern_key)?.into_iter().flatten() {
            let (Ok(regex), Some(number)) = (Regex::new(&format!(r"^(?:.*\.)?(?:{pattern})$")), value.as_f64()) else {
                return Err(json.error(format!("{pattern_key} has the unusable entry {pattern:?}: {value}")));
            };
            exceptions.push((regex, number as f32));
        }
        Ok(Self { usual: json.require(key)?, exceptions })
    }

    fn of(&self, module: &str) -> f32 {
        self.exceptions.iter().find(|(pattern, _)| pattern.is_match(module)).map_or(self.usual, |&(_, number)| number)
    }
}

pub(crate) struct PeftConfig {
    pub json: Json,
    rank: ByModule,
    alpha: ByModule,
}

impl PeftConfig {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let json = read_json(folder)?;
        if json.require::<&str>("peft_type")? != "LORA" {
            return Err(json.unsupported("peft_type"));
        }
        let initialisation = json.fields.get("init_lora_weights").and_then(Value::as_str);
        if initialisation.is_some_and(|name| !PLAIN_INITIALISATIONS.contains(&name.to_lowercase().as_str())) {
            return Err(json.unsupported("init_lora_weights"));
        }
        let is_understood = |key: &str| {
            let mut known = [FOLLOWED, HARMLESS, HARMLESS_FROM_ELSEWHERE].into_iter().flat_map(str::split_whitespace);
            key.starts_with("unsloth_") || known.any(|known| known == key)
        };
        if let Some(key) = json.fields.keys().find(|key| json.is_set(key) && !is_understood(key)) {
            return Err(json.unsupported(key));
        }
        let rank = ByModule::read(&json, "r", "rank_pattern")?;
        let alpha = ByModule::read(&json, "lora_alpha", "alpha_pattern")?;
        Ok(Self { json, rank, alpha })
    }

    /// GGUF's one alpha, if alpha over rank is the scale everywhere.
    pub fn plain_alpha(&self) -> Option<f32> {
        let is_plain = self.alpha.exceptions.is_empty() && !self.json.is_set("use_rslora") && self.alpha.usual != 0.0;
        is_plain.then_some(self.alpha.usual)
    }

    pub fn check_rank(&self, module: &str, found: usize) -> Result<(), Error> {
        match self.rank.of(module) {
            rank if rank == found as f32 => Ok(()),
            rank => Err(self.json.error(format!("it gives {module} rank {rank}, but its tensors have rank {found}"))),
        }
    }

    /// What B is multiplied by: the whole scale, unless GGUF's alpha can say it.
    pub fn folded_scale(&self, module: &str) -> f32 {
        if self.plain_alpha().is_some() {
            return 1.0;
        }
        let rank = self.rank.of(module);
        self.alpha.of(module) / if self.json.is_set("use_rslora") { rank.sqrt() } else { rank }
    }

    /// The tokens whose rows `module` trains.
    pub fn trained_tokens(&self, module: &str) -> Result<Vec<u32>, Error> {
        const KEY: &str = "trainable_token_indices";
        if !self.json.fields.get(KEY).is_some_and(Value::is_object) {
            return self.json.require(KEY);
        }
        let by_module = self.json.section(KEY)?;
        match by_module.fields.keys().find(|ending| module.ends_with(*ending)) {
            Some(ending) => by_module.require(ending),
            None => Err(self.json.error(format!("{KEY} gives no tokens for {module}"))),
        }
    }

    /// Whether `target_parameters` names the parameter with this path.
    pub fn targets_parameter(&self, path: &str) -> bool {
        let targets = self.json.fields.get("target_parameters").and_then(Value::as_array);
        let mut names = targets.into_iter().flatten().filter_map(Value::as_str);
        names.any(|name| path == name || path.ends_with(&format!(".{name}")))
    }

    /// Before 0.19.1, PEFT took the outputs of stacked experts for their inputs, so its factors give the transposed change.
    pub fn transposes_experts(&self) -> bool {
        let version = self.json.fields.get("peft_version").and_then(Value::as_str).unwrap_or("0");
        let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
        numbers < vec![0, 19, 1]
    }

    /// Whether B has each expert's columns together for the stacked `parameter`. In PEFT's, the experts take turns.
    pub fn groups_by_expert(&self, parameter: &str, architecture: &str) -> Result<bool, Error> {
        const KEY: &str = "lora_B_layout";
        let mapping = self.json.section("auto_mapping")?;
        for place in [&self.json, &mapping] {
            let own = place.section("unsloth_fused_expert_lora")?.section("parameters")?.section(parameter)?;
            let marker = if own.is_set(KEY) { &own } else { place };
            match marker.get(KEY)? {
                Some("grouped_by_expert") => return Ok(true),
                Some("rank_major") => return Ok(false),
                Some(_) => return Err(marker.unsupported(KEY)),
                None => {}
            }
        }
        Ok(mapping.is_set("unsloth_fixed") && REGROUPED_BY_UNSLOTH.contains(&architecture))
    }

    pub fn saves_module(&self, module: &str) -> Result<bool, Error> {
        Ok(self.json.get::<Vec<&str>>("modules_to_save")?.is_some_and(|modules| modules.contains(&module)))
    }
}
