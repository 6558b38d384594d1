//! Which adapters to apply, and how strongly.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::exit::usage;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Adapters")]
pub struct AdapterArgs {
    /// A GGUF adapter, a PEFT folder or a hub id; may be repeated. Without a model, the one that it names is taken
    #[arg(long, value_name = "ADAPTER")]
    pub lora: Vec<PathBuf>,
    /// An adapter with a strength, also written ADAPTER SCALE
    #[arg(long, value_name = "ADAPTER:SCALE")]
    pub lora_scaled: Vec<String>,
}

#[derive(Clone)]
pub struct ScaledAdapter {
    pub path: PathBuf,
    pub scale: f32,
}

impl ScaledAdapter {
    fn parse(text: &str) -> Option<Self> {
        let (path, scale) = text.rsplit_once(':')?;
        let scale = scale.parse().ok().filter(|scale: &f32| scale.is_finite())?;
        Some(Self { path: path.into(), scale })
    }
}

impl AdapterArgs {
    /// Commas separate adapters, as in llama.cpp, unless they are part of a path that exists.
    pub fn list(&self) -> Result<Vec<ScaledAdapter>> {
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
