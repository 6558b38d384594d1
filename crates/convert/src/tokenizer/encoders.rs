//! The tokenizers of BERT and DeBERTa, which transformers builds from their settings.

use base64::Engine;
use serde_json::{Map, Value, json};

use super::from_sentencepiece;
use super::saved::{Class, Saved};
use crate::Error;
use crate::json::{Json, read_text};

/// `pipeline` with the normaliser that the settings ask for. Without one, it is made from an older file if there is any.
pub(super) fn complete(saved: &Saved, pipeline: Option<Json>) -> Result<Option<Json>, Error> {
    let mut pipeline = match (pipeline, saved.class) {
        (None, Class::Bert) => from_word_list(saved)?,
        (None, Class::Deberta) => from_sentencepiece(saved)?,
        (pipeline, _) => pipeline,
    };
    if let Some(pipeline) = pipeline.as_mut().filter(|pipeline| saved.class == Class::Bert && is_wordpiece(pipeline)) {
        let config = &saved.config;
        let normalizer = json!({
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": config.get("tokenize_chinese_chars")?.unwrap_or(true),
            "strip_accents": config.get::<bool>("strip_accents")?,
            "lowercase": config.get("do_lower_case")?.unwrap_or(true),
        });
        pipeline.fields.insert("normalizer".into(), normalizer);
        if saved.is_version_5 && !pipeline.is_set("post_processor") {
            let id_of = |text: &str| Some(pipeline.fields["model"]["vocab"][text].as_u64()? as usize);
            let frame = frame(saved, pipeline, &id_of)?;
            pipeline.fields.insert("post_processor".into(), frame);
        }
    }
    Ok(pipeline)
}

pub(super) fn is_wordpiece(pipeline: &Json) -> bool {
    pipeline.fields.get("model").is_some_and(|model| model.get("max_input_chars_per_word").is_some())
}

fn from_word_list(saved: &Saved) -> Result<Option<Json>, Error> {
    let path = saved.folder.join("vocab.txt");
    let Some(text) = read_text(&path)? else { return Ok(None) };
    let pieces: Vec<_> = text.lines().collect();
    let vocabulary: Map<_, _> = (0..).zip(&pieces).map(|(id, &piece)| (piece.into(), Value::from(id))).collect();
    let model = json!({"type": "WordPiece", "unk_token": saved.special_token("unk_token").unwrap_or("[UNK]"),
        "continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": vocabulary});
    let steps = json!({"model": model, "pre_tokenizer": {"type": "BertPreTokenizer"}});
    framed(saved, Json { path, fields: steps.as_object().cloned().unwrap_or_default() }, &pieces).map(Some)
}

fn from_sentencepiece(saved: &Saved) -> Result<Option<Json>, Error> {
    let path = saved.folder.join("spm.model");
    if !path.exists() {
        return Ok(None);
    }
    if saved.config.is_set("split_by_punct") {
        return Err(saved.config.unsupported("split_by_punct"));
    }
    let (scored, character_map) = from_sentencepiece::scored_pieces(&path)?;
    let mut pieces: Vec<_> = scored.iter().map(|(piece, _)| piece.as_str()).collect();
    let unknown = pieces.iter().position(|piece| *piece == saved.special_token("unk_token").unwrap_or("[UNK]"));
    // The model was trained before it had this token.
    pieces.extend((!pieces.contains(&"[MASK]")).then_some("[MASK]"));
    let character_map = base64::engine::general_purpose::STANDARD.encode(character_map);
    let normalizers = [
        saved.config.is_set("do_lower_case").then(|| json!({"type": "Lowercase"})),
        Some(json!({"type": "Precompiled", "precompiled_charsmap": character_map}))
            .filter(|_| !character_map.is_empty()),
        Some(json!({"type": "Strip", "strip_left": false, "strip_right": true})),
        Some(json!({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "})),
    ];
    let steps = json!({
        "model": {"type": "Unigram", "unk_id": unknown, "vocab": scored, "byte_fallback": false},
        "normalizer": {"type": "Sequence", "normalizers": Vec::from_iter(normalizers.into_iter().flatten())},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "\u{2581}", "prepend_scheme": "always", "split": true},
    });
    framed(saved, Json { path, fields: steps.as_object().cloned().unwrap_or_default() }, &pieces).map(Some)
}

type IdOf<'a> = &'a dyn Fn(&str) -> Option<usize>;

/// The text and the id of the special token that BERT calls `name`.
fn special(saved: &Saved, name: &str, id_of: IdOf) -> Option<(String, usize)> {
    let usual = format!("[{}]", name.to_uppercase());
    let text = saved.special_token(&format!("{name}_token")).unwrap_or(&usual);
    Some((text.to_owned(), id_of(text)?))
}

/// What stands around a text or a pair.
fn frame(saved: &Saved, pipeline: &Json, id_of: IdOf) -> Result<Value, Error> {
    let [Some(cls), Some(sep)] = ["cls", "sep"].map(|name| special(saved, name, id_of)) else {
        return Err(pipeline.error("it lacks the tokens that begin and end a text; it needs one token on each line"));
    };
    Ok(match saved.is_mpnet {
        true => {
            json!({"type": "RobertaProcessing", "cls": cls, "sep": sep, "trim_offsets": true, "add_prefix_space": false})
        }
        false => json!({"type": "BertProcessing", "cls": cls, "sep": sep}),
    })
}

/// Adds BERT's special tokens, and its frame.
fn framed(saved: &Saved, mut pipeline: Json, pieces: &[&str]) -> Result<Json, Error> {
    let id_of = &|text: &str| pieces.iter().position(|piece| *piece == text);
    let frame = frame(saved, &pipeline, id_of)?;
    let special = ["cls", "sep", "unk", "pad", "mask"].into_iter().filter_map(|name| special(saved, name, id_of));
    let added = special.map(|(text, id)| json!({"id": id, "content": text, "special": true}));
    pipeline.fields.insert("added_tokens".into(), added.collect());
    pipeline.fields.insert("post_processor".into(), frame);
    Ok(pipeline)
}
