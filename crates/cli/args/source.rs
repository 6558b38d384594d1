//! Where a model comes from.

use std::ffi::OsStr;
use std::path::PathBuf;

use clap::Args;
use engine::{ModelFile, Overrides, Rope};
use jobs::{ModelSource, Setup};

use crate::exit::{Result, usage};
use crate::observer;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Model")]
pub struct SourceArgs {
    /// A GGUF file, or a folder that transformers saved
    #[arg(short, long, value_name = "PATH", env = "LLAMA_ARG_MODEL")]
    pub model: Option<PathBuf>,
    /// A model on the Hugging Face hub: one of its GGUF files, or its safetensors converted once, without loss unless a TYPE is given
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
pub fn from_variable(name: &str, value: impl AsRef<OsStr>) -> bool {
    std::env::var_os(name).is_some_and(|set| set == value.as_ref())
}

impl SourceArgs {
    fn has_path_flag(&self) -> bool {
        self.model.as_ref().is_some_and(|path| !from_variable("LLAMA_ARG_MODEL", path))
    }

    fn has_hub_flag(&self) -> bool {
        self.hf_repo.as_ref().is_some_and(|repo| !from_variable("LLAMA_ARG_HF_REPO", repo))
    }

    pub fn is_named_by_flag(&self) -> bool {
        self.has_path_flag() || self.has_hub_flag()
    }

    /// A flag beats a variable.
    fn model(&self) -> Result<Option<ModelSource>> {
        let has_file_flag = self.hf_file.as_ref().is_some_and(|name| !from_variable("LLAMA_ARG_HF_FILE", name));
        match (self.model.clone(), self.hf_repo.clone()) {
            (Some(_), Some(_)) if self.has_path_flag() == self.has_hub_flag() => {
                Err(usage("-m and -hf both name a model; give one"))
            }
            (_, Some(name)) if !self.has_path_flag() => Ok(Some(ModelSource::Hub { name, file: self.hf_file.clone() })),
            _ if has_file_flag => {
                Err(usage("--hf-file names a file of the repository that -hf gives, and this model is a path"))
            }
            (path, _) => Ok(path.map(ModelSource::Path)),
        }
    }

    pub fn setup(&self, rope: &Rope) -> Result<Setup> {
        let mut setup = Setup::default();
        setup.model = self.model()?;
        setup.overrides = Overrides::new(&self.override_kv, rope)?;
        setup.access = observer::access();
        setup.access.offline = self.offline;
        setup.access.token = self.hf_token.clone();
        Ok(setup)
    }

    /// Opens a file that is only looked at.
    pub fn open(&self) -> Result<ModelFile> {
        self.setup(&Rope::default())?.open_file()
    }
}
