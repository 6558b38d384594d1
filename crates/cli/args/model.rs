//! Which model and adapters to load, and how to run them.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use engine::{Builder, CacheType, DeviceChoice};
use ggml::Device;
use jobs::Setup;

use super::adapters::AdapterArgs;
use super::rope::RopeArgs;
use super::saved::SavedArgs;
use super::source::{SourceArgs, from_variable};
use crate::exit::{Result, usage};
use crate::signals;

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
    /// The most tokens of prompts in one pass, and a further cap on -ub; by default 2048, and 128 in serve
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_BATCH", value_parser = value_parser!(u32).range(1..))]
    pub batch_size: Option<u32>,
    /// The type of cached keys; by default f32 for an F32 file or a folder, else f16
    #[arg(long, value_name = "TYPE", env = "LLAMA_ARG_CACHE_TYPE_K", ignore_case = true, value_parser = cache_type())]
    cache_type_k: Option<CacheType>,
    /// The type of cached values
    #[arg(long, value_name = "TYPE", env = "LLAMA_ARG_CACHE_TYPE_V", ignore_case = true, value_parser = cache_type())]
    cache_type_v: Option<CacheType>,
    /// Multiply quantised weights by 16-bit activations: closer to F32, with slower prompts
    #[arg(long)]
    pub precise: bool,
    /// Keep reading the weights from the file, whose pages several processes then share
    #[arg(long)]
    pub no_repack: bool,
    /// Compute the whole sequence again for every token
    #[arg(long)]
    pub no_kv_cache: bool,
    #[command(flatten)]
    pub adapters: AdapterArgs,
    /// Leave out the adapters that earlier flags or a suite name
    #[arg(long, overrides_with_all = ["lora", "lora_scaled"], help_heading = "Adapters")]
    pub no_lora: bool,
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

fn cache_type() -> impl TypedValueParser<Value = CacheType> {
    PossibleValuesParser::new(["f32", "f16", "bf16", "q8_0"]).map(|name| match name.to_lowercase().as_str() {
        "f32" => CacheType::F32,
        "f16" => CacheType::F16,
        "bf16" => CacheType::BF16,
        _ => CacheType::Q8_0,
    })
}

#[derive(Args, Clone, Copy)]
pub struct Parallel {
    /// The most rows or choices that run at once; fewer do if their cache would not fit
    #[arg(long, value_name = "N", env = "LLAMA_ARG_N_PARALLEL", default_value = "32", value_parser = value_parser!(u16).range(1..=4096))]
    pub parallel: u16,
}

impl Parallel {
    pub fn apply(self, mut setup: Setup) -> Setup {
        let earlier = setup.configure;
        setup.configure = Arc::new(move |builder| earlier(builder).parallel(self.parallel.into()));
        setup
    }
}

impl ModelArgs {
    pub fn setup(&self) -> Result<Setup> {
        let mut setup = self.source.setup(&self.rope.rope())?;
        setup.adapters = self.adapters.list()?;
        let flags = self.clone();
        setup.configure = Arc::new(move |builder| flags.configure(builder));
        Ok(setup)
    }

    /// The same, for a command that guesses no tokens.
    pub fn setup_without_draft(&self, command: &str) -> Result<Setup> {
        if self.model_draft.as_ref().is_some_and(|path| !from_variable("LLAMA_ARG_MODEL_DRAFT", path)) {
            return Err(usage(format!("{command} does not speculate, so it has no use for -md (--model-draft)")));
        }
        self.setup()
    }

    fn configure(&self, builder: Builder) -> Builder {
        let mut builder = builder
            .tokens_per_graph(self.ubatch_size.min(self.batch_size.unwrap_or(2048)) as usize)
            .kv_cache(!self.no_kv_cache)
            .cache_types(self.cache_type_k, self.cache_type_v)
            .precise(self.precise)
            .repack(!self.no_repack)
            .gpu(self.device(), self.n_gpu_layers)
            .interrupt(signals::interrupt_flag());
        if let Some(tokens) = self.batch_size {
            builder = builder.prompt_tokens_per_pass(tokens as usize);
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if self.threads > cores as i64 {
            note!("note: -t {} is lowered to the {cores} usable cores", self.threads);
        }
        if self.threads > 0 {
            builder = builder.threads(self.threads as usize);
        }
        if let Some(path) = &self.model_draft {
            builder = builder.draft_model(path);
        }
        self.saved.apply(builder)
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
}
