//! Which of a repository's files make up a model.

use std::path::PathBuf;

use crate::{Error, Repo};

const SMALL_FILES: &str = "config.json adapter_config.json generation_config.json tokenizer.json tokenizer_config.json \
    special_tokens_map.json added_tokens.json chat_template.jinja chat_template.json";
/// What tokenizer.json takes the place of.
const OLDER_TOKENIZER_FILES: [&str; 7] = [
    "tokenizer.model",
    "spiece.model",
    "vocab.json",
    "merges.txt",
    "source.spm",
    "target.spm",
    "sentencepiece.bpe.model",
];
const WEIGHT_FILES: [&str; 4] =
    ["adapter_model.safetensors", "adapter_model.bin", "model.safetensors", "pytorch_model.bin"];

impl Repo {
    /// Whether it has a model as transformers saves one.
    pub fn has_checkpoint(&self) -> bool {
        self.has("config.json") && self.weight_files().is_some()
    }

    /// Fetches what converting a model or an adapter needs, and returns its folder.
    pub fn fetch_checkpoint(&self) -> Result<PathBuf, Error> {
        let Some(weights) = self.weight_files() else {
            return Err(Error::Contents("the repository has no GGUF, safetensors or PyTorch weights".into()));
        };
        let older = OLDER_TOKENIZER_FILES.into_iter().filter(|_| !self.has("tokenizer.json"));
        for name in SMALL_FILES.split_whitespace().chain(older).filter(|name| self.has(name)).chain(weights) {
            self.fetch(name)?;
        }
        Ok(self.snapshot())
    }

    /// The first kind of weights that the repository has: one file, or shards and their index.
    fn weight_files(&self) -> Option<Vec<&str>> {
        for name in WEIGHT_FILES {
            if self.has(name) {
                return Some(vec![name]);
            }
            let (stem, ending) = name.split_once('.')?;
            // Most shards are called `model-00001-of-00002.safetensors`, and some `model.safetensors-00001-of-...`.
            let starts = [format!("{stem}-"), format!("{name}-")];
            let is_shard = |file: &str| {
                starts.iter().any(|start| file.starts_with(start)) && file.ends_with(ending) && !file.contains('/')
            };
            let index = format!("{name}.index.json");
            if self.has(&index) {
                return Some(
                    self.files.iter().map(String::as_str).filter(|file| is_shard(file) || *file == index).collect(),
                );
            }
        }
        None
    }

    /// The GGUF file of the type `kind`: by default Q4_K_M, Q8_0 or the only one. `None` if there is none at all.
    pub fn choose_gguf(&self, kind: Option<&str>) -> Result<Option<&str>, Error> {
        let models: Vec<_> = self.files.iter().map(String::as_str).filter(|name| is_first_part(name)).collect();
        let of_kind = |kind: &str| {
            let pattern = regex::Regex::new(&format!(r"(?i)(^|[-._/]){}([-./])", regex::escape(kind))).ok()?;
            models.iter().copied().filter(|name| pattern.is_match(name)).min_by_key(|name| name.len())
        };
        let chosen = match (kind, &models[..]) {
            (Some(kind), _) => of_kind(kind),
            (None, [only]) => Some(*only),
            (None, _) => of_kind("Q4_K_M").or_else(|| of_kind("Q8_0")),
        };
        if chosen.is_none() && !models.is_empty() {
            return Err(Error::Choice(models.into_iter().map(String::from).collect()));
        }
        Ok(chosen)
    }

    /// Fetches a GGUF file, with its other parts if it is the `first` of a split model.
    pub fn fetch_gguf(&self, first: &str) -> Result<PathBuf, Error> {
        const FIRST_MARK: &str = "-00001-of-";
        if let Some((stem, ending)) = first.rsplit_once(FIRST_MARK) {
            for name in &self.files {
                let mark = name.strip_prefix(stem).and_then(|rest| rest.strip_suffix(ending));
                if mark.is_some_and(|mark| mark.len() == FIRST_MARK.len()) {
                    self.fetch(name)?;
                }
            }
        }
        self.fetch(first)
    }
}

/// Whether `name` is a language model's GGUF file, or the first part of one.
fn is_first_part(name: &str) -> bool {
    let is_later_part = name.contains("-of-0") && !name.contains("-00001-of-");
    name.ends_with(".gguf") && !name.contains("mmproj") && !is_later_part
}
