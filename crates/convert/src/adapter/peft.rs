//! adapter_config.json. A setting that would change the result and is not followed is an error.

use std::path::Path;

use regex::Regex;
use serde_json::{Map, Value};

use crate::Error;
use crate::json::Json;

const FILE: &str = "adapter_config.json";

/// Settings that are applied, or that only matter in training or show in the tensors. Any other must be unset.
const UNDERSTOOD: &str = "peft_type r lora_alpha use_rslora use_dora rank_pattern alpha_pattern init_lora_weights bias \
    lora_bias trainable_token_indices ensure_weight_tying modules_to_tie target_modules_to_tie modules_to_save \
    target_modules exclude_modules layers_to_transform layers_pattern lora_dropout task_type revision \
    base_model_name_or_path inference_mode auto_mapping peft_version megatron_core qalora_group_size eva_config \
    runtime_config target_parameters fan_in_fan_out";

/// The hub id or path of the model that the adapter in `folder` says it was trained on.
pub fn base_model_name(folder: &Path) -> Result<Option<String>, Error> {
    Json::required(folder, FILE)?.get("base_model_name_or_path")
}

/// The revision of that model on the hub, if the adapter names one.
pub fn base_model_revision(folder: &Path) -> Result<Option<String>, Error> {
    Json::required(folder, FILE)?.get("revision")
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
        let json = Json::required(folder, FILE)?;
        if json.require::<&str>("peft_type")? != "LORA" {
            return Err(json.unsupported("peft_type"));
        }
        // The other initialisations also change the base weights.
        let initialisation = json.fields.get("init_lora_weights").and_then(Value::as_str);
        if !matches!(initialisation, None | Some("gaussian" | "eva" | "orthogonal")) {
            return Err(json.unsupported("init_lora_weights"));
        }
        let is_understood = |key: &str| UNDERSTOOD.split_whitespace().any(|known| known == key);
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

    pub fn saves_module(&self, module: &str) -> Result<bool, Error> {
        Ok(self.json.get::<Vec<&str>>("modules_to_save")?.is_some_and(|modules| modules.contains(&module)))
    }
}
