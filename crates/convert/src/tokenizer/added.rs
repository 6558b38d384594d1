//! Added and special tokens, from all the files that may list them.

use std::collections::BTreeMap;

use gguf::{Metadata, Strings};
use serde::{Deserialize, Serialize};
use text::{Kind, keys};

use super::saved::Saved;
use super::table::Table;
use crate::Error;
use crate::json::Json;

/// An added token, as tokenizer.json describes it.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Added {
    pub id: usize,
    pub content: String,
    special: bool,
    lstrip: bool,
    rstrip: bool,
    single_word: bool,
    pub normalized: bool,
}

impl Added {
    /// Equal for tokens that are found in a text in the same way.
    pub fn options(&self) -> [bool; 5] {
        [self.special, self.lstrip, self.rstrip, self.single_word, self.normalized]
    }
}

/// Puts the added tokens in `table`, and returns those that have an embedding.
pub(super) fn convert(
    saved: &Saved,
    pipeline: Option<&Json>,
    table: &mut Table,
    metadata: &mut Metadata,
) -> Result<Vec<Added>, Error> {
    let mut added = listed(saved, pipeline)?;
    // People add a padding token and never resize the model, since padding is masked anyway.
    let unembedded: Strings = added.split_off(&table.entries.len()).into_values().map(|token| token.content).collect();
    if !unembedded.is_empty() {
        metadata.set(keys::UNEMBEDDED, unembedded);
    }
    for content in saved.special_tokens() {
        if let Some(token) = added.values_mut().find(|token| token.content == content) {
            token.special = true;
        } else if let Some(id) = table.find(content) {
            added.insert(id, Added { id, content: content.into(), special: true, ..Added::default() });
        }
    }
    for (&id, token) in &added {
        let known = &table.entries[id];
        let kind = match known.kind {
            Kind::Unknown | Kind::Control => known.kind,
            _ if token.special => Kind::Control,
            _ => Kind::UserDefined,
        };
        table.put(id, &token.content, known.score, kind)?;
    }

    // A normaliser that puts a space before the text puts one before the token to look for, too.
    let prepends_space = metadata.get("tokenizer.ggml.model")? == Some("llama")
        && metadata.get("tokenizer.ggml.add_space_prefix")? == Some(true)
        && metadata.get::<&str>(keys::PREPEND_SCHEME)?.is_none();
    let is_cut_by_tokenizers = pipeline.is_some();
    let has_character_map = metadata.get::<&[u8]>("tokenizer.ggml.precompiled_charsmap")?.is_some();
    let changes_spaces = metadata.get::<&str>(keys::SPACES)?.is_some();
    let composes = metadata.get(keys::NFC)? == Some(true);
    let may_be_changed = |token: &Added| has_character_map || changes_spaces || composes && !token.content.is_ascii();
    let mut list = |key: &str, belongs: &dyn Fn(&Added) -> bool| {
        let ids: Vec<_> = added.values().filter(|token| belongs(token)).map(|token| token.id as i32).collect();
        if !ids.is_empty() {
            metadata.set(key, &ids[..]);
        }
    };
    list(keys::STRIP_LEFT, &|token| token.lstrip);
    list(keys::STRIP_RIGHT, &|token| token.rstrip);
    list(keys::AFTER_SPACE, &|token| token.normalized && prepends_space);
    list(keys::NORMALIZED, &|token| token.normalized && is_cut_by_tokenizers && may_be_changed(token));
    Ok(added.into_values().collect())
}

/// The tokens by id. The newer kinds of file overrule the older.
fn listed(saved: &Saved, pipeline: Option<&Json>) -> Result<BTreeMap<usize, Added>, Error> {
    let mut added = BTreeMap::new();
    let oldest = Json::optional(&saved.folder, "added_tokens.json")?;
    for content in oldest.fields.keys() {
        let id = oldest.require(content)?;
        added.insert(id, Added { id, content: content.clone(), ..Added::default() });
    }
    if let Some(pipeline) = pipeline {
        added.extend(pipeline.get::<Vec<Added>>("added_tokens")?.into_iter().flatten().map(|token| (token.id, token)));
    }
    for (id, token) in saved.config.get::<BTreeMap<usize, Added>>("added_tokens_decoder")?.into_iter().flatten() {
        added.insert(id, Added { id, ..token });
    }
    Ok(added)
}
