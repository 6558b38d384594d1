//! What a folder gives for a text: the head of a classifier, or the modules of sentence-transformers.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use graph::{HeadConfig, Nonlinearity, Pooling, Purpose};
use serde::Deserialize;
use serde_json::Value;

use crate::arranged::Arranged;
use crate::folder::MODEL_WEIGHTS;
use crate::json::{Json, read_text};
use crate::names::TextFilter;
use crate::{Error, checkpoint};

/// The settings of sentence-transformers' first module that would change a result.
const UNSUPPORTED: [&str; 8] = [
    "query_length",
    "document_length",
    "query_expansion",
    "processing_kwargs",
    "model_args",
    "config_args",
    "tokenizer_args",
    "tokenizer_name_or_path",
];

/// Before version 6, each kind of pooling had a flag. Their results stand in this order.
const POOLING_FLAGS: [(&str, Pooling); 6] = [
    ("pooling_mode_cls_token", Pooling::Cls),
    ("pooling_mode_max_tokens", Pooling::Max),
    ("pooling_mode_mean_tokens", Pooling::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Pooling::MeanSqrtLenTokens),
    ("pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("pooling_mode_lasttoken", Pooling::Last),
];

/// The head of the transformers class called `class`.
pub(crate) fn purpose_of_class(class: &str) -> Option<Purpose> {
    let endings = [("ForSequenceClassification", Purpose::Classify), ("ForTokenClassification", Purpose::Tag)];
    endings.into_iter().find(|(ending, _)| class.ends_with(ending)).map(|(_, purpose)| purpose)
}

/// That of a model's folder, whose config.json is `json`.
pub(crate) fn of_model(folder: &Path, json: &Json) -> Result<HeadConfig, Error> {
    let class = json.get::<Vec<&str>>("architectures")?.unwrap_or_default().first().copied().unwrap_or_default();
    if class.ends_with("ForQuestionAnswering") || class.ends_with("ForMultipleChoice") {
        return Err(json.error(format!("the head of {class} is not supported")));
    }
    let mut head = of_modules(folder)?;
    if let Some(purpose) = purpose_of_class(class).filter(|_| head.purpose.is_none()) {
        head.purpose = Some(purpose);
        read_labels(json, &mut head)?;
    }
    Ok(head)
}

/// Takes what a classifier's config.json says.
pub(crate) fn read_labels(json: &Json, head: &mut HeadConfig) -> Result<(), Error> {
    let by_id: BTreeMap<usize, Value> = json.get("id2label")?.unwrap_or_default();
    if !by_id.keys().copied().eq(0..by_id.len()) {
        return Err(json.error("id2label does not number its labels from 0 on"));
    }
    head.labels = by_id.values().map(|label| text::json::to_text(label).into()).collect();
    head.is_multi_label = json.get("problem_type")? == Some("multi_label_classification");
    head.is_regression = json.get("problem_type")? == Some("regression");
    head.padding = json.get::<i64>("pad_token_id")?.and_then(|token| token.try_into().ok());
    Ok(())
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    /// Its class, if that is one of sentence-transformers' own.
    fn kind(&self) -> &str {
        self.class.strip_prefix("sentence_transformers.").and_then(|class| class.rsplit('.').next()).unwrap_or("")
    }
}

fn modules(folder: &Path) -> Result<Vec<Module>, Error> {
    let path = folder.join("modules.json");
    let Some(text) = read_text(&path)? else { return Ok(Vec::new()) };
    let listed: Vec<Module> = serde_json::from_str(&text).map_err(|error| Error::file(&path, error))?;
    let is_inside = |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    match listed.iter().find(|module| !is_inside(&module.path)) {
        Some(outside) => Err(Error::file(&path, format!("the module {:?} is outside the folder", outside.path))),
        None => Ok(listed),
    }
}

/// The files that the later modules of a sentence-transformers folder may have, from that folder.
pub fn files_of_modules(folder: &Path) -> Vec<String> {
    // A list that cannot be read stops the conversion.
    let modules = modules(folder).unwrap_or_default().into_iter().filter(|module| !module.path.is_empty());
    let of_module =
        |module: Module| ["config.json"].iter().chain(MODEL_WEIGHTS).map(move |name| format!("{}/{name}", module.path));
    modules.flat_map(of_module).collect()
}

/// That of a sentence-transformers folder. It has no purpose unless the folder pools.
pub(crate) fn of_modules(folder: &Path) -> Result<HeadConfig, Error> {
    let mut head = HeadConfig::default();
    for (index, module) in modules(folder)?.into_iter().enumerate() {
        let own = || Json::required(&folder.join(&module.path), "config.json");
        match (module.kind(), head.purpose) {
            ("Transformer", _) if index == 0 && module.path.is_empty() => read_settings(folder, &mut head)?,
            ("Pooling", None) if index > 0 => read_pooling(&own()?, &mut head)?,
            ("Dense", Some(_)) if !head.normalizes => head.dense.push(nonlinearity(&own()?)?),
            ("Normalize", Some(_)) => head.normalizes = true,
            ("Dropout", _) => {}
            _ => {
                let problem = format!("the module {} is not supported in that place", module.class);
                return Err(Error::file(folder.join("modules.json"), problem));
            }
        }
    }
    Ok(head)
}

/// Whether it is a folder that sentence-transformers saved for a reranker.
pub(crate) fn is_cross_encoder(folder: &Path) -> Result<bool, Error> {
    Ok(Json::optional(folder, "sentence_bert_config.json")?.get("transformer_task")? == Some("sequence-classification"))
}

fn read_settings(folder: &Path, head: &mut HeadConfig) -> Result<(), Error> {
    let json = Json::optional(folder, "sentence_bert_config.json")?;
    if let Some(key) = UNSUPPORTED.into_iter().find(|key| json.is_set(key)) {
        return Err(json.unsupported(key));
    }
    if !["feature-extraction", "sequence-classification"]
        .contains(&json.get("transformer_task")?.unwrap_or("feature-extraction"))
    {
        return Err(json.unsupported("transformer_task"));
    }
    head.max_tokens = json.get("max_seq_length")?;
    head.lowercases = json.is_set("do_lower_case");
    head.is_chat = json.section("modality_config")?.is_set("message");

    let json = Json::optional(folder, "config_sentence_transformers.json")?;
    let prompts: BTreeMap<String, Option<String>> = json.get("prompts")?.unwrap_or_default();
    head.prompts = prompts.into_iter().map(|(name, text)| (name, text.unwrap_or_default())).collect();
    head.default_prompt = json.get("default_prompt_name")?;
    head.dimensions = json.get("truncate_dim")?;
    head.similarity = json.get::<String>("similarity_fn_name")?.filter(|name| name != "cosine");
    Ok(())
}

fn read_pooling(json: &Json, head: &mut HeadConfig) -> Result<(), Error> {
    head.purpose = Some(Purpose::Embed);
    head.skips_prompt = json.get("include_prompt")? == Some(false);
    head.pooling = match json.fields.get("pooling_mode") {
        Some(Value::Array(_)) => json.require("pooling_mode")?,
        Some(Value::String(_)) => vec![json.require("pooling_mode")?],
        _ => POOLING_FLAGS.into_iter().filter(|(flag, _)| json.is_set(flag)).map(|(_, pooling)| pooling).collect(),
    };
    if head.pooling.is_empty() {
        head.pooling.push(Pooling::Mean);
    }
    Ok(())
}

fn nonlinearity(json: &Json) -> Result<Nonlinearity, Error> {
    const KEY: &str = "activation_function";
    if json.is_set("use_residual") {
        return Err(json.unsupported("use_residual"));
    }
    let class = json.get(KEY)?.unwrap_or("torch.nn.Tanh").strip_prefix("torch.nn.");
    let name = class.and_then(|class| class.rsplit('.').next()).unwrap_or_default().to_lowercase();
    Nonlinearity::deserialize(Value::from(name)).map_err(|_| json.unsupported(KEY))
}

/// The tensors of a folder's dense modules, under their names in GGUF.
pub(crate) fn dense_tensors(folder: &Path) -> Result<Vec<(String, Arranged)>, Error> {
    let mut tensors = Vec::new();
    for (number, module) in (2..).zip(modules(folder)?.iter().filter(|module| module.kind() == "Dense")) {
        for (name, stored) in checkpoint::open(&folder.join(&module.path), MODEL_WEIGHTS, &mut TextFilter::default())? {
            let Some(ending) = name.strip_prefix("linear.") else {
                return Err(Error::tensor(&name, format!("is not part of the dense layer {}", module.path)));
            };
            tensors.push((format!("dense_{number}.{ending}"), stored.into()));
        }
    }
    Ok(tensors)
}
