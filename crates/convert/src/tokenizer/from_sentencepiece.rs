//! Reads a SentencePiece model, for folders that have no tokenizer.json.

use std::path::Path;

use gguf::{Metadata, Strings};
use prost::Message;
use text::{Kind, keys};

use super::languages;
use super::saved::{Class, Saved};
use super::table::Table;
use crate::Error;
use crate::json::Json;

#[derive(Message)]
struct Model {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<Trainer>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<Normalizer>,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, optional, tag = "3")]
    kind: Option<i32>,
}

#[derive(Message)]
struct Trainer {
    #[prost(int32, optional, tag = "3")]
    algorithm: Option<i32>,
}

#[derive(Message)]
struct Normalizer {
    #[prost(bytes = "vec", tag = "2")]
    character_map: Vec<u8>,
    #[prost(bool, optional, tag = "3")]
    adds_space: Option<bool>,
    #[prost(bool, optional, tag = "4")]
    squeezes_spaces: Option<bool>,
}

fn read(path: &Path) -> Result<Model, Error> {
    let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
    Model::decode(&bytes[..]).map_err(|error| Error::file(path, format!("it is not a SentencePiece model ({error})")))
}

/// Pieces, each with its score.
type Scored = Vec<(String, f32)>;

/// A Unigram model's pieces, and its character map.
pub(super) fn scored_pieces(path: &Path) -> Result<(Scored, Vec<u8>), Error> {
    let Model { pieces, normalizer, .. } = read(path)?;
    let scored = pieces.into_iter().map(|piece| (piece.text, piece.score)).collect();
    Ok((scored, normalizer.unwrap_or_default().character_map))
}

/// A model that only cuts the text, beside a vocab.json that numbers the pieces.
struct Cutter {
    pieces: Strings,
    scores: Vec<f32>,
    character_map: Vec<u8>,
    is_bpe: bool,
}

impl Cutter {
    fn read(path: &Path) -> Result<Self, Error> {
        let model = read(path)?;
        let normalizer = model.normalizer.unwrap_or_default();
        let algorithm = model.trainer.and_then(|trainer| trainer.algorithm).unwrap_or(1);
        let is_of_kind = |piece: &Piece, kind: Kind| piece.kind.unwrap_or(Kind::Normal as i32) == kind as i32;
        let has_own_symbols =
            model.pieces.iter().any(|piece| is_of_kind(piece, Kind::UserDefined) || is_of_kind(piece, Kind::Byte));
        let keeps_spaces = normalizer.adds_space == Some(false) || normalizer.squeezes_spaces == Some(false);
        if algorithm > 2 || has_own_symbols || keeps_spaces {
            let limits =
                "Unigram or BPE, with the usual rules for spaces, and without user-defined symbols or byte fallback";
            return Err(Error::file(path, format!("beside a vocab.json, a SentencePiece model must be {limits}")));
        }
        let pieces = || model.pieces.iter().filter(|piece| is_of_kind(piece, Kind::Normal));
        Ok(Self {
            pieces: pieces().map(|piece| &piece.text).collect(),
            scores: pieces().map(|piece| piece.score).collect(),
            character_map: normalizer.character_map,
            is_bpe: algorithm == 2,
        })
    }
}

/// For a [`Cutter`] and its vocab.json.
pub(super) fn convert_mapped(
    path: &Path,
    saved: &Saved,
    table: &mut Table,
    metadata: &mut Metadata,
) -> Result<(), Error> {
    if saved.config.is_set("separate_vocabs") {
        return Err(saved.config.unsupported("separate_vocabs"));
    }
    let source = Cutter::read(path)?;
    metadata.set("tokenizer.ggml.model", if saved.class == Class::Marian { "marian" } else { "m2m100" });
    metadata.set("tokenizer.ggml.precompiled_charsmap", &source.character_map[..]);
    metadata.set(keys::SOURCE_PIECES, source.pieces);
    metadata.set(keys::SOURCE_SCORES, &source.scores[..]);
    metadata.set(keys::SOURCE_IS_BPE, source.is_bpe);
    // Only scoring needs this one, and says so if it is absent.
    if let Ok(target) = Cutter::read(&saved.folder.join("target.spm"))
        && target.character_map == source.character_map
        && target.is_bpe == source.is_bpe
    {
        metadata.set(keys::TARGET_PIECES, target.pieces);
        metadata.set(keys::TARGET_SCORES, &target.scores[..]);
    }

    let vocabulary = Json::required(&saved.folder, "vocab.json")?;
    for piece in vocabulary.fields.keys() {
        let kind = match piece.as_str() {
            "<unk>" => Kind::Unknown,
            "</s>" | "<pad>" => Kind::Control,
            "<s>" if saved.class == Class::M2m100 => Kind::Control,
            _ => Kind::Normal,
        };
        table.put(vocabulary.require(piece)?, piece, 0.0, kind)?;
    }
    if saved.class == Class::M2m100 {
        languages::put_m2m100(saved, vocabulary.fields.len(), table)?;
    }
    Ok(())
}

pub(super) fn convert(path: &Path, saved: &Saved, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
    let model = read(path)?;
    for (id, piece) in model.pieces.iter().enumerate() {
        let kinds = [Kind::Unknown, Kind::Control, Kind::UserDefined, Kind::Unused, Kind::Byte];
        table.put(
            id,
            &piece.text,
            piece.score,
            kinds.into_iter().find(|&kind| Some(kind as i32) == piece.kind).unwrap_or(Kind::Normal),
        )?;
    }
    let normalizer = model.normalizer.unwrap_or_default();
    metadata.set("tokenizer.ggml.add_space_prefix", normalizer.adds_space.unwrap_or(true));
    match model.trainer.and_then(|trainer| trainer.algorithm).unwrap_or(1) {
        1 => {
            metadata.set("tokenizer.ggml.model", "t5");
            // transformers gives mT5's unknown characters the unknown token, although the model has byte tokens.
            if model.pieces.iter().any(|piece| piece.kind == Some(Kind::Byte as i32)) {
                metadata.set(keys::BYTE_FALLBACK, false);
            }
            metadata.set("tokenizer.ggml.remove_extra_whitespaces", normalizer.squeezes_spaces.unwrap_or(true));
            metadata.set("tokenizer.ggml.precompiled_charsmap", &normalizer.character_map[..]);
            let present = model.pieces.iter().any(|piece| piece.text.ends_with("<extra_id_0>"));
            let sentinels = saved.config.get::<usize>("extra_ids")?.unwrap_or(if present { 0 } else { 100 });
            for (id, number) in (model.pieces.len()..).zip((0..sentinels).rev()) {
                table.put(id, &format!("<extra_id_{number}>"), 0.0, Kind::Control)?;
            }
        }
        2 => {
            metadata.set("tokenizer.ggml.model", "llama");
            match saved.llama_prepend_scheme()? {
                Some("never") => metadata.set("tokenizer.ggml.add_space_prefix", false),
                Some(scheme) => metadata.set(keys::PREPEND_SCHEME, scheme),
                None => None,
            };
        }
        _ => return Err(Error::file(path, "only Unigram and BPE SentencePiece models are supported")),
    }
    Ok(())
}
