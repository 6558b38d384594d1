//! Reads tokenizer.json. A pipeline that runner's tokenizers would not reproduce is refused.

use std::collections::{BTreeSet, HashMap};

use base64::Engine;
use gguf::{Metadata, Strings};
use serde_json::Value;
use text::{Kind, keys};

use super::saved::steps;
use super::table::Table;
use crate::Error;
use crate::json::Json;

struct Pipeline<'a> {
    json: &'a Json,
    /// The normalisers and the pre-tokenizers.
    steps: Vec<&'a Value>,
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
            Some(kind) => Err(self.refuse(kind)),
            None => Ok(()),
        }
    }

    fn refuse(&self, what: &str) -> Error {
        self.json.error(format!("its normaliser or pre-tokenizer ({what}) is not one that runner has"))
    }
}

pub(super) fn convert(json: &Json, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
    let stage = |name: &str| steps(json.fields.get(name));
    let pipeline = Pipeline { json, steps: [stage("normalizer"), stage("pre_tokenizer")].concat() };
    let model = json.section("model")?;
    if model.fields.get("vocab").is_some_and(Value::is_array) {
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

fn unigram(model: &Json, pipeline: &Pipeline, table: &mut Table, metadata: &mut Metadata) -> Result<(), Error> {
    pipeline.allow(&["Precompiled", "Replace", "Strip", "WhitespaceSplit", "Metaspace"])?;
    let metaspace = pipeline.find("Metaspace").ok_or_else(|| pipeline.refuse("no Metaspace"))?;
    if let Some(replace) = pipeline.find("Replace").filter(|replace| replace["pattern"]["Regex"] != " {2,}") {
        return Err(pipeline.refuse(&replace.to_string()));
    }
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
    if pipeline.find("WhitespaceSplit").is_none() {
        if pipeline.find("Replace").is_some() {
            metadata.set(keys::SPACES, if pipeline.find("Strip").is_some() { "squeeze-and-trim" } else { "squeeze" });
        }
        if metaspace["prepend_scheme"] == "first" {
            metadata.set(keys::PREPEND_SCHEME, "first");
        }
    }
    if let Some(encoded) = pipeline.find("Precompiled").and_then(|step| step["precompiled_charsmap"].as_str()) {
        let map = base64::engine::general_purpose::STANDARD
            .decode(encoded)
            .map_err(|error| model.error(format!("precompiled_charsmap: {error}")))?;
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
    let mut scores = HashMap::new();
    if let Some(byte_level) = pipeline.find("ByteLevel") {
        pipeline.allow(&["NFC", "Digits", "Split", "ByteLevel"])?;
        let split = pipeline.find("Split");
        let digits = pipeline.find("Digits");
        let pattern = split.map(|split| split["pattern"]["Regex"].as_str().unwrap_or("?"));
        let plain = byte_level["add_prefix_space"] != true
            && (byte_level["use_regex"] == false) == split.is_some()
            && digits.is_none_or(|digits| digits["individual_digits"] == true);
        let name = text::pre_tokenizer_for(pattern, digits.is_some(), model.is_set("ignore_merges")).filter(|_| plain);
        metadata.set("tokenizer.ggml.model", "gpt2");
        metadata.set(
            "tokenizer.ggml.pre",
            name.ok_or_else(|| pipeline.refuse(pattern.unwrap_or("ByteLevel with these options")))?,
        );
        metadata.set(
            "tokenizer.ggml.merges",
            merges.iter().map(|(left, right)| format!("{left} {right}")).collect::<Strings>(),
        );
        metadata.set(keys::NFC, pipeline.find("NFC").is_some());
    } else {
        pipeline.allow(&["Prepend", "Replace", "Metaspace"])?;
        let metaspace = pipeline.find("Metaspace");
        if metaspace.map_or(pipeline.find("Replace").is_none_or(|step| step["content"] != "\u{2581}"), |step| {
            step["split"] == true
        }) {
            return Err(pipeline.refuse("neither byte-level nor SentencePiece's"));
        }
        let scheme = metaspace
            .map(|step| step["prepend_scheme"].as_str().unwrap_or("always"))
            .filter(|scheme| *scheme != "never");
        metadata.set("tokenizer.ggml.model", "llama");
        metadata.set("tokenizer.ggml.add_space_prefix", pipeline.find("Prepend").is_some() || scheme.is_some());
        if let Some(scheme) = scheme {
            metadata.set(keys::PREPEND_SCHEME, scheme);
        }
        // GGUF orders these merges by the score of their result.
        scores.extend(
            merges.iter().enumerate().rev().map(|(rank, (left, right))| (format!("{left}{right}"), -(rank as f32))),
        );
    }
    let unknown = model.get("unk_token")?;
    for (piece, id) in model.require::<HashMap<&str, usize>>("vocab")? {
        let kind = if Some(piece) == unknown { Kind::Unknown } else { kind_of(piece, model.is_set("byte_fallback")) };
        table.put(id, piece, scores.get(piece).copied().unwrap_or(-1e9), kind)?;
    }
    Ok(())
}
