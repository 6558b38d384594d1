//! Reads tokenizer.json. A pipeline that runner's tokenizers would not reproduce is refused.

use std::collections::{BTreeSet, HashMap};

use base64::Engine;
use gguf::{Metadata, Strings};
use serde_json::Value;
use text::{Kind, keys};

use super::added::Added;
use super::encoders::is_wordpiece;
use super::saved::steps;
use super::table::Table;
use crate::Error;
use crate::json::Json;

struct Pipeline<'a> {
    json: &'a Json,
    /// The normalisers and the pre-tokenizers.
    steps: Vec<&'a Value>,
    /// Whether the library runs them, so that any will do.
    is_followed: bool,
}

impl<'a> Pipeline<'a> {
    fn find(&self, kind: &str) -> Option<&'a Value> {
        self.steps.iter().copied().find(|step| step["type"] == kind)
    }

    /// Checks that no step is of another kind, and none comes twice.
    fn allow(&self, kinds: &[&str]) -> Result<(), Error> {
        let mut seen = BTreeSet::new();
        match self
            .steps
            .iter()
            .map(|step| step["type"].as_str().unwrap_or("?"))
            .find(|kind| !kinds.contains(kind) || !seen.insert(*kind))
        {
            Some(kind) if !self.is_followed => Err(self.refuse(kind)),
            _ => Ok(()),
        }
    }

    fn refuse(&self, what: &str) -> Error {
        self.json.error(format!("its normaliser or pre-tokenizer ({what}) is not one that runner has"))
    }
}

pub(super) fn convert(json: &Json, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
    let stage = |name: &str| steps(json.fields.get(name));
    let is_followed = metadata.get(keys::FOLLOWS_STEPS)? == Some(true);
    let pipeline = Pipeline { json, steps: [stage("normalizer"), stage("pre_tokenizer")].concat(), is_followed };
    let model = json.section("model")?;
    if is_wordpiece(json) {
        wordpiece(&model, &pipeline, table, metadata)
    } else if model.fields.get("vocab").is_some_and(Value::is_array) {
        unigram(&model, &pipeline, table, metadata)
    } else if model.fields.contains_key("merges") {
        bpe(&model, &pipeline, table, metadata)
    } else {
        Err(model.unsupported("type"))
    }
}

fn kind_of(piece: &str, byte_fallback: bool) -> Kind {
    if byte_fallback && piece.len() == 6 && piece.starts_with("<0x") && piece.ends_with('>') {
        Kind::Byte
    } else {
        Kind::Normal
    }
}

fn wordpiece(model: &Json, pipeline: &Pipeline, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
    for (key, usual) in [("continuing_subword_prefix", Value::from("##")), ("max_input_chars_per_word", 100.into())] {
        if model.fields.get(key) != Some(&usual) {
            return Err(model.unsupported(key));
        }
    }
    let unknown: &str = model.require("unk_token")?;
    for (piece, id) in model.require::<HashMap<&str, usize>>("vocab")? {
        let spelled = piece.strip_prefix("##").map_or_else(|| format!("\u{2581}{piece}"), String::from);
        if piece == unknown {
            table.put(id, piece, 0.0, Kind::Unknown)?;
        } else {
            table.put(id, &spelled, 0.0, Kind::Normal)?;
        }
    }
    metadata.set("tokenizer.ggml.model", "bert");
    let normalizer = pipeline.find("BertNormalizer").unwrap_or(&Value::Null);
    let lowercase = normalizer["lowercase"] == true;
    metadata.set("tokenizer.ggml.normalizer.lowercase", lowercase);
    metadata.set("tokenizer.ggml.normalizer.strip_accents", normalizer["strip_accents"].as_bool().unwrap_or(lowercase));
    Ok(())
}

fn unigram(model: &Json, pipeline: &Pipeline, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
    pipeline.allow(&["Precompiled", "Replace", "Strip", "WhitespaceSplit", "Metaspace"])?;
    let metaspace = pipeline.find("Metaspace").ok_or_else(|| pipeline.refuse("no Metaspace"))?;
    store_normalizer(pipeline, metadata)?;
    let unknown: usize = model.require("unk_id")?;
    for (id, (piece, score)) in model.require::<Vec<(&str, f32)>>("vocab")?.into_iter().enumerate() {
        table.put(
            id,
            piece,
            score,
            if id == unknown { Kind::Unknown } else { kind_of(piece, model.is_set("byte_fallback")) },
        )?;
    }
    metadata.set("tokenizer.ggml.model", "t5");
    metadata.set(
        "tokenizer.ggml.add_space_prefix",
        metaspace["add_prefix_space"] != false && metaspace["prepend_scheme"] != "never",
    );
    metadata.set(
        "tokenizer.ggml.remove_extra_whitespaces",
        pipeline.find("Replace").or(pipeline.find("WhitespaceSplit")).is_some(),
    );
    if pipeline.find("WhitespaceSplit").is_none() && metaspace["prepend_scheme"] == "first" {
        metadata.set(keys::PREPEND_SCHEME, "first");
    }
    Ok(())
}

/// SentencePiece's character map, and its rule for spaces.
fn store_normalizer(pipeline: &Pipeline, metadata: &mut Metadata) -> Result<(), Error> {
    if let Some(replace) = pipeline.find("Replace") {
        if replace["pattern"]["Regex"] != " {2,}" && !pipeline.is_followed {
            return Err(pipeline.refuse(&replace.to_string()));
        }
        if pipeline.find("WhitespaceSplit").is_none() {
            metadata.set(keys::SPACES, if pipeline.find("Strip").is_some() { "squeeze-and-trim" } else { "squeeze" });
        }
    }
    if let Some(encoded) = pipeline.find("Precompiled").and_then(|step| step["precompiled_charsmap"].as_str()) {
        let map = base64::engine::general_purpose::STANDARD
            .decode(encoded)
            .map_err(|error| pipeline.json.error(format!("precompiled_charsmap: {error}")))?;
        metadata.set("tokenizer.ggml.precompiled_charsmap", &map[..]);
    }
    Ok(())
}

fn bpe(model: &Json, pipeline: &Pipeline, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
    if let Some(key) = ["continuing_subword_prefix", "end_of_word_suffix"]
        .into_iter()
        .find(|key| model.is_set(key) && model.fields[*key] != "")
    {
        return Err(model.unsupported(key));
    }
    fn pair(merge: &Value) -> Option<(&str, &str)> {
        merge.as_str().map_or_else(|| merge[0].as_str().zip(merge[1].as_str()), |joined| joined.split_once(' '))
    }
    let merges =
        model.fields["merges"].as_array().and_then(|merges| merges.iter().map(pair).collect::<Option<Vec<_>>>());
    let merges = merges.ok_or_else(|| model.error("merges is not a list of pairs"))?;
    let kind = match pipeline.find("ByteLevel") {
        Some(step) => byte_level_steps(model, pipeline, step, metadata)?,
        None => sentencepiece_steps(pipeline, metadata)?,
    };
    metadata.set("tokenizer.ggml.model", kind);
    let mut scores = HashMap::new();
    if kind == "llama" {
        // GGUF orders these merges by the score of their result.
        let score = |(rank, (left, right)): (usize, &(&str, &str))| (format!("{left}{right}"), -(rank as f32));
        scores.extend(merges.iter().enumerate().rev().map(score));
    } else {
        let listed: Strings = merges.iter().map(|(left, right)| format!("{left} {right}")).collect();
        metadata.set("tokenizer.ggml.merges", listed);
    }
    let unknown = model.get("unk_token")?;
    let added = pipeline.json.get::<Vec<Added>>("added_tokens")?.unwrap_or_default();
    for (piece, id) in model.require::<HashMap<&str, usize>>("vocab")? {
        // Such a token is an error only in a text that holds it.
        if id >= table.entries.len() && added.iter().any(|token| token.content == piece) {
            continue;
        }
        let kind = if Some(piece) == unknown { Kind::Unknown } else { kind_of(piece, model.is_set("byte_fallback")) };
        table.put(id, piece, scores.get(piece).copied().unwrap_or(-1e9), kind)?;
    }
    Ok(())
}

/// Stores how the text is cut, and gives GGUF's name for this kind of tokenizer.
fn byte_level_steps(
    model: &Json,
    pipeline: &Pipeline,
    byte_level: &Value,
    metadata: &mut Metadata,
) -> Result<&'static str, Error> {
    pipeline.allow(&["NFC", "Digits", "Split", "ByteLevel"])?;
    let split = pipeline.find("Split");
    let digits = pipeline.find("Digits");
    let pattern = split.map(|split| split["pattern"]["Regex"].as_str().unwrap_or("?"));
    let plain = (byte_level["add_prefix_space"] != true || pipeline.is_followed)
        && (byte_level["use_regex"] == false) == split.is_some()
        && digits.is_none_or(|digits| digits["individual_digits"] == true);
    let name = text::pre_tokenizer_for(pattern, digits.is_some(), model.is_set("ignore_merges")).filter(|_| plain);
    let name = name.ok_or_else(|| pipeline.refuse(pattern.unwrap_or("ByteLevel with these options")))?;
    metadata.set("tokenizer.ggml.pre", name);
    metadata.set(keys::NFC, pipeline.find("NFC").is_some());
    Ok("gpt2")
}

/// The same for BPE on characters, with a mark for spaces.
fn sentencepiece_steps(pipeline: &Pipeline, metadata: &mut Metadata) -> Result<&'static str, Error> {
    let metaspace = pipeline.find("Metaspace");
    let scheme = metaspace.map(|step| step["prepend_scheme"].as_str().unwrap_or("always"));
    let scheme = scheme.filter(|scheme| *scheme != "never");
    let adds_space = pipeline.find("Prepend").is_some() || scheme.is_some();
    metadata.set("tokenizer.ggml.add_space_prefix", adds_space);
    if let Some(scheme) = scheme {
        metadata.set(keys::PREPEND_SCHEME, scheme);
    }
    if metaspace.is_some_and(|step| step["split"] == true) || pipeline.find("Precompiled").is_some() {
        pipeline.allow(&["Precompiled", "Strip", "Replace", "Metaspace"])?;
        store_normalizer(pipeline, metadata)?;
        return Ok("nllb");
    }
    if metaspace.is_none() && pipeline.find("Replace").is_none_or(|step| step["content"] != "\u{2581}") {
        return Err(pipeline.refuse("neither byte-level nor SentencePiece's"));
    }
    // Gemma's splits at spaces after it has replaced them all, which does nothing.
    if pipeline.find("Split").is_some_and(|step| step["pattern"]["String"] == " ") {
        pipeline.allow(&["Replace", "Split"])?;
        metadata.set("tokenizer.ggml.pre", "gemma4");
        return Ok("gemma4");
    }
    pipeline.allow(&["Prepend", "Replace", "Metaspace"])?;
    Ok("llama")
}
