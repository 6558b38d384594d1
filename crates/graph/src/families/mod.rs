//! The families of models that runner knows. A new one is a file, and its entry here.

mod checkpoint;
mod config_json;
mod decoder;
mod decoder_config;
mod encoder;
mod family;
mod rope_config;

pub use checkpoint::Checkpoint;
pub use config_json::ConfigJson;
pub use family::{Family, Side, Treatment};

mod bart;
mod bert;
mod deberta;
mod distilbert;
mod gemma3;
mod gemma4;
mod gemma4_config;
mod gpt2;
mod granite;
mod lfm2;
mod llama;
mod ministral3;
mod modernbert;
mod mpnet;
mod olmo2;
mod phi3;
mod qwen;
mod qwen35;
mod roberta;
mod smollm3;
mod t5;

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::Error;

/// Of several with one architecture, the first runs the GGUF files.
const FAMILIES: &[Family] = &[
    llama::LLAMA,
    llama::MISTRAL,
    llama::MIXTRAL,
    ministral3::MINISTRAL3,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    qwen35::QWEN35,
    qwen35::QWEN35_MOE,
    gemma3::GEMMA3,
    gemma4::GEMMA4,
    gemma4::GEMMA4_UNIFIED,
    granite::GRANITE,
    granite::GRANITE4,
    granite::GRANITE_MOE,
    phi3::PHI3,
    smollm3::SMOLLM3,
    olmo2::OLMO2,
    gpt2::GPT2,
    lfm2::LFM2,
    t5::T5,
    bart::BART,
    bart::MARIAN,
    bart::M2M100,
    bert::BERT,
    distilbert::DISTILBERT,
    roberta::ROBERTA,
    mpnet::MPNET,
    modernbert::MODERNBERT,
    deberta::DEBERTA,
    gemma3::GEMMA_EMBEDDING,
    t5::T5_ENCODER,
];

/// The model types that hold a language model beside a vision or audio tower, each with that model's usual type.
const WITH_TOWERS: &[(&str, &str)] = &[
    ("gemma3", "gemma3_text"),
    ("gemma4", "gemma4_text"),
    ("gemma4_unified", "gemma4_unified_text"),
    ("lfm2_vl", "lfm2"),
    ("mistral3", "mistral"),
    ("qwen3_5", "qwen3_5_text"),
    ("qwen3_5_moe", "qwen3_5_moe_text"),
];

/// Model types and architectures, as config.json and GGUF spell them.
const WITH_MAMBA_LAYERS: &str =
    "bamba falcon_h1 falcon-h1 falcon_mamba granitehybrid jamba mamba mamba2 nemotron_h nemotron_h_moe zamba zamba2";

impl Family {
    /// Every family that can be converted and run.
    pub fn all() -> &'static [Self] {
        FAMILIES
    }

    /// The family of a GGUF file whose `general.architecture` is this.
    pub fn of_architecture(architecture: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.architecture == architecture)
    }

    /// The GGUF name of one of transformers' modules, both without `.weight`. An expert's number is spelled `*`.
    ///
    /// A GGUF file does not say which of its architecture's families it came from, so their names count too.
    pub fn tensor_name(&self, module: &str) -> Option<String> {
        let others = FAMILIES.iter().filter(|other| other.architecture == self.architecture);
        [self].into_iter().chain(others).find_map(|family| (family.tensor_name)(module))
    }

    pub(crate) fn require(architecture: &str) -> Result<&'static Self, Error> {
        refuse_mamba(architecture)?;
        Self::of_architecture(architecture).ok_or_else(|| Error::Architecture(architecture.into()))
    }

    /// The family of a checkpoint whose config.json has these `fields`, and what the checkpoint becomes in GGUF.
    pub fn of_checkpoint(fields: &Map<String, Value>) -> Result<(&'static Self, Checkpoint), Error> {
        let inner = language_model_of(fields)?;
        let has_towers = inner.is_some();
        let mut fields = inner.unwrap_or_else(|| fields.clone());
        let model_type: String = ConfigJson::new(&fields).require("model_type")?;
        refuse_mamba(&model_type)?;
        let mut of_type = FAMILIES.iter().filter(|family| family.model_types.contains(&model_type.as_str()));
        let encoder = of_type.clone().find(|family| family.is_encoder_only() && lacks_decoder(&fields));
        let Some(family) = encoder.or(of_type.next()) else {
            let known = BTreeSet::from_iter(FAMILIES.iter().flat_map(|family| family.model_types).copied());
            let known = Vec::from_iter(known).join(", ");
            let problem = format!("the architecture {model_type:?} is not supported; runner converts {known}");
            return Err(Error::Config(problem));
        };
        let defaults: Map<_, _> = serde_json::from_str(family.defaults).expect("a family's defaults are a JSON object");
        for (key, value) in defaults {
            fields.entry(key).or_insert(value);
        }
        let json = ConfigJson::new(&fields);
        if !family.is_encoder_only() && json.get("is_causal")? == Some(false) {
            return Err(json.unsupported("is_causal"));
        }
        let mut checkpoint = Checkpoint::new(family.architecture, &json)?;
        checkpoint.has_towers = has_towers;
        (family.read_config)(&json, &mut checkpoint)?;
        Ok((family, checkpoint))
    }
}

/// Whether this configuration makes a model of a family that generates look both ways, or leaves its decoder out.
fn lacks_decoder(fields: &Map<String, Value>) -> bool {
    let json = ConfigJson::new(fields);
    let is_encoder = |class: &str| class.ends_with("T5EncoderModel") || class.ends_with("T5ForTokenClassification");
    json.is_set("use_bidirectional_attention")
        || json.raw("architectures").and_then(|list| list[0].as_str()).is_some_and(is_encoder)
}

fn refuse_mamba(name: &str) -> Result<(), Error> {
    if WITH_MAMBA_LAYERS.split(' ').any(|known| known == name) {
        return Err(Error::Config(format!("the architecture {name:?} has Mamba layers, which are not supported")));
    }
    Ok(())
}

/// The configuration of a checkpoint's language model, if that is only a part of it.
fn language_model_of(fields: &Map<String, Value>) -> Result<Option<Map<String, Value>>, Error> {
    const TIED: &str = "tie_word_embeddings";
    let outer = ConfigJson::new(fields);
    let Some(text_type) = family::renamed(WITH_TOWERS, outer.require("model_type")?) else { return Ok(None) };
    let mut inner: Map<String, Value> = outer.require("text_config")?;
    inner.entry("model_type").or_insert(text_type.into());
    // Either level may say so. A head that the checkpoint holds is used in any case.
    if outer.get(TIED)? != Some(false) {
        inner.insert(TIED.into(), true.into());
    }
    Ok(Some(inner))
}
