//! The tokens with which a translation model names its languages.

use gguf::Metadata;
use text::{Kind, keys};

use super::saved::{Class, Saved};
use super::table::{Entry, Table};
use crate::Error;

pub(super) fn store(saved: &Saved, table: &Table, metadata: &mut Metadata) {
    let is_language = |entry: &Entry| match saved.class {
        Class::Marian => entry.piece.starts_with(">>") && entry.piece.ends_with("<<"),
        // Their other special tokens are in angle brackets.
        Class::M2m100 | Class::Nllb => entry.kind == Kind::Control && !entry.piece.starts_with('<'),
        _ => false,
    };
    let ids: Vec<i32> = (0..).zip(&table.entries).filter(|(_, entry)| is_language(entry)).map(|(id, _)| id).collect();
    if !ids.is_empty() {
        metadata.set(keys::LANGUAGES, &ids[..]);
    }
}

/// The token for the language that M2M-100's or NLLB's tokenizer was saved with.
pub(super) fn usual_source(saved: &Saved, table: &Table) -> Result<u32, Error> {
    let given: Option<&str> = saved.config.get("src_lang")?;
    let piece = match saved.class {
        Class::M2m100 => format!("__{}__", given.unwrap_or("en")),
        _ => given.unwrap_or("eng_Latn").into(),
    };
    let missing = || saved.config.error(format!("the tokenizer has no token {piece} for its src_lang"));
    Ok(table.find(&piece).ok_or_else(missing)? as u32)
}
