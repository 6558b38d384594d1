//! Gathers a folder's tokenizer files into GGUF metadata.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gguf::{Metadata, Strings};
use serde::Deserialize;
use serde_json::Value;
use text::{Kind, Tokenizer, keys};

use crate::json::{Json, read_text};
use crate::{Error, sentencepiece, tokenizer_json};

/// One entry for each row of the embeddings.
pub(crate) struct Table {
    folder: PathBuf,
    entries: Vec<(String, f32, Kind)>,
}

impl Table {
    pub fn put(&mut self, id: usize, piece: &str, score: f32, kind: Kind) -> Result<(), Error> {
        let size = self.entries.len();
        let outside = || {
            Error::file(
                &self.folder,
                format!("the token {piece:?} has id {id}, but the model has only {size} embeddings"),
            )
        };
        *self.entries.get_mut(id).ok_or_else(outside)? = (piece.into(), score, kind);
        Ok(())
    }

    fn find(&self, piece: &str) -> Option<u32> {
        self.entries.iter().rposition(|entry| entry.0 == piece).map(|id| id as u32)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Added {
    id: usize,
    content: String,
    special: bool,
    lstrip: bool,
    rstrip: bool,
}

const FILES: [&str; 3] = ["tokenizer.json", "tokenizer.model", "spiece.model"];

pub(crate) fn is_in(folder: &Path) -> bool {
    FILES.iter().any(|name| folder.join(name).exists())
}

/// `configs` name special token ids, the most authoritative first. `size` is the number of embeddings.
pub(crate) fn convert(folder: &Path, configs: &[&Json], size: usize, metadata: &mut Metadata) -> Result<(), Error> {
    let (config, json) = (Json::optional(folder, "tokenizer_config.json")?, Json::optional(folder, FILES[0])?);
    let mut table = Table {
        folder: folder.into(),
        entries: (0..size).map(|id| (format!("[PAD{id}]"), -1e4, Kind::Unused)).collect(),
    };
    metadata.set("tokenizer.ggml.pre", "default");
    match FILES[1..].iter().map(|name| folder.join(name)).find(|path| path.exists()) {
        _ if !json.fields.is_empty() => tokenizer_json::convert(&json, &mut table, metadata)?,
        Some(path) => sentencepiece::convert(&path, &config, &mut table, metadata)?,
        None => {
            return Err(Error::file(
                folder,
                format!("there is no tokenizer ({}); save it there with save_pretrained()", FILES.join(", ")),
            ));
        }
    }
    // Only Llama's tokenizer class lets these settings overrule tokenizer.json.
    if config.get::<&str>("tokenizer_class")?.is_some_and(|class| class.contains("Llama")) {
        for key in ["add_bos_token", "add_eos_token"] {
            config.get::<bool>(key)?.map(|wanted| metadata.set(format!("tokenizer.ggml.{key}"), wanted));
        }
    }
    add_tokens(folder, &json, &config, &mut table, metadata)?;
    name_special_tokens(folder, &config, configs, &mut table, metadata)?;
    copy_chat_template(folder, &config, metadata)?;

    let entries = &table.entries;
    metadata.set("tokenizer.ggml.tokens", entries.iter().map(|entry| &entry.0).collect::<Strings>());
    metadata.set("tokenizer.ggml.token_type", &entries.iter().map(|entry| entry.2 as i32).collect::<Vec<_>>()[..]);
    if metadata.get("tokenizer.ggml.model")? != Some("gpt2") {
        metadata.set("tokenizer.ggml.scores", &entries.iter().map(|entry| entry.1).collect::<Vec<_>>()[..]);
    }
    Ok(Tokenizer::load(metadata).map(drop)?)
}

fn add_tokens(
    folder: &Path,
    json: &Json,
    config: &Json,
    table: &mut Table,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    let (oldest, mut added) = (Json::optional(folder, "added_tokens.json")?, BTreeMap::new());
    for content in oldest.fields.keys() {
        added.insert(oldest.require(content)?, Added { content: content.clone(), ..Added::default() });
    }
    added.extend(json.get::<Vec<Added>>("added_tokens")?.into_iter().flatten().map(|token| (token.id, token)));
    added.extend(config.get::<BTreeMap<usize, Added>>("added_tokens_decoder")?.into_iter().flatten());
    for (&id, token) in &added {
        let (score, kind) = match table.entries.get(id) {
            Some(&(_, score, kind @ (Kind::Unknown | Kind::Control))) => (score, kind),
            known => {
                (known.map_or(0.0, |entry| entry.1), if token.special { Kind::Control } else { Kind::UserDefined })
            }
        };
        table.put(id, &token.content, score, kind)?;
    }
    for (key, left) in [(keys::STRIP_LEFT, true), (keys::STRIP_RIGHT, false)] {
        let ids: Vec<_> = added
            .iter()
            .filter(|(_, token)| if left { token.lstrip } else { token.rstrip })
            .map(|(&id, _)| id as i32)
            .collect();
        (!ids.is_empty()).then(|| metadata.set(key, &ids[..]));
    }
    Ok(())
}

fn name_special_tokens(
    folder: &Path,
    config: &Json,
    configs: &[&Json],
    table: &mut Table,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    let map = Json::optional(folder, "special_tokens_map.json")?;
    let listed = |key: &str| {
        let value = configs.iter().find_map(|config| config.fields.get(key).filter(|value| !value.is_null()));
        let ids = value.map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        ids.into_iter().flatten().filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect::<Vec<_>>()
    };
    for (ours, theirs) in [("bos", "bos"), ("eos", "eos"), ("unknown", "unk"), ("padding", "pad")] {
        let named = [config, &map].into_iter().find_map(|json| {
            let token = json.fields.get(&format!("{theirs}_token"))?;
            table.find(token.as_str().or(token["content"].as_str())?)
        });
        if let Some((_, _, kind @ (Kind::Normal | Kind::UserDefined))) = named.map(|id| &mut table.entries[id as usize])
        {
            *kind = Kind::Control;
        }
        let id = named.or(listed(&format!("{theirs}_token_id")).first().copied());
        id.map(|id| metadata.set(format!("tokenizer.ggml.{ours}_token_id"), id));
    }
    metadata.set(keys::END_TOKENS, &listed("eos_token_id").into_iter().map(|id| id as i32).collect::<Vec<_>>()[..]);
    Ok(())
}

pub(crate) fn copy_chat_template(folder: &Path, config: &Json, metadata: &mut Metadata) -> Result<(), Error> {
    let configured = config.fields.get("chat_template").and_then(|given| match given {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == "default")?["template"].as_str(),
        single => single.as_str(),
    });
    if let Some(template) = read_text(&folder.join("chat_template.jinja"))?.as_deref().or(configured) {
        metadata.set("tokenizer.chat_template", template);
    }
    Ok(())
}
