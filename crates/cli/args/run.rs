//! The flags of the main command.

use std::path::PathBuf;

use clap::Args;
use jobs::Shard;

use super::model::Parallel;
use super::rows::ReadingArgs;
use super::setup::SetupArgs;
use super::template::TemplateArgs;

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub setup: SetupArgs,
    /// Print one JSON record instead of the text
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Print the prompt before the generated text
    #[arg(long, help_heading = "Output")]
    pub display_prompt: bool,
    /// Where a batch's records go, instead of stdout; a .csv, .tsv, .parquet or .xlsx file gets a table
    #[arg(short, long, value_name = "FILE", requires = "batch", help_heading = "Batch")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub batch: BatchArgs,
    #[command(flatten)]
    pub chat: ChatArgs,
    /// Print each setting and where it came from
    #[arg(short, long, alias = "log-verbose", help_heading = "Logs")]
    pub verbose: bool,
    /// Print the prompt's tokens
    #[arg(long, help_heading = "Logs")]
    pub verbose_prompt: bool,
    /// Print the devices that this build can use
    #[arg(long, help_heading = "Devices")]
    pub list_devices: bool,
}

#[derive(Args)]
#[group(id = "batch-flags")]
#[command(next_help_heading = "Batch")]
pub struct BatchArgs {
    /// Run each row of a JSON Lines, JSON, CSV, TSV, Parquet, Arrow or .xlsx file or a datasets folder, or each line of a .txt file; - is stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "file"])]
    pub batch: Option<PathBuf>,
    #[command(flatten)]
    pub template: TemplateArgs,
    #[command(flatten)]
    pub reading: ReadingArgs,
    /// Choose the likeliest of these for each row instead of generating, or name a classifier's numbered labels
    #[arg(long, value_name = "A,B")]
    pub labels: Option<String>,
    /// Write only these fields of each record, and these columns of its row
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub fields: Vec<String>,
    #[command(flatten)]
    pub parallel: Parallel,
    /// Go on with an output that was cut short
    #[arg(long, requires = "output")]
    pub resume: bool,
    /// Replace an output that exists
    #[arg(long, requires = "output", conflicts_with = "resume")]
    pub overwrite: bool,
    /// Run only every Nth row, from the Ith on
    #[arg(long, value_name = "I/N", requires = "batch")]
    pub shard: Option<Shard>,
    /// Take only the first N rows, for a quick look
    #[arg(long, value_name = "N", requires = "batch")]
    pub limit: Option<std::num::NonZeroUsize>,
}

#[derive(Args)]
#[group(id = "interactive-flags")]
#[command(next_help_heading = "Chat")]
pub struct ChatArgs {
    /// Chat in the terminal; Ctrl-C stops an answer, Ctrl-D ends, and /help lists the commands
    #[arg(long, conflicts_with = "batch")]
    pub conversation: bool,
    /// Continue the prompt, then take turns adding to the same raw text
    #[arg(short, long, conflicts_with = "batch")]
    pub interactive: bool,
    /// The same, but wait for input before generating
    #[arg(long, conflicts_with = "batch")]
    pub interactive_first: bool,
    /// Text put before each input
    #[arg(long, value_name = "TEXT")]
    pub in_prefix: Option<String>,
    /// Text put after each input
    #[arg(long, value_name = "TEXT")]
    pub in_suffix: Option<String>,
}

impl ChatArgs {
    pub fn is_interactive(&self) -> bool {
        self.conversation || self.interactive || self.interactive_first
    }

    pub fn has_affixes(&self) -> bool {
        self.in_prefix.is_some() || self.in_suffix.is_some()
    }
}
