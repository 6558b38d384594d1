//! The flags of the main command.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgMatches, Args};
use engine::{Origin, PartialSettings, Reasoning, Setting, SettingLayers, Spec};

use super::model::ModelArgs;
use super::prompt::PromptArgs;
use super::settings::SettingArgs;
use super::template::TemplateArgs;
use crate::exit::usage;

/// A model, a prompt and how to generate.
#[derive(Args)]
pub struct Setup {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub prompt: PromptArgs,
    #[command(flatten)]
    pub settings: SettingArgs,
}

impl Setup {
    /// The settings that flags and variables give. A batch's rows may complete what they leave open.
    pub fn settings(&self, matches: &ArgMatches, is_batch: bool) -> Result<SettingLayers> {
        let layers = self.settings.layers(&self.prompt, matches)?;
        let has_draft_model = self.model.model_draft.is_some();
        match self.settings.spec {
            Spec::Draft if !has_draft_model => return Err(usage("--spec draft needs a draft model; give it with -md")),
            Spec::Lookup | Spec::Lookahead if has_draft_model => {
                return Err(usage("-md is not used by this kind of --spec; use draft or auto"));
            }
            _ => {}
        }
        if !is_batch {
            if has_draft_model && self.settings.num_beams > 1 {
                return Err(usage("-md cannot be combined with beams: it guesses one sequence"));
            }
            layers.resolve(&PartialSettings::default())?;
        }
        Ok(layers)
    }

    /// For a single prompt, which goes through the chat template only if a flag says so.
    pub fn check_reasoning_applies(layers: &SettingLayers) -> Result<()> {
        let settings = layers.resolve(&PartialSettings::default())?;
        let is_asked_for = layers.origin(Setting::Reasoning) == Origin::Caller && settings.reasoning != Reasoning::Auto;
        if is_asked_for && !settings.is_chat() {
            return Err(usage("--reasoning sets a variable of the chat template; add --chat"));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub setup: Setup,
    /// Print one JSON record instead of the text
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Print the prompt before the generated text
    #[arg(long, help_heading = "Output")]
    pub display_prompt: bool,
    /// Where a batch's records go, instead of stdout; a .csv or .tsv file gets a table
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
    /// Run each row of a JSON Lines, JSON, CSV or TSV file, or each line of a .txt file; - is stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "file"])]
    pub batch: Option<PathBuf>,
    #[command(flatten)]
    pub template: TemplateArgs,
    /// Write only these fields of each record, and these columns of its row
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub fields: Vec<String>,
    /// The most rows that run at once; fewer do if their cache would not fit
    #[arg(long, value_name = "N", env = "LLAMA_ARG_N_PARALLEL", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub parallel: u16,
    /// Go on with an output that was cut short
    #[arg(long, requires = "output")]
    pub resume: bool,
    /// Replace an output that exists
    #[arg(long, requires = "output", conflicts_with = "resume")]
    pub overwrite: bool,
    /// Run only every Nth row, from the Ith on
    #[arg(long, value_name = "I/N", default_value = "1/1", hide_default_value = true, requires = "batch")]
    pub shard: Shard,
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

/// Shard `index` of `count` takes the rows whose ordinals leave that remainder, so 0 and `count` name the same one.
#[derive(Clone, Copy)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// Whether it takes the row with this ordinal.
    pub fn takes(self, ordinal: usize) -> bool {
        ordinal % self.count == self.index % self.count
    }
}

impl std::str::FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| Some(Self { index: index.parse().ok()?, count: count.parse().ok()? }));
        numbers
            .filter(|shard| shard.count > 0 && shard.index <= shard.count)
            .ok_or("not I/N with I at most N, such as 2/8")
    }
}
