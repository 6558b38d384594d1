//! Changes to a model's metadata, before it is loaded.

use gguf::{Metadata, Scalar, Value};
use graph::Family;
use progress::Observer;

use super::model_file::ModelFile;
use crate::error::Error;
use crate::message::Message;

/// How to change a model's rotary embeddings. As in llama.cpp, 0 and -1 mean the model's own value.
#[derive(Clone, Debug, Default)]
pub struct Rope {
    /// `none`, `linear` or `yarn`.
    pub scaling: Option<String>,
    /// Stretches the context by this factor.
    pub scale: Option<f32>,
    /// The base frequency.
    pub freq_base: Option<f32>,
    /// For YaRN, the context that the model was trained on.
    pub yarn_orig_ctx: Option<u32>,
    /// How much fast rotations are left unscaled.
    pub yarn_ext_factor: Option<f32>,
    /// A further factor on queries and keys.
    pub yarn_attn_factor: Option<f32>,
    /// Pairs that turn more often than the first are not scaled, and those that turn less than the second fully.
    pub yarn_betas: [Option<f32>; 2],
}

/// Changes to a model's metadata that are valid in themselves.
#[derive(Clone, Default)]
pub struct Overrides {
    entries: Vec<String>,
    metadata: Metadata,
    /// Without the architecture's prefix.
    of_rope: Vec<(&'static str, Value)>,
}

fn parse_entry(entry: &str) -> Option<(&str, Value)> {
    let (key, typed) = entry.split_once('=')?;
    let value = match typed.split_once(':')? {
        ("int", number) => Value::Integer(Scalar::I64, number.parse::<i64>().ok()?.into()),
        ("float", number) => Value::F32(number.parse().ok()?),
        ("bool", flag) => Value::Bool(flag.parse().ok()?),
        ("str", text) => text.into(),
        _ => return None,
    };
    Some((key, value))
}

impl Rope {
    fn metadata(&self) -> Result<Vec<(&'static str, Value)>, Error> {
        let numbers = [
            ("rope.scaling.factor", self.scale),
            ("rope.freq_base", self.freq_base),
            ("rope.scaling.attn_factor", self.yarn_attn_factor),
            ("rope.scaling.yarn_beta_fast", self.yarn_betas[0]),
            ("rope.scaling.yarn_beta_slow", self.yarn_betas[1]),
        ];
        let mut entries = Vec::new();
        for (key, number) in numbers {
            match number {
                None | Some(0.0 | -1.0) => {}
                Some(number) if number > 0.0 && number.is_finite() => entries.push((key, number.into())),
                Some(number) => return Err(Error::Argument(format!("{key} is set to {number}, but must be above 0"))),
            }
        }
        if let Some(mix @ 0.0..) = self.yarn_ext_factor {
            entries.push(("rope.scaling.yarn_ext_factor", mix.into()));
        }
        if let Some(length @ 1..) = self.yarn_orig_ctx {
            entries.push(("rope.scaling.original_context_length", length.into()));
        }
        entries.extend(self.scaling.as_deref().map(|kind| ("rope.scaling.type", kind.into())));
        Ok(entries)
    }
}

impl Overrides {
    /// Each of `entries` is `KEY=TYPE:VALUE`, or several of those between commas.
    pub fn new(entries: &[String], rope: &Rope) -> Result<Self, Error> {
        let mut metadata = Metadata::default();
        for given in entries {
            // A comma separates entries, unless it is part of a string.
            let as_list = given.split(',').map(parse_entry).collect::<Option<Vec<_>>>();
            let Some(list) = as_list.or_else(|| Some(vec![parse_entry(given)?])) else {
                let problem = Message::plain(format!("{given:?} is not KEY=TYPE:VALUE"));
                return Err(Error::Setting(problem.and(" with int, float, bool or str, as {override_kv} needs")));
            };
            for (key, value) in list {
                metadata.set(key, value);
            }
        }
        Ok(Self { entries: entries.into(), metadata, of_rope: rope.metadata()? })
    }

    /// Whether they give a file another architecture.
    pub fn rename_architecture(&self) -> bool {
        self.metadata.iter().any(|(key, _)| key == "general.architecture")
    }

    /// Changes `file`, and refuses what its model has no use for.
    pub fn apply(&self, file: &mut ModelFile, observer: &dyn Observer) -> Result<(), Error> {
        for (key, value) in self.metadata.iter() {
            if key == "tokenizer.ggml.eos_token_id" {
                file.gguf.metadata.remove(text::keys::END_TOKENS);
            }
            if file.gguf.metadata.set(key, value.clone()).is_none() {
                observer.note(&format!("note: the file has no key {key}, so it is added"));
            }
        }
        file.overrides.extend(self.entries.iter().cloned());
        if self.of_rope.is_empty() { Ok(()) } else { self.apply_to_rope(file) }
    }

    fn apply_to_rope(&self, file: &mut ModelFile) -> Result<(), Error> {
        let metadata = &mut file.gguf.metadata;
        let architecture = metadata.architecture()?.to_owned();
        if Family::of_architecture(&architecture).is_some_and(|family| !family.has_rotary_positions()) {
            return Err(Error::setting(
                "this model has no rotary embeddings, so {rope_scale} and its kin do not apply",
            ));
        }
        for (key, value) in &self.of_rope {
            file.overrides.push(format!("{architecture}.{key}={value}"));
            metadata.set(format!("{architecture}.{key}"), value.clone());
        }
        let kind = metadata.get(&format!("{architecture}.rope.scaling.type"))?;
        for (key, _) in &self.of_rope {
            if (key.contains("yarn") || key.ends_with("original_context_length")) && kind != Some("yarn") {
                return Err(Error::setting(
                    "{yarn_orig_ctx}, {yarn_ext_factor}, {yarn_beta_fast} and {yarn_beta_slow} need {rope_scaling} \
                     yarn, which this model does not use by itself",
                ));
            }
            if *key == "rope.scaling.factor" && kind == Some("none") {
                return Err(Error::setting("{rope_scale} and {rope_freq_scale} need {rope_scaling} linear or yarn"));
            }
        }
        Ok(())
    }
}
