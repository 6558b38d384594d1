//! A folder's tokenizer settings, and the pipeline that transformers builds from its files.
//!
//! transformers 4 runs tokenizer.json as it is. Version 5 keeps its vocabulary, but builds the other steps anew for
//! the tokenizer's class. We follow the version that saved the folder.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::Error;
use crate::json::{Json, read_text};

/// The classes whose own steps matter. Any other takes them from tokenizer.json.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Bert,
    Deberta,
    Gpt2,
    Llama,
    M2m100,
    Marian,
    Nllb,
    Qwen2,
    Qwen35,
    Roberta,
    T5,
    XlmRoberta,
    Other,
}

impl Class {
    fn is_byte_level(self) -> bool {
        matches!(self, Self::Gpt2 | Self::Qwen2 | Self::Qwen35 | Self::Roberta)
    }
}

/// The model types for which version 5 runs tokenizer.json as it is, whatever the class.
const KEEP_OWN_STEPS: &str = "granite granitemoe granitemoehybrid ministral3 mistral mistral3 mixtral olmo2 phi3 umt5";

pub(super) struct Saved {
    pub folder: PathBuf,
    /// tokenizer_config.json.
    pub config: Json,
    special_tokens_map: Json,
    pub class: Class,
    /// It is of BERT's class, is_mpnet, but frames a pair as RoBERTa does.
    pub is_mpnet: bool,
    pub is_version_5: bool,
    keeps_own_steps: bool,
}

impl Saved {
    /// `model` is the folder's config.json, which is empty for an adapter.
    pub fn read(folder: &Path, model: &Json) -> Result<Self, Error> {
        let config = Json::optional(folder, "tokenizer_config.json")?;
        let model_type: Option<&str> = model.get("model_type")?;
        let declared: Option<&str> = config.get("tokenizer_class")?.or(model.get("tokenizer_class")?);
        let is_mpnet = declared.map_or(model_type == Some("mpnet"), |name| name.starts_with("MPNet"));
        let class = match (declared.map(|name| name.trim_end_matches("Fast")), model_type) {
            (Some("BertTokenizer" | "DistilBertTokenizer" | "MPNetTokenizer" | "ElectraTokenizer"), _)
            | (None, Some("bert" | "distilbert" | "mpnet")) => Class::Bert,
            (Some("DebertaV2Tokenizer"), _) | (None, Some("deberta-v2")) => Class::Deberta,
            (Some("XLMRobertaTokenizer"), _) | (None, Some("xlm-roberta")) => Class::XlmRoberta,
            (Some("GPT2Tokenizer"), _) | (None, Some("gpt2")) => Class::Gpt2,
            (Some("LlamaTokenizer" | "CodeLlamaTokenizer"), _) => Class::Llama,
            (Some("M2M100Tokenizer"), _) | (None, Some("m2m_100")) => Class::M2m100,
            (Some("MarianTokenizer"), _) | (None, Some("marian")) => Class::Marian,
            (Some("NllbTokenizer"), _) => Class::Nllb,
            (Some("Qwen3_5Tokenizer"), _) => Class::Qwen35,
            (Some("Qwen2Tokenizer") | None, Some(model_type)) if model_type.starts_with("qwen3_5") => Class::Qwen35,
            (Some("Qwen2Tokenizer"), _) | (None, Some("qwen2" | "qwen3" | "qwen3_moe")) => Class::Qwen2,
            (Some("RobertaTokenizer" | "BartTokenizer"), _) | (None, Some("bart" | "roberta")) => Class::Roberta,
            (Some("T5Tokenizer" | "MT5Tokenizer"), _) | (None, Some("t5" | "mt5")) => Class::T5,
            _ => Class::Other,
        };
        Ok(Self {
            folder: folder.into(),
            special_tokens_map: Json::optional(folder, "special_tokens_map.json")?,
            class,
            is_mpnet,
            is_version_5: config.fields.contains_key("backend") || model.is_from_transformers_5(),
            keeps_own_steps: KEEP_OWN_STEPS.split(' ').any(|listed| Some(listed) == model_type),
            config,
        })
    }

    /// The text of the token that a key such as `bos_token` names.
    pub fn special_token(&self, key: &str) -> Option<&str> {
        [&self.config, &self.special_tokens_map].into_iter().find_map(|json| content(json.fields.get(key)?))
    }

    /// The texts of all the tokens that the settings call special.
    pub fn special_tokens(&self) -> Vec<&str> {
        let mut tokens = Vec::new();
        for (key, value) in self.config.fields.iter().chain(&self.special_tokens_map.fields) {
            match value {
                _ if key.ends_with("_token") => tokens.extend(content(value)),
                Value::Array(list) if key.ends_with("_special_tokens") => {
                    tokens.extend(list.iter().filter_map(content))
                }
                Value::Object(map) if key.ends_with("_special_tokens") => {
                    tokens.extend(map.values().filter_map(content))
                }
                _ => {}
            }
        }
        tokens
    }

    /// Where a Llama tokenizer puts a space. `None` is before every stretch of text, even one that has a space.
    pub fn llama_prepend_scheme(&self) -> Result<Option<&'static str>, Error> {
        let is_legacy = self.config.get("legacy")?.unwrap_or(!self.is_version_5);
        Ok(match self.config.get("add_prefix_space")? {
            Some(false) => Some("never"),
            _ if !is_legacy => Some("first"),
            _ if self.is_version_5 => Some("always"),
            _ => None,
        })
    }

    /// The pipeline, in the form of tokenizer.json. `None` if the folder has only a SentencePiece model, or nothing.
    pub fn pipeline(&self) -> Result<Option<Json>, Error> {
        let mut pipeline = Json::optional(&self.folder, "tokenizer.json")?;
        if pipeline.fields.is_empty() {
            return self.pipeline_for_merges();
        }
        let is_rebuilt = self.is_version_5 && !self.keeps_own_steps;
        let has_step =
            |stage: &str, kind: &str| steps(pipeline.fields.get(stage)).iter().any(|step| step["type"] == kind);
        let is_byte_level = has_step("pre_tokenizer", "ByteLevel");
        let is_unigram = pipeline.fields.get("model").is_some_and(|model| model["vocab"].is_array());
        let character_map = character_map(&pipeline);
        match self.class {
            class if class.is_byte_level() && is_rebuilt && is_byte_level => self.set_byte_level(&mut pipeline)?,
            Class::Llama if is_rebuilt && !is_byte_level && !is_unigram => {
                let metaspace = metaspace(self.llama_prepend_scheme()?.unwrap_or("always"), false);
                set_steps(&mut pipeline, Value::Null, metaspace);
                set_in_model(&mut pipeline, "byte_fallback", true);
            }
            Class::Deberta => {}
            Class::T5 | Class::XlmRoberta if is_rebuilt && is_unigram => {
                set_t5_steps(&mut pipeline, character_map.unwrap_or_default());
                set_in_model(&mut pipeline, "byte_fallback", false);
            }
            // Version 4 gives a token to the space before a sentinel, which SentencePiece did not in T5's training.
            _ if is_unigram && character_map.is_some() && has_step("normalizer", "Replace") => {
                set_t5_steps(&mut pipeline, character_map.unwrap_or_default());
            }
            _ => {}
        }
        Ok(Some(pipeline))
    }

    /// The pipeline for vocab.json and merges.txt.
    fn pipeline_for_merges(&self) -> Result<Option<Json>, Error> {
        let path = self.folder.join("merges.txt");
        let Some(text) = read_text(&path)? else { return Ok(None) };
        if !self.class.is_byte_level() {
            return Err(self.config.error(
                "for vocab.json and merges.txt, tokenizer_class must be GPT2Tokenizer, Qwen2Tokenizer or RobertaTokenizer",
            ));
        }
        let mut merges = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [] | ["#version:", ..] => {}
                [left, right] => merges.push(json!([left, right])),
                _ => return Err(Error::file(&path, format!("line {number} is not two tokens with a space between"))),
            }
        }
        if merges.is_empty() {
            return Err(Error::file(&path, "it has no merges; it needs one on each line, with LF or CRLF line ends"));
        }
        let vocabulary = Json::required(&self.folder, "vocab.json")?;
        let mut pipeline = Json { path: vocabulary.path, ..Json::default() };
        pipeline.fields.insert("model".into(), json!({"type": "BPE", "vocab": vocabulary.fields, "merges": merges}));
        self.set_byte_level(&mut pipeline)?;
        if self.class == Class::Roberta {
            let model = &pipeline.fields["model"];
            let token = |key, usual| self.special_token(key).unwrap_or(usual);
            let [cls, sep] =
                [token("cls_token", "<s>"), token("sep_token", "</s>")].map(|text| json!([text, model["vocab"][text]]));
            let adds_space = self.config.is_set("add_prefix_space");
            let frame = json!({"type": "RobertaProcessing", "cls": cls, "sep": sep, "trim_offsets": true, "add_prefix_space": adds_space});
            pipeline.fields.insert("post_processor".into(), frame);
        }
        Ok(Some(pipeline))
    }

    fn set_byte_level(&self, pipeline: &mut Json) -> Result<(), Error> {
        let adds_space = self.config.get("add_prefix_space")?.unwrap_or(false);
        let bytes = |splits: bool| json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true, "use_regex": splits});
        if matches!(self.class, Class::Qwen2 | Class::Qwen35) {
            let pattern = if self.class == Class::Qwen2 { text::QWEN2_PATTERN } else { text::QWEN35_PATTERN };
            let pattern = json!({"Regex": pattern});
            let split = json!({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false});
            let steps = json!({"type": "Sequence", "pretokenizers": [split, bytes(false)]});
            set_steps(pipeline, json!({"type": "NFC"}), steps);
        } else {
            set_steps(pipeline, Value::Null, bytes(true));
        }
        set_in_model(pipeline, "ignore_merges", false);
        Ok(())
    }
}

/// A token's text, which the settings give by itself or among its options.
fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// The steps of one stage of a pipeline, with sequences flattened.
pub(super) fn steps(stage: Option<&Value>) -> Vec<&Value> {
    let Some(stage) = stage.filter(|stage| stage.is_object()) else { return Vec::new() };
    match ["normalizers", "pretokenizers"].iter().find_map(|list| stage[list].as_array()) {
        Some(list) => list.iter().flat_map(|step| steps(Some(step))).collect(),
        None => vec![stage],
    }
}

/// The step that applies SentencePiece's own normalisation.
fn character_map(pipeline: &Json) -> Option<Value> {
    steps(pipeline.fields.get("normalizer")).into_iter().find(|step| step["type"] == "Precompiled").cloned()
}

fn metaspace(prepend_scheme: &str, splits: bool) -> Value {
    json!({"type": "Metaspace", "replacement": "\u{2581}", "prepend_scheme": prepend_scheme, "split": splits})
}

fn set_t5_steps(pipeline: &mut Json, normalizer: Value) {
    let steps = [json!({"type": "WhitespaceSplit"}), metaspace("always", true)];
    set_steps(pipeline, normalizer, json!({"type": "Sequence", "pretokenizers": steps}));
}

fn set_steps(pipeline: &mut Json, normalizer: Value, pre_tokenizer: Value) {
    pipeline.fields.insert("normalizer".into(), normalizer);
    pipeline.fields.insert("pre_tokenizer".into(), pre_tokenizer);
}

fn set_in_model(pipeline: &mut Json, option: &str, value: bool) {
    if let Some(Value::Object(model)) = pipeline.fields.get_mut("model") {
        model.insert(option.into(), value.into());
    }
}
