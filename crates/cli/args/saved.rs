//! The files that keep work from one process for the next.

use std::path::PathBuf;

use clap::Args;
use engine::{Builder, PromptCacheFile};

#[derive(Args, Clone)]
#[command(next_help_heading = "Saved work")]
pub struct SavedArgs {
    /// Go on from the prompts that this file holds, and save new ones in it
    #[arg(long, value_name = "FILE")]
    prompt_cache: Option<PathBuf>,
    /// Save outputs in the prompt cache too
    #[arg(long)]
    prompt_cache_all: bool,
    /// Only read the prompt cache
    #[arg(long)]
    prompt_cache_ro: bool,
    /// Guess tokens from what earlier runs have left in this file, and add to it; it derives from your text
    #[arg(long, value_name = "FILE")]
    guess_table: Option<PathBuf>,
    /// Only read the guess table
    #[arg(long, requires = "guess_table")]
    guess_table_ro: bool,
}

impl SavedArgs {
    pub fn is_any_written(&self) -> bool {
        self.prompt_cache.is_some() && !self.prompt_cache_ro || self.guess_table.is_some() && !self.guess_table_ro
    }

    pub fn apply(&self, mut builder: Builder) -> Builder {
        if let Some(path) = &self.prompt_cache {
            let mut file = PromptCacheFile::new(path);
            file.saves_output = self.prompt_cache_all;
            file.is_read_only = self.prompt_cache_ro;
            builder = builder.prompt_cache(file);
        } else if self.prompt_cache_all || self.prompt_cache_ro {
            note!("note: --prompt-cache-all and --prompt-cache-ro have no effect without --prompt-cache");
        }
        match &self.guess_table {
            Some(path) => builder.guess_table(path, self.guess_table_ro),
            None => builder,
        }
    }
}
