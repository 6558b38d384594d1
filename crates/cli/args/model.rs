//! Which model and adapters to load, and how to run them.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use engine::{Builder, DeviceChoice, Engine};
use ggml::Device;

use super::adapters::{AdapterArgs, ScaledAdapter};
use super::rope::RopeArgs;
use super::saved::SavedArgs;
use super::source::{SourceArgs, from_variable};
use crate::exit::usage;
use crate::signals;

#[derive(Clone, Copy, ValueEnum)]
pub enum CacheType {
    F32,
    F16,
    Bf16,
    #[value(name = "q8_0")]
    Q8_0,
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
    /// The most tokens of prompts in one pass, and a further cap on -ub; serve takes 128 by default
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_BATCH", default_value = "2048", value_parser = value_parser!(u32).range(1..))]
    pub batch_size: u32,
    /// The type of cached keys; by default f32 for an F32 file or a folder, else f16
    #[arg(long, value_name = "TYPE", env = "LLAMA_ARG_CACHE_TYPE_K", ignore_case = true)]
    cache_type_k: Option<CacheType>,
    /// The type of cached values
    #[arg(long, value_name = "TYPE", env = "LLAMA_ARG_CACHE_TYPE_V", ignore_case = true)]
    cache_type_v: Option<CacheType>,
    /// Multiply quantised weights by 16-bit activations: closer to F32, with slower prompts
    #[arg(long)]
    pub precise: bool,
    /// Compute the whole sequence again for every token
    #[arg(long)]
    pub no_kv_cache: bool,
    #[command(flatten)]
    pub adapters: AdapterArgs,
    /// Leave out the adapters that earlier flags or a suite name
    #[arg(long, overrides_with_all = ["lora", "lora_scaled"], help_heading = "Adapters")]
    pub no_lora: bool,
    /// The adapter that names the model if nothing else does, where that is no longer one of `adapters`.
    #[arg(skip)]
    pub base_of: Option<PathBuf>,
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
    pub saved: SavedArgs,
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

impl CacheType {
    fn of_engine(self) -> engine::CacheType {
        match self {
            Self::F32 => engine::CacheType::F32,
            Self::F16 => engine::CacheType::F16,
            Self::Bf16 => engine::CacheType::BF16,
            Self::Q8_0 => engine::CacheType::Q8_0,
        }
    }
}

impl ModelArgs {
    /// The adapter whose base model is taken if no model is named.
    pub fn adapter_naming_base(&self) -> Result<Option<PathBuf>> {
        let first = self.adapters.list()?.into_iter().next();
        Ok(first.map(|adapter| adapter.path).or(self.base_of.clone()))
    }

    /// Refuses flags that name no model, or two.
    pub fn check_names_model(&self) -> Result<()> {
        if self.source.is_named() || self.adapter_naming_base()?.is_none() {
            self.source.name()?;
        }
        Ok(())
    }

    /// Opens the model, and says how to load it.
    pub fn builder(&self) -> Result<Builder> {
        // Wrong usage comes before a download.
        let adapters = self.adapters.list()?;
        self.rope.overrides()?;
        let mut file = self.source.open_or_base_of(self.adapter_naming_base()?.as_deref())?;
        self.rope.apply(&mut file)?;

        let mut builder = Engine::builder_for(file)
            .access(self.source.access())
            .tokens_per_graph(self.ubatch_size.min(self.batch_size) as usize)
            .prompt_tokens_per_pass(self.batch_size as usize)
            .kv_cache(!self.no_kv_cache)
            .cache_types(self.cache_type_k.map(CacheType::of_engine), self.cache_type_v.map(CacheType::of_engine))
            .precise(self.precise)
            .gpu(self.device(), self.n_gpu_layers)
            .interrupt(signals::interrupt_flag());
        if let Some(threads) = self.threads() {
            builder = builder.threads(threads);
        }
        for ScaledAdapter { path, scale } in adapters {
            builder = builder.default_adapter(path, scale);
        }
        if let Some(path) = &self.model_draft {
            builder = builder.draft_model(path);
        }
        Ok(self.saved.apply(builder))
    }

    fn threads(&self) -> Option<usize> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if self.threads > cores as i64 {
            note!("note: -t {} is lowered to the {cores} usable cores", self.threads);
        }
        (self.threads > 0).then_some(self.threads as usize)
    }

    fn device(&self) -> DeviceChoice {
        match &self.device {
            Some(name) if name.eq_ignore_ascii_case("none") => DeviceChoice::None,
            Some(name) => DeviceChoice::Named(name.clone()),
            None => {
                let asks_for_layers = ![0, usize::MAX].contains(&self.n_gpu_layers);
                if asks_for_layers && Device::all().into_iter().all(Device::is_cpu) {
                    note!("note: this build finds no GPU, so -ngl has no effect");
                }
                DeviceChoice::FirstGpu
            }
        }
    }

    /// For a command that guesses no tokens.
    pub fn refuse_draft_model(&self, command: &str) -> Result<()> {
        match &self.model_draft {
            Some(path) if !from_variable("LLAMA_ARG_MODEL_DRAFT", path) => {
                Err(usage(format!("{command} does not speculate, so it has no use for -md (--model-draft)")))
            }
            _ => Ok(()),
        }
    }
}
