//! The tokens with which a translation model names its languages.

use gguf::Metadata;
use text::{Kind, keys};

use super::saved::{Class, Saved};
use super::table::{Entry, Table};
use crate::Error;

const M2M100_LANGUAGES: &str = "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga \
    gd gl gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv \
    mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su \
    sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu";
const WMT21_LANGUAGES: &str = "en ha is ja cs ru zh de";

/// M2M-100's languages follow its vocabulary from the id `first` on, in an order that its files do not hold.
pub(super) fn put_m2m100(saved: &Saved, first: usize, table: &mut Table) -> Result<(), Error> {
    let codes = match saved.config.get("language_codes")? {
        None | Some("m2m100") => M2M100_LANGUAGES,
        Some("wmt21") => WMT21_LANGUAGES,
        Some(_) => return Err(saved.config.unsupported("language_codes")),
    };
    for (id, code) in (first..).zip(codes.split(' ')) {
        table.put(id, &format!("__{code}__"), 0.0, Kind::Control)?;
    }
    Ok(())
}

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
