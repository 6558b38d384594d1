//! Everything that can differ between two generations with one loaded model.
//!
//! A field is at once a flag, a key of a batch row or a check case, and an entry of a record's `settings`.

mod check;
mod preset;
mod request;
mod resolver;
mod values;

use std::path::PathBuf;

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::preset::GenerateRules;
pub use self::resolver::{Resolver, subject};
pub use self::values::one_or_many;
use self::values::{Bias, Dola, Lookahead, Preset, Spec, Stages, Stopping, biases, json, stage_names};

#[derive(Args, Clone, Serialize, Deserialize)]
pub struct Settings {
    /// Wrap the prompt in the model's chat template
    #[arg(long, alias = "single-turn", help_heading = "Chat")]
    pub chat: bool,
    /// The system message; it turns --chat on
    #[arg(long, value_name = "TEXT", help_heading = "Chat")]
    pub system_prompt: Option<String>,
    /// A file that holds the system message
    #[arg(long, value_name = "FILE", conflicts_with = "system_prompt", help_heading = "Chat")]
    pub system_prompt_file: Option<PathBuf>,
    /// A Jinja template to use in place of the model's, or chatml
    #[arg(long, value_name = "JINJA", env = "LLAMA_ARG_CHAT_TEMPLATE", help_heading = "Chat")]
    pub chat_template: Option<String>,
    /// A file that holds such a template
    #[arg(long, value_name = "FILE", env = "LLAMA_ARG_CHAT_TEMPLATE_FILE", help_heading = "Chat")]
    pub chat_template_file: Option<PathBuf>,
    /// Variables for the template, such as {"enable_thinking": false}
    #[arg(long, value_name = "JSON", env = "LLAMA_ARG_CHAT_TEMPLATE_KWARGS", value_parser = json, help_heading = "Chat")]
    pub chat_template_kwargs: Option<Value>,
    /// Set the template's enable_thinking
    #[arg(long, value_name = "WHEN", env = "LLAMA_ARG_REASONING", default_value = "auto", value_parser = ["on", "off", "auto"], help_heading = "Chat")]
    pub reasoning: String,
    /// Read the template's turn markers inside messages as tokens, as transformers does
    #[arg(long, help_heading = "Chat")]
    pub parse_turn_markers: bool,

    /// The most tokens to generate; -1 is until an end token or a full context
    #[arg(
        short,
        long,
        value_name = "N",
        env = "LLAMA_ARG_N_PREDICT",
        alias = "predict",
        default_value = "-1",
        help_heading = "Length"
    )]
    pub n_predict: i64,
    /// The most tokens of prompt and output together; 0 is the model's own
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_CTX_SIZE", default_value = "0", help_heading = "Length")]
    pub ctx_size: usize,
    /// Ban end tokens until this many tokens are generated
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Length")]
    pub min_new_tokens: usize,
    /// Ban end tokens throughout
    #[arg(long, help_heading = "Length")]
    pub ignore_eos: bool,
    /// A further end token; may be repeated
    #[arg(long, value_name = "ID", help_heading = "Length")]
    #[serde(deserialize_with = "one_or_many")]
    pub eos_token: Vec<u32>,
    /// Stop before this text; may be repeated
    #[arg(long, value_name = "TEXT", help_heading = "Length")]
    #[serde(deserialize_with = "one_or_many")]
    pub stop: Vec<String>,
    /// Stop after this text; may be repeated
    #[arg(short, long, value_name = "TEXT", help_heading = "Length")]
    #[serde(deserialize_with = "one_or_many")]
    pub reverse_prompt: Vec<String>,

    /// Take the defaults, the order of steps and the penalty window of this library
    #[arg(long, value_name = "NAME", help_heading = "Sampling")]
    pub preset: Option<Preset>,
    /// Temperature; 0 is greedy
    #[arg(
        long,
        value_name = "X",
        env = "LLAMA_ARG_TEMPERATURE",
        alias = "temperature",
        default_value = "0.8",
        help_heading = "Sampling"
    )]
    pub temp: f64,
    /// The seed; -1 draws one
    #[arg(short, long, value_name = "N", default_value = "-1", help_heading = "Sampling")]
    pub seed: i64,
    /// Keep the N likeliest tokens; 0 is off
    #[arg(long, value_name = "N", env = "LLAMA_ARG_TOP_K", default_value = "40", help_heading = "Sampling")]
    pub top_k: i64,
    /// Keep the likeliest tokens up to this mass; 1 is off
    #[arg(long, value_name = "X", env = "LLAMA_ARG_TOP_P", default_value = "0.95", help_heading = "Sampling")]
    pub top_p: f64,
    /// Keep tokens with this share of the top probability; 0 is off
    #[arg(long, value_name = "X", env = "LLAMA_ARG_MIN_P", default_value = "0.05", help_heading = "Sampling")]
    pub min_p: f64,
    /// Keep the most typical tokens up to this mass; 1 is off
    #[arg(long, value_name = "X", alias = "typical-p", default_value = "1", help_heading = "Sampling")]
    pub typical: f64,
    /// Keep logits within this many deviations of the top; -1 is off
    #[arg(long, value_name = "X", alias = "top-nsigma", default_value = "-1", help_heading = "Sampling")]
    pub top_n_sigma: f64,
    /// How often XTC removes the likeliest tokens; 0 is off
    #[arg(long, value_name = "X", default_value = "0", help_heading = "Sampling")]
    pub xtc_probability: f64,
    /// The probability from which XTC counts a token as likely
    #[arg(long, value_name = "X", default_value = "0.1", help_heading = "Sampling")]
    pub xtc_threshold: f64,
    /// Mirostat 1 or 2, in place of the rules above; 0 is off
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Sampling")]
    pub mirostat: u8,
    /// Mirostat's learning rate
    #[arg(long, value_name = "X", default_value = "0.1", help_heading = "Sampling")]
    pub mirostat_lr: f64,
    /// Mirostat's target surprise, in bits
    #[arg(long, value_name = "X", default_value = "5", help_heading = "Sampling")]
    pub mirostat_ent: f64,
    /// The steps to run, in order
    #[arg(
        long,
        value_name = "A;B",
        default_value = stage_names(&sampler::Stage::LLAMA_CPP),
        help_heading = "Sampling"
    )]
    pub samplers: Stages,

    /// Make tokens seen before less likely; 1 is off
    #[arg(long, value_name = "X", env = "LLAMA_ARG_REPEAT_PENALTY", default_value = "1", help_heading = "Penalties")]
    pub repeat_penalty: f64,
    /// How many of the latest tokens count as seen; -1 is all
    #[arg(long, value_name = "N", default_value = "64", help_heading = "Penalties")]
    pub repeat_last_n: i64,
    /// Subtracted once from the logit of each token seen
    #[arg(long, value_name = "X", env = "LLAMA_ARG_PRESENCE_PENALTY", default_value = "0", help_heading = "Penalties")]
    pub presence_penalty: f64,
    /// Subtracted for each time that a token was seen
    #[arg(
        long,
        value_name = "X",
        env = "LLAMA_ARG_FREQUENCY_PENALTY",
        default_value = "0",
        help_heading = "Penalties"
    )]
    pub frequency_penalty: f64,
    /// Never repeat a run of N tokens; 0 is off
    #[arg(long, value_name = "N", default_value = "0", help_heading = "Penalties")]
    pub no_repeat_ngram_size: usize,
    /// Add to a token's logit, as in 15043+1 or 2-inf; may be repeated
    #[arg(short, long, value_name = "ID+BIAS", help_heading = "Penalties")]
    #[serde(deserialize_with = "biases")]
    pub logit_bias: Vec<Bias>,
    /// DRY's penalty for extending a repeated run; 0 is off
    #[arg(long, value_name = "X", default_value = "0", help_heading = "Penalties")]
    pub dry_multiplier: f64,
    /// How DRY's penalty grows with each token of the run
    #[arg(long, value_name = "X", default_value = "1.75", help_heading = "Penalties")]
    pub dry_base: f64,
    /// The run length from which DRY penalises
    #[arg(long, value_name = "N", default_value = "2", help_heading = "Penalties")]
    pub dry_allowed_length: usize,
    /// How many of the latest tokens DRY searches; -1 is all
    #[arg(long, value_name = "N", default_value = "64", help_heading = "Penalties")]
    pub dry_penalty_last_n: i64,
    /// Text that ends a run, in place of newline, colon, quote and star; may be repeated, or be none
    #[arg(long, value_name = "TEXT", default_values = ["\n", ":", "\"", "*"], hide_default_value = true, help_heading = "Penalties")]
    #[serde(deserialize_with = "one_or_many")]
    pub dry_sequence_breaker: Vec<String>,

    /// Contrast the final layer with early ones (DoLa)
    #[arg(long, value_name = "low|high|LIST", help_heading = "Search")]
    pub dola_layers: Option<Dola>,
    /// Beam search with N beams; greedy unless --temp is given
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Search")]
    pub num_beams: usize,
    /// Split the beams into groups that avoid each other's tokens
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Search")]
    pub num_beam_groups: usize,
    /// How strongly groups avoid each other's tokens
    #[arg(long, value_name = "X", default_value = "0", help_heading = "Search")]
    pub diversity_penalty: f64,
    /// A beam's score is its log-probability over its length to this power
    #[arg(long, value_name = "X", default_value = "1", help_heading = "Search")]
    pub length_penalty: f64,
    /// Stop as soon as enough beams have ended (true), when none looks better (false), or when none can be (never)
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_value = "false", default_missing_value = "true", help_heading = "Search")]
    pub early_stopping: Stopping,
    /// How many beams the record holds
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Search")]
    pub num_return_sequences: usize,

    /// How to guess tokens ahead; it changes the speed, never the result
    #[arg(long, value_name = "KIND", default_value = "auto", help_heading = "Speculation")]
    pub spec: Spec,
    /// Lookahead's window width, n-gram length and number of candidates
    #[arg(long, value_name = "W,N,G", default_value = "1,3,1", help_heading = "Speculation")]
    pub lookahead: Lookahead,

    /// The output is JSON that matches this schema
    #[arg(short, long, value_name = "SCHEMA", value_parser = json, help_heading = "Constraints")]
    pub json_schema: Option<Value>,
    /// A file that holds such a schema
    #[arg(long, value_name = "FILE", conflicts_with = "json_schema", help_heading = "Constraints")]
    pub json_schema_file: Option<PathBuf>,
    /// The whole output matches this regular expression
    #[arg(long, value_name = "REGEX", help_heading = "Constraints")]
    pub regex: Option<String>,
    /// The output follows this GBNF grammar
    #[arg(long, value_name = "GBNF", help_heading = "Constraints")]
    pub grammar: Option<String>,
    /// A file that holds such a grammar
    #[arg(long, value_name = "FILE", conflicts_with = "grammar", help_heading = "Constraints")]
    pub grammar_file: Option<PathBuf>,

    /// Print special tokens
    #[arg(long, help_heading = "Output")]
    pub special: bool,
    /// Put each token's log-probability in the record
    #[arg(long, help_heading = "Output")]
    pub logprobs: bool,

    /// Only the preset sets these.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "GenerateRules::is_empty")]
    pub generation_config: GenerateRules,
}

impl Settings {
    /// Whether the prompt is wrapped in the chat template.
    pub fn is_chat(&self) -> bool {
        self.chat || self.system_prompt.is_some() || self.chat_template.is_some() || self.chat_template_kwargs.is_some()
    }

    /// The settings that can shape an output, for a record.
    pub fn recorded(&self) -> serde_json::Map<String, Value> {
        let mut entries = self.entries();
        entries
            .retain(|name, _| !name.ends_with("_file") && !["spec", "lookahead", "logprobs"].contains(&name.as_str()));
        entries
    }

    fn entries(&self) -> serde_json::Map<String, Value> {
        match serde_json::to_value(self) {
            Ok(Value::Object(entries)) => entries,
            _ => unreachable!("settings are a plain struct, and their paths have been read and cleared"),
        }
    }
}
