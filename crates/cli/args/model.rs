//! Which model and adapters to load, and how to run them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};
use gguf::{Gguf, Metadata, Scalar, Value};
use graph::Precision;

use crate::exit::usage;
use crate::hub::Access;
use crate::row::Lora;
use crate::sources;

/// Where a model comes from.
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

fn from_variable(name: &str, value: &std::ffi::OsStr) -> bool {
    std::env::var_os(name).is_some_and(|set| set == value)
}

impl SourceArgs {
    pub fn access(&self) -> Access {
        Access { offline: self.offline, token: self.hf_token.clone() }
    }

    pub fn is_named_by_flag(&self) -> bool {
        self.model.as_ref().is_some_and(|path| !from_variable("LLAMA_ARG_MODEL", path.as_ref()))
            || self.hf_repo.as_ref().is_some_and(|repo| !from_variable("LLAMA_ARG_HF_REPO", repo.as_ref()))
    }

    /// The path or the hub id. A flag beats a variable.
    fn chosen(&self) -> Result<Result<&Path, &str>> {
        match (&self.model, &self.hf_repo) {
            (Some(path), Some(repo)) => match (
                from_variable("LLAMA_ARG_MODEL", path.as_ref()),
                from_variable("LLAMA_ARG_HF_REPO", repo.as_ref()),
            ) {
                (true, false) => Ok(Err(repo)),
                (false, true) => Ok(Ok(path)),
                _ => Err(usage("-m and -hf both name a model; give one")),
            },
            (Some(path), None) => Ok(Ok(path)),
            (None, Some(repo)) => Ok(Err(repo)),
            (None, None) => Err(usage("no model was given; use -m FILE or -hf OWNER/REPO, or see --help")),
        }
    }

    pub fn name(&self) -> Result<String> {
        Ok(self.chosen()?.map_or_else(String::from, |path| path.display().to_string()))
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.chosen(), Ok(Ok(path)) if path.is_dir())
    }

    pub fn open(&self) -> Result<Gguf> {
        let (chosen, overrides) = (self.chosen()?, self.overrides()?);
        if chosen.is_ok()
            && self.hf_file.as_ref().is_some_and(|name| !from_variable("LLAMA_ARG_HF_FILE", name.as_ref()))
        {
            return Err(usage("--hf-file names a file of the repository that -hf gives, and this model is a path"));
        }
        let open = || {
            let path = chosen.map_or_else(
                |repo| sources::hub_model(repo, self.hf_file.as_deref(), &self.access()),
                sources::local_model,
            )?;
            anyhow::Ok(Gguf::open(&path)?)
        };
        let mut file = open().with_context(|| self.failure())?;
        for (key, value) in overrides.iter() {
            if key == "tokenizer.ggml.eos_token_id" {
                file.metadata.remove(text::keys::END_TOKENS);
            }
            if file.metadata.set(key, value.clone()).is_none() {
                note!("note: the file has no key {key}; --override-kv adds it");
            }
        }
        Ok(file)
    }

    pub fn failure(&self) -> String {
        format!("the model {} cannot be loaded", self.name().unwrap_or_default())
    }

    fn overrides(&self) -> Result<Metadata> {
        fn parse(entry: &str) -> Option<(&str, Value)> {
            let (key, typed) = entry.split_once('=')?;
            Some((
                key,
                match typed.split_once(':')? {
                    ("int", number) => Value::Integer(Scalar::I64, number.parse::<i64>().ok()?.into()),
                    ("float", number) => Value::F32(number.parse().ok()?),
                    ("bool", flag) => Value::Bool(flag.parse().ok()?),
                    ("str", text) => text.into(),
                    _ => return None,
                },
            ))
        }
        let mut overrides = Metadata::default();
        for given in &self.override_kv {
            // A comma separates entries, unless it is part of a string.
            let entries = given.split(',').map(parse).collect::<Option<Vec<_>>>().or_else(|| Some(vec![parse(given)?]));
            for (key, value) in entries.ok_or_else(|| {
                usage(format!("--override-kv {given:?} is not KEY=TYPE:VALUE with int, float, bool or str"))
            })? {
                overrides.set(key, value);
            }
        }
        Ok(overrides)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum CacheType {
    F32,
    F16,
    Bf16,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    /// Threads; by default, all usable cores
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_THREADS", default_value = "-1", hide_default_value = true, value_parser = value_parser!(i64).range(-1..))]
    pub threads: i64,
    /// The most tokens computed at once
    #[arg(long, value_name = "N", env = "LLAMA_ARG_UBATCH", default_value = "512", value_parser = value_parser!(u32).range(1..))]
    pub ubatch_size: u32,
    /// A further cap on -ub
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_BATCH", default_value = "2048", value_parser = value_parser!(u32).range(1..))]
    pub batch_size: u32,
    /// The type of cached keys; by default f32 for an F32 file or a folder, else f16
    #[arg(long, value_name = "TYPE", env = "LLAMA_ARG_CACHE_TYPE_K", ignore_case = true)]
    cache_type_k: Option<CacheType>,
    /// The type of cached values
    #[arg(long, value_name = "TYPE", env = "LLAMA_ARG_CACHE_TYPE_V", ignore_case = true)]
    cache_type_v: Option<CacheType>,
    /// Compute the whole sequence again for every token
    #[arg(long)]
    pub no_kv_cache: bool,
    /// A GGUF adapter, a PEFT folder or a hub id; may be repeated
    #[arg(long, value_name = "ADAPTER", help_heading = "Adapters")]
    pub lora: Vec<PathBuf>,
    /// An adapter with a strength, also written ADAPTER SCALE
    #[arg(long, value_name = "ADAPTER:SCALE", help_heading = "Adapters")]
    pub lora_scaled: Vec<String>,
    /// A smaller model with the same vocabulary, to guess tokens with
    #[arg(long, value_name = "PATH", env = "LLAMA_ARG_MODEL_DRAFT", help_heading = "Speculation")]
    pub model_draft: Option<PathBuf>,
    /// The most layers to run on the GPU; all and auto are as many as fit
    #[arg(long, value_name = "N", env = "LLAMA_ARG_N_GPU_LAYERS", alias = "gpu-layers", default_value = "auto", value_parser = layer_count, help_heading = "Devices")]
    pub n_gpu_layers: usize,
    /// One of --list-devices, or none; by default the first GPU
    #[arg(long, value_name = "NAME", env = "LLAMA_ARG_DEVICE", help_heading = "Devices")]
    pub device: Option<String>,
    #[command(flatten)]
    pub rope: RopeArgs,
}

fn layer_count(text: &str) -> Result<usize, &'static str> {
    if ["all", "auto", "-1"].contains(&text) {
        Ok(usize::MAX)
    } else {
        text.parse().map_err(|_| "not a count, all or auto")
    }
}

impl ModelArgs {
    /// For a command that guesses no tokens.
    pub fn refuse_draft_model(&self, command: &str) -> Result<()> {
        match &self.model_draft {
            Some(path) if !from_variable("LLAMA_ARG_MODEL_DRAFT", path.as_ref()) => {
                Err(usage(format!("{command} does not speculate, so it has no use for -md (--model-draft)")))
            }
            _ => Ok(()),
        }
    }

    pub fn loras(&self) -> Result<Vec<Lora>> {
        fn scaled(text: &str) -> Option<Lora> {
            let (path, scale) = text.rsplit_once(':')?;
            Some(Lora { path: path.into(), scale: scale.parse().ok().filter(|scale: &f32| scale.is_finite())? })
        }
        let mut loras = Vec::new();
        // Commas separate adapters, as in llama.cpp, unless they are part of a path that exists.
        for path in &self.lora {
            let parts = path
                .to_str()
                .filter(|_| !path.exists())
                .map_or(vec![path.clone()], |list| list.split(',').map(PathBuf::from).collect());
            loras.extend(parts.into_iter().map(|path| Lora { path, scale: 1.0 }));
        }
        for text in &self.lora_scaled {
            let parts = scaled(text)
                .filter(|lora| lora.path.exists())
                .map(|lora| vec![lora])
                .or_else(|| text.split(',').map(scaled).collect());
            loras.extend(
                parts.ok_or_else(|| usage(format!("--lora-scaled {text:?} needs a scale, as in adapter.gguf:0.5")))?,
            );
        }
        Ok(loras)
    }

    /// A folder is run as transformers runs it in float32.
    pub fn precisions(&self) -> [Option<Precision>; 2] {
        [self.cache_type_k, self.cache_type_v].map(|chosen| match chosen {
            Some(CacheType::F32) => Some(Precision::F32),
            Some(CacheType::F16) => Some(Precision::F16),
            Some(CacheType::Bf16) => Some(Precision::BF16),
            None => self.source.is_folder().then_some(Precision::F32),
        })
    }
}

/// As in llama.cpp, 0 and -1 mean the model's own value.
#[derive(Args, Clone)]
#[command(next_help_heading = "Rotary scaling")]
pub struct RopeArgs {
    /// The kind of scaling
    #[arg(long, value_name = "KIND", env = "LLAMA_ARG_ROPE_SCALING_TYPE", value_parser = ["none", "linear", "yarn"])]
    rope_scaling: Option<String>,
    /// Stretch the context by this factor
    #[arg(long, value_name = "X", env = "LLAMA_ARG_ROPE_SCALE")]
    rope_scale: Option<f32>,
    /// The same, as a reciprocal
    #[arg(long, value_name = "X", env = "LLAMA_ARG_ROPE_FREQ_SCALE", conflicts_with = "rope_scale")]
    rope_freq_scale: Option<f32>,
    /// The base frequency
    #[arg(long, value_name = "X", env = "LLAMA_ARG_ROPE_FREQ_BASE")]
    rope_freq_base: Option<f32>,
    /// YaRN: the context that the model was trained on
    #[arg(long, value_name = "N", env = "LLAMA_ARG_YARN_ORIG_CTX")]
    yarn_orig_ctx: Option<u32>,
    /// YaRN: how much fast rotations are left unscaled
    #[arg(long, value_name = "X", env = "LLAMA_ARG_YARN_EXT_FACTOR")]
    yarn_ext_factor: Option<f32>,
    /// YaRN: a further factor on queries and keys
    #[arg(long, value_name = "X", env = "LLAMA_ARG_YARN_ATTN_FACTOR")]
    yarn_attn_factor: Option<f32>,
    /// YaRN: pairs that turn more often than this are not scaled
    #[arg(long, value_name = "X", env = "LLAMA_ARG_YARN_BETA_FAST")]
    yarn_beta_fast: Option<f32>,
    /// YaRN: pairs that turn less often than this are scaled fully
    #[arg(long, value_name = "X", env = "LLAMA_ARG_YARN_BETA_SLOW")]
    yarn_beta_slow: Option<f32>,
}

impl RopeArgs {
    /// Refuses the flags that the model's `kind` of scaling has no use for.
    pub fn check_they_apply(&self, kind: Option<&str>) -> Result<()> {
        for (key, _) in self.overrides()? {
            let is_yarn_only = key.contains("yarn") || key.ends_with("original_context_length");
            if is_yarn_only && kind != Some("yarn") {
                let flags = "--yarn-orig-ctx, --yarn-ext-factor, --yarn-beta-fast and --yarn-beta-slow";
                return Err(usage(format!(
                    "{flags} need --rope-scaling yarn, which this model does not use by itself"
                )));
            }
            if key == "rope.scaling.factor" && kind == Some("none") {
                return Err(usage("--rope-scale and --rope-freq-scale need --rope-scaling linear or yarn"));
            }
        }
        Ok(())
    }

    /// The metadata that these flags stand for, without the architecture's prefix.
    pub fn overrides(&self) -> Result<Vec<(&'static str, Value)>> {
        let numbers = [
            (
                "rope.scaling.factor",
                self.rope_scale.or(self.rope_freq_scale.filter(|&scale| scale != 0.0).map(f32::recip)),
            ),
            ("rope.freq_base", self.rope_freq_base),
            ("rope.scaling.attn_factor", self.yarn_attn_factor),
            ("rope.scaling.yarn_beta_fast", self.yarn_beta_fast),
            ("rope.scaling.yarn_beta_slow", self.yarn_beta_slow),
        ];
        let mut overrides = Vec::new();
        for (key, number) in numbers
            .into_iter()
            .filter_map(|(key, number)| Some((key, number.filter(|number| ![0.0, -1.0].contains(number))?)))
        {
            if !(number > 0.0 && number.is_finite()) {
                return Err(usage(format!("the flag for {key} is {number}, but must be above 0")));
            }
            overrides.push((key, number.into()));
        }
        overrides.extend(
            self.yarn_ext_factor.filter(|&mix| mix >= 0.0).map(|mix| ("rope.scaling.yarn_ext_factor", mix.into())),
        );
        overrides.extend(
            self.yarn_orig_ctx
                .filter(|&length| length > 0)
                .map(|length| ("rope.scaling.original_context_length", length.into())),
        );
        overrides.extend(self.rope_scaling.as_deref().map(|kind| ("rope.scaling.type", kind.into())));
        Ok(overrides)
    }
}
