//! Which adapters to apply, and how strongly.

use std::path::PathBuf;

use clap::Args;
use engine::Scaled;

use crate::exit::{Result, usage};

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

fn with_scale(text: &str) -> Option<Scaled<PathBuf>> {
    let (path, scale) = text.rsplit_once(':')?;
    Some(Scaled { adapter: path.into(), scale: scale.parse().ok().filter(|scale: &f32| scale.is_finite())? })
}

impl AdapterArgs {
    /// Commas separate adapters, as in llama.cpp, unless they are part of a path that exists.
    pub fn list(&self) -> Result<Vec<Scaled<PathBuf>>> {
        let mut adapters = Vec::new();
        for path in &self.lora {
            match path.to_str() {
                Some(list) if !path.exists() => {
                    adapters.extend(list.split(',').map(|path| Scaled { adapter: path.into(), scale: 1.0 }));
                }
                _ => adapters.push(Scaled { adapter: path.clone(), scale: 1.0 }),
            }
        }
        for text in &self.lora_scaled {
            if let Some(whole) = with_scale(text).filter(|whole| whole.adapter.exists()) {
                adapters.push(whole);
                continue;
            }
            let lacks_scale = || usage(format!("--lora-scaled {text:?} needs a scale, as in adapter.gguf:0.5"));
            for part in text.split(',') {
                adapters.push(with_scale(part).ok_or_else(lacks_scale)?);
            }
        }
        Ok(adapters)
    }
}
