//! Where a model comes from.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use engine::{Access, ModelFile};
use gguf::{Metadata, Scalar, Value};

use crate::exit::usage;
use crate::observer;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Model")]
pub struct SourceArgs {
    /// A GGUF file, or a folder that transformers saved
    #[arg(short, long, value_name = "PATH", env = "LLAMA_ARG_MODEL")]
    pub model: Option<PathBuf>,
    /// A model on the Hugging Face hub: one of its GGUF files, or its safetensors converted once (to Q8_0 by default)
    #[arg(long, value_name = "OWNER/REPO[:TYPE]", env = "LLAMA_ARG_HF_REPO", alias = "hf")]
    pub hf_repo: Option<String>,
    /// The GGUF file to take from that repository
    #[arg(long, value_name = "NAME", env = "LLAMA_ARG_HF_FILE")]
    pub hf_file: Option<String>,
    /// The hub's access token, in place of HF_TOKEN
    #[arg(long, value_name = "TOKEN")]
    pub hf_token: Option<String>,
    /// Use only what is in the cache
    #[arg(long, env = "LLAMA_ARG_OFFLINE", value_parser = clap::builder::FalseyValueParser::new())]
    pub offline: bool,
    /// Replace metadata; the types are int, float, bool and str
    #[arg(long, value_name = "KEY=TYPE:VALUE")]
    pub override_kv: Vec<String>,
}

/// Whether `value` is what the variable `name` holds, and so may not have come from a flag.
pub(super) fn from_variable(name: &str, value: impl AsRef<OsStr>) -> bool {
    std::env::var_os(name).is_some_and(|set| set == value.as_ref())
}

type FromHub = fn(&str, Option<&str>, &Access) -> Result<ModelFile, engine::Error>;

enum Source<'a> {
    /// The model that this adapter was trained on.
    BaseOf(&'a Path),
    Path(&'a Path),
    Hub(&'a str),
}

impl SourceArgs {
    pub fn access(&self) -> Access {
        let mut access = observer::access();
        access.offline = self.offline;
        access.token = self.hf_token.clone();
        access
    }

    fn has_path_flag(&self) -> bool {
        self.model.as_ref().is_some_and(|path| !from_variable("LLAMA_ARG_MODEL", path))
    }

    fn has_hub_flag(&self) -> bool {
        self.hf_repo.as_ref().is_some_and(|repo| !from_variable("LLAMA_ARG_HF_REPO", repo))
    }

    pub fn is_named(&self) -> bool {
        self.model.is_some() || self.hf_repo.is_some()
    }

    pub fn is_named_by_flag(&self) -> bool {
        self.has_path_flag() || self.has_hub_flag()
    }

    /// A flag beats a variable.
    fn chosen(&self) -> Result<Source<'_>> {
        match (&self.model, &self.hf_repo) {
            (None, None) => Err(usage("no model was given; use -m FILE or -hf OWNER/REPO, or see --help")),
            (Some(_), Some(_)) if self.has_path_flag() == self.has_hub_flag() => {
                Err(usage("-m and -hf both name a model; give one"))
            }
            (Some(path), _) if !self.has_hub_flag() => Ok(Source::Path(path)),
            (_, repo) => Ok(Source::Hub(repo.as_deref().expect("the other cases are above"))),
        }
    }

    pub fn name(&self) -> Result<String> {
        Ok(match self.chosen()? {
            Source::Path(path) | Source::BaseOf(path) => path.display().to_string(),
            Source::Hub(repo) => repo.into(),
        })
    }

    /// Opens a file that is only looked at, and applies `--override-kv`.
    pub fn open(&self) -> Result<ModelFile> {
        self.open_with(None, ModelFile::any_from_hub)
    }

    /// The same for a model that is to run. If none is named, it is the one that `adapter` was trained on.
    pub fn open_or_base_of(&self, adapter: Option<&Path>) -> Result<ModelFile> {
        let renames = self.override_kv.iter().any(|entry| entry.contains("general.architecture="));
        self.open_with(adapter, if renames { ModelFile::any_from_hub } else { ModelFile::from_hub })
    }

    fn open_with(&self, adapter: Option<&Path>, from_hub: FromHub) -> Result<ModelFile> {
        let source = match adapter {
            Some(adapter) if !self.is_named() => Source::BaseOf(adapter),
            _ => self.chosen()?,
        };
        let overrides = self.overrides()?;
        let has_file_flag = self.hf_file.as_ref().is_some_and(|name| !from_variable("LLAMA_ARG_HF_FILE", name));
        let mut file = match source {
            Source::Path(_) | Source::BaseOf(_) if has_file_flag => {
                return Err(usage("--hf-file names a file of the repository that -hf gives, and this model is a path"));
            }
            Source::Path(path) => ModelFile::open(path, &self.access())?,
            Source::BaseOf(adapter) => ModelFile::base_of(adapter, &self.access())?,
            Source::Hub(repo) => from_hub(repo, self.hf_file.as_deref(), &self.access())?,
        };
        for (key, value) in overrides.iter() {
            if key == "tokenizer.ggml.eos_token_id" {
                file.gguf.metadata.remove(text::keys::END_TOKENS);
            }
            if file.gguf.metadata.set(key, value.clone()).is_none() {
                note!("note: the file has no key {key}; --override-kv adds it");
            }
        }
        file.overrides = self.override_kv.clone();
        Ok(file)
    }

    fn overrides(&self) -> Result<Metadata> {
        let mut overrides = Metadata::default();
        for given in &self.override_kv {
            // A comma separates entries, unless it is part of a string.
            let as_list = given.split(',').map(parse_override).collect::<Option<Vec<_>>>();
            let Some(entries) = as_list.or_else(|| Some(vec![parse_override(given)?])) else {
                return Err(usage(format!(
                    "--override-kv {given:?} is not KEY=TYPE:VALUE with int, float, bool or str"
                )));
            };
            for (key, value) in entries {
                overrides.set(key, value);
            }
        }
        Ok(overrides)
    }
}

fn parse_override(entry: &str) -> Option<(&str, Value)> {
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
