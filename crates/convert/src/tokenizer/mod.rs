//! Gathers a folder's tokenizer files into GGUF metadata.

mod added;
mod encoders;
mod frame;
mod from_json;
mod from_sentencepiece;
mod languages;
mod saved;
mod steps;
mod table;
mod verify;

use std::path::Path;

use gguf::Metadata;
use graph::Family;
use serde_json::Value;
use text::{Encoding, Tokenizer, keys};

use self::added::Added;
use self::saved::{Class, Saved};
use self::table::Table;
use crate::Error;
use crate::folder::TOOL_TEMPLATE_FILE;
use crate::json::{Json, read_text};

const SENTENCEPIECE_FILES: [&str; 2] = ["tokenizer.model", "spiece.model"];

pub(crate) fn is_in(folder: &Path) -> bool {
    ["tokenizer.json", "merges.txt", "vocab.json", "vocab.txt", "spm.model"]
        .iter()
        .chain(&SENTENCEPIECE_FILES)
        .any(|name| folder.join(name).exists())
}

/// A folder's tokenizer as runner's, before the two have been compared.
pub(crate) struct Converted {
    pub tokenizer: Tokenizer,
    metadata: Metadata,
    pipeline: Option<Json>,
    added: Vec<Added>,
}

/// `model` and `generation` are the folder's config.json and generation_config.json, and `size` is the number of
/// embeddings.
pub(crate) fn convert(
    folder: &Path,
    family: &Family,
    model: &Json,
    generation: &Json,
    size: usize,
) -> Result<Converted, Error> {
    let saved = Saved::read(folder, model)?;
    let pipeline = encoders::complete(&saved, saved.pipeline()?)?;
    let sentencepiece = SENTENCEPIECE_FILES.iter().map(|name| folder.join(name)).find(|path| path.exists());
    let mut table = Table::new(folder, size);
    let mut metadata = Metadata::default();
    metadata.set("tokenizer.ggml.pre", "default");
    if family.is_encoder_only() && pipeline.is_some() {
        metadata.set(keys::FOLLOWS_STEPS, true);
    }
    match (&pipeline, sentencepiece) {
        (Some(pipeline), _) => from_json::convert(pipeline, &mut table, &mut metadata)?,
        _ if saved.class == Class::Marian => {
            from_sentencepiece::convert_mapped(&folder.join("source.spm"), &saved, &mut table, &mut metadata)?;
        }
        _ if saved.class == Class::M2m100 => {
            let path = folder.join("sentencepiece.bpe.model");
            from_sentencepiece::convert_mapped(&path, &saved, &mut table, &mut metadata)?;
        }
        (None, Some(path)) => from_sentencepiece::convert(&path, &saved, &mut table, &mut metadata)?,
        (None, None) => {
            let files = "tokenizer.json, tokenizer.model, spiece.model, vocab.txt, or vocab.json with merges.txt";
            return Err(Error::file(
                folder,
                format!(
                    "there is no tokenizer in a form that runner reads ({files}); save it there with save_pretrained()"
                ),
            ));
        }
    }
    let added = added::convert(&saved, pipeline.as_ref(), &mut table, &mut metadata)?;
    name_special_tokens(&saved, [generation, model], &table, &mut metadata);
    languages::store(&saved, &table, &mut metadata);
    frame::convert(&saved, pipeline.as_ref(), &table, &mut metadata)?;
    if let Some(pipeline) = &pipeline {
        steps::store(&saved, pipeline, &added, &mut metadata)?;
    }
    copy_chat_template(folder, &mut metadata)?;
    table.store(&mut metadata)?;
    Ok(Converted { tokenizer: Tokenizer::load(&metadata)?, metadata, pipeline, added })
}

impl Converted {
    /// The metadata, unless runner would tokenize otherwise than transformers.
    pub fn verified(mut self) -> Result<Metadata, Error> {
        // Without the steps, pairs are framed plainly and a token's place is unknown, but no token is wrong.
        if !verify::are_steps_faithful(&self.tokenizer, &self.added) {
            self.metadata.remove(keys::STEPS);
        }
        if let Some(pipeline) = self.pipeline {
            verify::verify(&self.tokenizer, pipeline, &self.added)?;
        }
        Ok(self.metadata)
    }

    pub fn encodes_like(&self, other: &Tokenizer) -> bool {
        let encode = |tokenizer: &Tokenizer, text: &str| tokenizer.encode(text, Encoding::PROMPT).ok();
        verify::texts(&self.added).iter().all(|text| encode(&self.tokenizer, text) == encode(other, text))
    }

    /// The keys that say how text is cut and framed, with their defaults spelled out, so that they overrule a model's.
    pub fn verified_steps(self) -> Result<Metadata, Error> {
        const GGML_STEPS: [&str; 5] =
            ["pre", "add_space_prefix", "remove_extra_whitespaces", "add_bos_token", "add_eos_token"];
        let mut steps = Metadata::default();
        steps.set(keys::PREPEND_SCHEME, "every");
        steps.set(keys::SPACES, "split");
        for key in [keys::STRIP_LEFT, keys::STRIP_RIGHT, keys::AFTER_SPACE, keys::NORMALIZED] {
            steps.set(key, &[0i32; 0][..]);
        }
        for (key, value) in self.verified()?.iter() {
            let is_ggml_step = key.strip_prefix("tokenizer.ggml.").is_some_and(|name| GGML_STEPS.contains(&name));
            if is_ggml_step || key.starts_with("tokenizer.runner.") && key != keys::END_TOKENS {
                steps.set(key, value.clone());
            }
        }
        Ok(steps)
    }
}

/// `configs` give ids, the most authoritative first, for the tokens that the tokenizer does not name.
fn name_special_tokens(saved: &Saved, configs: [&Json; 2], table: &Table, metadata: &mut Metadata) {
    let listed = |key: &str| -> Vec<u32> {
        let value = configs.iter().find_map(|config| config.fields.get(key).filter(|value| !value.is_null()));
        let ids = value.map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        ids.into_iter().flatten().filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect()
    };
    for (ours, theirs) in [("bos", "bos"), ("eos", "eos"), ("unknown", "unk"), ("padding", "pad")] {
        let named = saved.special_token(&format!("{theirs}_token")).and_then(|piece| table.find(piece));
        let id = named.map(|id| id as u32).or(listed(&format!("{theirs}_token_id")).first().copied());
        if let Some(id) = id.filter(|&id| ours != "padding" || (id as usize) < table.entries.len()) {
            metadata.set(format!("tokenizer.ggml.{ours}_token_id"), id);
        }
    }
    metadata.set(keys::END_TOKENS, &listed("eos_token_id").into_iter().map(|id| id as i32).collect::<Vec<_>>()[..]);
}

pub(crate) fn copy_chat_template(folder: &Path, metadata: &mut Metadata) -> Result<(), Error> {
    let mut config = Json::optional(folder, "tokenizer_config.json")?;
    if let Some(template) = config.fields.get("response_template").filter(|template| !template.is_null()) {
        metadata.set(keys::RESPONSE_TEMPLATE, template.to_string().as_str());
    }
    // A model with towers may keep it with its processor.
    if !config.is_set("chat_template") {
        config = Json::optional(folder, "chat_template.json")?;
    }
    let configured = |name: &str| match config.fields.get("chat_template")? {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
        single => single.as_str().filter(|_| name == "default"),
    };
    // As in transformers, files take the place of all that the configuration has.
    let [usual, for_tools] =
        [read_text(&folder.join("chat_template.jinja"))?, read_text(&folder.join(TOOL_TEMPLATE_FILE))?];
    let [usual, for_tools] = match [usual.as_deref(), for_tools.as_deref()] {
        [None, None] => ["default", "tool_use"].map(configured),
        in_files => in_files,
    };
    if let Some(template) = usual {
        metadata.set("tokenizer.chat_template", template);
    }
    if let Some(template) = for_tools {
        metadata.set(keys::TOOL_TEMPLATE, template);
        metadata.set(keys::TEMPLATE_NAMES, gguf::Value::Strings(["tool_use"].into_iter().collect()));
    }
    Ok(())
}
