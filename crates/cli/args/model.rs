//! Which model and adapters to load, and how to run them.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use engine::{Builder, DeviceChoice, Engine, Precision};
use ggml::Device;

use super::rope::RopeArgs;
use super::source::{SourceArgs, from_variable};
use crate::exit::usage;
use crate::signals;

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
    /// The most tokens of prompts in one pass, and a further cap on -ub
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

impl CacheType {
    fn precision(self) -> Precision {
        match self {
            Self::F32 => Precision::F32,
            Self::F16 => Precision::F16,
            Self::Bf16 => Precision::BF16,
        }
    }
}

struct ScaledAdapter {
    path: PathBuf,
    scale: f32,
}

impl ScaledAdapter {
    fn parse(text: &str) -> Option<Self> {
        let (path, scale) = text.rsplit_once(':')?;
        let scale = scale.parse().ok().filter(|scale: &f32| scale.is_finite())?;
        Some(Self { path: path.into(), scale })
    }
}

impl ModelArgs {
    /// Opens the model, and says how to load it.
    pub fn builder(&self) -> Result<Builder> {
        // Wrong usage comes before a download.
        let adapters = self.adapters()?;
        self.rope.overrides()?;
        let mut file = self.source.open()?;
        self.rope.apply(&mut file)?;

        let mut builder = Engine::builder_for(file)
            .access(self.source.access())
            .threads(self.threads())
            .tokens_per_graph(self.ubatch_size.min(self.batch_size) as usize)
            .prompt_tokens_per_pass(self.batch_size as usize)
            .kv_cache(!self.no_kv_cache)
            .cache_types(self.cache_type_k.map(CacheType::precision), self.cache_type_v.map(CacheType::precision))
            .gpu(self.device(), self.n_gpu_layers)
            .interrupt(signals::interrupt_flag());
        for ScaledAdapter { path, scale } in adapters {
            builder = builder.default_adapter(path, scale);
        }
        if let Some(path) = &self.model_draft {
            builder = builder.draft_model(path);
        }
        Ok(builder)
    }

    fn threads(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if self.threads > cores as i64 {
            note!("note: -t {} is lowered to the {cores} usable cores", self.threads);
        }
        if self.threads > 0 { self.threads as usize } else { cores }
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

    /// Commas separate adapters, as in llama.cpp, unless they are part of a path that exists.
    fn adapters(&self) -> Result<Vec<ScaledAdapter>> {
        let mut adapters = Vec::new();
        for path in &self.lora {
            match path.to_str() {
                Some(list) if !path.exists() => {
                    adapters.extend(list.split(',').map(|path| ScaledAdapter { path: path.into(), scale: 1.0 }));
                }
                _ => adapters.push(ScaledAdapter { path: path.clone(), scale: 1.0 }),
            }
        }
        for text in &self.lora_scaled {
            if let Some(whole) = ScaledAdapter::parse(text).filter(|adapter| adapter.path.exists()) {
                adapters.push(whole);
                continue;
            }
            let lacks_scale = || usage(format!("--lora-scaled {text:?} needs a scale, as in adapter.gguf:0.5"));
            for part in text.split(',') {
                adapters.push(ScaledAdapter::parse(part).ok_or_else(lacks_scale)?);
            }
        }
        Ok(adapters)
    }
}
