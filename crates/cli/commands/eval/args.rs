//! The flags of `runner eval`.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use dataset::{Answers, Recipe};
use eval::Metric;

use crate::args::{Setup, TemplateArgs};

/// The flags that hold for all set-ups, wherever they stand.
pub const FOR_ALL: &[&str] = &[
    "--expect",
    "--labels",
    "--json",
    "--min",
    "--max",
    "--output",
    "--overwrite",
    "--fields",
    "--report",
    "--log-disable",
];

#[derive(clap::Args)]
pub struct Args {
    /// The rows with their right answers: a JSON Lines, JSON, CSV or TSV file
    pub data: PathBuf,
    /// The column of right answers; by default `completion`, or the last of `messages`
    #[arg(long, value_name = "COLUMN")]
    pub expect: Option<String>,
    /// Choose the likeliest of these instead of generating; auto is the right answers' values, and a JSON list works too
    #[arg(long, value_name = "A,B|auto")]
    pub labels: Option<String>,
    #[command(flatten)]
    pub template: TemplateArgs,
    /// Start another set-up: the first, with the flags after this one changed
    #[arg(long)]
    vs: bool,
    /// Take the answers from these outputs of --batch on the same rows, instead of running a model
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub records: Vec<PathBuf>,
    /// Print the figures as JSON
    #[arg(long)]
    pub json: bool,
    /// Exit with 3 if a set-up is below this, as in accuracy=0.9; may be repeated
    #[arg(long, value_name = "METRIC=X", value_delimiter = ',')]
    pub min: Vec<Bound>,
    /// Exit with 3 if a set-up is above this, as in loss=0.5
    #[arg(long, value_name = "METRIC=X", value_delimiter = ',')]
    pub max: Vec<Bound>,
    /// Keep each set-up's record for each row here; a .csv or .tsv file gets a table
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "output")]
    pub overwrite: bool,
    /// Keep only these fields of each record there, and these columns of its row
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "output")]
    pub fields: Vec<String>,
    /// Write one HTML page with curves, confusion matrices and the rows that changed
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// The most rows that run at once
    #[arg(long, value_name = "N", env = "LLAMA_ARG_N_PARALLEL", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub parallel: u16,
    #[command(flatten)]
    pub setup: Setup,
}

impl Args {
    pub fn recipe(&self) -> Result<Recipe> {
        let answers = self.expect.clone().map_or(Answers::AsInTraining, Answers::Under);
        if self.records.is_empty() {
            self.template.recipe(&self.setup.prompt, answers)
        } else {
            Ok(Recipe::without_prompt(answers))
        }
    }
}

#[derive(Clone, Copy)]
pub struct Bound {
    pub metric: Metric,
    pub value: f64,
}

impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, number) = text.split_once('=').ok_or("not METRIC=X, such as accuracy=0.9")?;
        let value = number.trim().parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0);
        let bound = Self { metric: name.parse()?, value: value.ok_or("the bound is not a number of 0 or more")? };
        if bound.value > 1.0 && !matches!(bound.metric, Metric::Chrf | Metric::Loss) {
            return Err(format!("{} runs from 0 to 1", bound.metric.key()));
        }
        Ok(bound)
    }
}
