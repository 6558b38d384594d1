//! The flags that stand for the engine's settings.

use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use engine::{
    Bias, Dola, Lookahead, Origin, PartialSettings, Preset, Reasoning, Setting, SettingLayers, Settings, Spec, Stages,
    Stopping,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::prompt::PromptArgs;
use crate::exit::usage;
use crate::rows::{json, read_setting};

static DEFAULTS: LazyLock<Settings> = LazyLock::new(Settings::default);

fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: &[&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}

#[derive(Args)]
pub struct SettingArgs {
    /// Wrap the prompt in the model's chat template
    #[arg(long, alias = "single-turn", help_heading = "Chat")]
    pub chat: bool,
    /// The system message; it turns --chat on
    #[arg(long, value_name = "TEXT", help_heading = "Chat")]
    system_prompt: Option<String>,
    /// A file that holds the system message
    #[arg(long, value_name = "FILE", conflicts_with = "system_prompt", help_heading = "Chat")]
    system_prompt_file: Option<PathBuf>,
    /// A Jinja template to use in place of the model's, or chatml
    #[arg(long, value_name = "JINJA", env = "LLAMA_ARG_CHAT_TEMPLATE", help_heading = "Chat")]
    chat_template: Option<String>,
    /// A file that holds such a template
    #[arg(long, value_name = "FILE", env = "LLAMA_ARG_CHAT_TEMPLATE_FILE", help_heading = "Chat")]
    chat_template_file: Option<PathBuf>,
    /// Variables for the template, such as {"enable_thinking": false}
    #[arg(long, value_name = "JSON", env = "LLAMA_ARG_CHAT_TEMPLATE_KWARGS", value_parser = json, help_heading = "Chat")]
    chat_template_kwargs: Option<Value>,
    /// Set the template's enable_thinking
    #[arg(long, value_name = "WHEN", env = "LLAMA_ARG_REASONING", default_value_t = DEFAULTS.reasoning, value_parser = one_of::<Reasoning>(&["on", "off", "auto"]), help_heading = "Chat")]
    reasoning: Reasoning,
    /// Read the template's turn markers inside messages as tokens, as transformers does
    #[arg(long, help_heading = "Chat")]
    parse_turn_markers: bool,
    /// A JSON list of functions for the template, as OpenAI's API takes them; it turns --chat on
    #[arg(long, value_name = "JSON", value_parser = json, help_heading = "Chat")]
    tools: Option<Value>,
    /// Go on with the last of a row's messages, instead of beginning the assistant's next
    #[arg(long, help_heading = "Chat")]
    continue_final_message: bool,

    /// The language of the prompt, for NLLB (eng_Latn) or M2M-100 (en)
    #[arg(long, value_name = "CODE", help_heading = "Translation")]
    src_lang: Option<String>,
    /// The language of the output, for those or for a Marian model that knows several (fra)
    #[arg(long, value_name = "CODE", help_heading = "Translation")]
    tgt_lang: Option<String>,

    /// The most tokens to generate; -1 is until an end token or a full context
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_N_PREDICT", alias = "predict", default_value_t = DEFAULTS.n_predict, help_heading = "Length")]
    n_predict: i64,
    /// The most tokens of prompt and output together; 0 is the model's own
    #[arg(short, long, value_name = "N", env = "LLAMA_ARG_CTX_SIZE", default_value_t = DEFAULTS.ctx_size, help_heading = "Length")]
    ctx_size: usize,
    /// Ban end tokens until this many tokens are generated
    #[arg(long, value_name = "N", default_value_t = DEFAULTS.min_new_tokens, help_heading = "Length")]
    min_new_tokens: usize,
    /// Ban end tokens throughout
    #[arg(long, help_heading = "Length")]
    ignore_eos: bool,
    /// A further end token; may be repeated
    #[arg(long, value_name = "ID", help_heading = "Length")]
    eos_token: Vec<u32>,
    /// Stop before this text; may be repeated
    #[arg(long, value_name = "TEXT", help_heading = "Length")]
    stop: Vec<String>,
    /// Stop after this text; may be repeated
    #[arg(short, long, value_name = "TEXT", help_heading = "Length")]
    reverse_prompt: Vec<String>,

    /// Take the defaults, the order of steps and the penalty window of this library
    #[arg(long, value_name = "NAME", help_heading = "Sampling", value_parser = one_of::<Preset>(&["transformers"]))]
    pub preset: Option<Preset>,
    /// Temperature; 0 is greedy
    #[arg(long, value_name = "X", env = "LLAMA_ARG_TEMPERATURE", alias = "temperature", default_value_t = DEFAULTS.temp, help_heading = "Sampling")]
    temp: f64,
    /// The seed; -1 draws one
    #[arg(short, long, value_name = "N", default_value_t = DEFAULTS.seed, help_heading = "Sampling")]
    pub seed: i64,
    /// Keep the N likeliest tokens; 0 is off
    #[arg(long, value_name = "N", env = "LLAMA_ARG_TOP_K", default_value_t = DEFAULTS.top_k, help_heading = "Sampling")]
    top_k: i64,
    /// Keep the likeliest tokens up to this mass; 1 is off
    #[arg(long, value_name = "X", env = "LLAMA_ARG_TOP_P", default_value_t = DEFAULTS.top_p, help_heading = "Sampling")]
    top_p: f64,
    /// Keep tokens with this share of the top probability; 0 is off
    #[arg(long, value_name = "X", env = "LLAMA_ARG_MIN_P", default_value_t = DEFAULTS.min_p, help_heading = "Sampling")]
    min_p: f64,
    /// Keep the most typical tokens up to this mass; 1 is off
    #[arg(long, value_name = "X", alias = "typical-p", default_value_t = DEFAULTS.typical, help_heading = "Sampling")]
    typical: f64,
    /// Keep logits within this many deviations of the top; -1 is off
    #[arg(long, value_name = "X", alias = "top-nsigma", default_value_t = DEFAULTS.top_n_sigma, help_heading = "Sampling")]
    top_n_sigma: f64,
    /// How often XTC removes the likeliest tokens; 0 is off
    #[arg(long, value_name = "X", default_value_t = DEFAULTS.xtc_probability, help_heading = "Sampling")]
    xtc_probability: f64,
    /// The probability from which XTC counts a token as likely
    #[arg(long, value_name = "X", default_value_t = DEFAULTS.xtc_threshold, help_heading = "Sampling")]
    xtc_threshold: f64,
    /// Mirostat 1 or 2, in place of the rules above; 0 is off
    #[arg(long, value_name = "N", default_value_t = DEFAULTS.mirostat, help_heading = "Sampling")]
    mirostat: u8,
    /// Mirostat's learning rate
    #[arg(long, value_name = "X", default_value_t = DEFAULTS.mirostat_lr, help_heading = "Sampling")]
    mirostat_lr: f64,
    /// Mirostat's target surprise, in bits
    #[arg(long, value_name = "X", default_value_t = DEFAULTS.mirostat_ent, help_heading = "Sampling")]
    mirostat_ent: f64,
    /// The steps to run, in order
    #[arg(long, value_name = "A;B", default_value_t = DEFAULTS.samplers.clone(), help_heading = "Sampling")]
    samplers: Stages,

    /// Make tokens seen before less likely; 1 is off
    #[arg(long, value_name = "X", env = "LLAMA_ARG_REPEAT_PENALTY", default_value_t = DEFAULTS.repeat_penalty, help_heading = "Penalties")]
    repeat_penalty: f64,
    /// How many of the latest tokens count as seen; -1 is all
    #[arg(long, value_name = "N", default_value_t = DEFAULTS.repeat_last_n, help_heading = "Penalties")]
    repeat_last_n: i64,
    /// Subtracted once from the logit of each token seen
    #[arg(long, value_name = "X", env = "LLAMA_ARG_PRESENCE_PENALTY", default_value_t = DEFAULTS.presence_penalty, help_heading = "Penalties")]
    presence_penalty: f64,
    /// Subtracted for each time that a token was seen
    #[arg(long, value_name = "X", env = "LLAMA_ARG_FREQUENCY_PENALTY", default_value_t = DEFAULTS.frequency_penalty, help_heading = "Penalties")]
    frequency_penalty: f64,
    /// Never repeat a run of N tokens; 0 is off
    #[arg(long, value_name = "N", default_value_t = DEFAULTS.no_repeat_ngram_size, help_heading = "Penalties")]
    no_repeat_ngram_size: usize,
    /// Add to a token's logit, as in 15043+1 or 2-inf; may be repeated
    #[arg(short, long, value_name = "ID+BIAS", help_heading = "Penalties")]
    logit_bias: Vec<Bias>,
    /// DRY's penalty for extending a repeated run; 0 is off
    #[arg(long, value_name = "X", default_value_t = DEFAULTS.dry_multiplier, help_heading = "Penalties")]
    dry_multiplier: f64,
    /// How DRY's penalty grows with each token of the run
    #[arg(long, value_name = "X", default_value_t = DEFAULTS.dry_base, help_heading = "Penalties")]
    dry_base: f64,
    /// The run length from which DRY penalises
    #[arg(long, value_name = "N", default_value_t = DEFAULTS.dry_allowed_length, help_heading = "Penalties")]
    dry_allowed_length: usize,
    /// How many of the latest tokens DRY searches; -1 is all
    #[arg(long, value_name = "N", default_value_t = DEFAULTS.dry_penalty_last_n, help_heading = "Penalties")]
    dry_penalty_last_n: i64,
    /// Text that ends a run, in place of newline, colon, quote and star; may be repeated, or be none
    #[arg(long, value_name = "TEXT", help_heading = "Penalties")]
    dry_sequence_breaker: Vec<String>,

    /// Contrast the final layer with early ones (DoLa)
    #[arg(long, value_name = "low|high|LIST", help_heading = "Search")]
    dola_layers: Option<Dola>,
    /// Beam search with N beams; greedy unless --temp is given
    #[arg(long, value_name = "N", default_value_t = DEFAULTS.num_beams, help_heading = "Search")]
    pub num_beams: usize,
    /// Split the beams into groups that avoid each other's tokens
    #[arg(long, value_name = "N", default_value_t = DEFAULTS.num_beam_groups, help_heading = "Search")]
    num_beam_groups: usize,
    /// How strongly groups avoid each other's tokens
    #[arg(long, value_name = "X", default_value_t = DEFAULTS.diversity_penalty, help_heading = "Search")]
    diversity_penalty: f64,
    /// A beam's score is its log-probability over its length to this power
    #[arg(long, value_name = "X", default_value_t = DEFAULTS.length_penalty, help_heading = "Search")]
    length_penalty: f64,
    /// Stop as soon as enough beams have ended (true), when none looks better (false), or when none can be (never)
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_value_t = DEFAULTS.early_stopping.clone(), default_missing_value = "true", help_heading = "Search")]
    early_stopping: Stopping,
    /// How many beams the record holds
    #[arg(long, value_name = "N", default_value_t = DEFAULTS.num_return_sequences, help_heading = "Search")]
    num_return_sequences: usize,

    /// How to guess tokens ahead; it changes the speed, never the result
    #[arg(long, value_name = "KIND", default_value_t = DEFAULTS.spec, help_heading = "Speculation", value_parser = one_of::<Spec>(&["auto", "none", "lookup", "lookahead", "draft"]))]
    pub spec: Spec,
    /// Lookahead's window width, n-gram length and number of candidates
    #[arg(long, value_name = "W,N,G", default_value_t = DEFAULTS.lookahead.clone(), help_heading = "Speculation")]
    lookahead: Lookahead,

    /// The output is JSON that matches this schema
    #[arg(short, long, value_name = "SCHEMA", value_parser = json, help_heading = "Constraints")]
    json_schema: Option<Value>,
    /// A file that holds such a schema
    #[arg(long, value_name = "FILE", conflicts_with = "json_schema", help_heading = "Constraints")]
    json_schema_file: Option<PathBuf>,
    /// The whole output matches this regular expression
    #[arg(long, value_name = "REGEX", help_heading = "Constraints")]
    regex: Option<String>,
    /// The output follows this GBNF grammar
    #[arg(long, value_name = "GBNF", help_heading = "Constraints")]
    grammar: Option<String>,
    /// A file that holds such a grammar
    #[arg(long, value_name = "FILE", conflicts_with = "grammar", help_heading = "Constraints")]
    grammar_file: Option<PathBuf>,

    /// Print special tokens
    #[arg(long, help_heading = "Output")]
    special: bool,
    /// Put each token's log-probability in the record
    #[arg(long, help_heading = "Output")]
    logprobs: bool,
    /// Put the K likeliest tokens at each step in the record
    #[arg(long, value_name = "K", default_value_t = DEFAULTS.top_logprobs, hide_default_value = true, help_heading = "Scoring")]
    top_logprobs: usize,
    /// Put the log-probability of each token of the prompt in the record
    #[arg(long, help_heading = "Scoring")]
    prompt_logprobs: bool,
    /// Score this text after the prompt instead of generating; may be repeated, and the likeliest is the output
    #[arg(long = "continuation", value_name = "TEXT", help_heading = "Scoring")]
    pub continuations: Vec<String>,
}

impl SettingArgs {
    /// A flag that was given, and whose result only a record has a place for.
    pub fn flag_needing_record(&self) -> Option<&'static str> {
        let flags = [
            (self.top_logprobs > 0, "--top-logprobs"),
            (self.prompt_logprobs, "--prompt-logprobs"),
            (self.logprobs, "--logprobs"),
        ];
        flags.into_iter().find(|(is_given, _)| *is_given).map(|(_, flag)| flag)
    }

    /// What variables give, with what flags give on top. Each value is checked by itself.
    pub fn layers(&self, prompt: &PromptArgs, matches: &ArgMatches) -> Result<SettingLayers> {
        let mut layers = SettingLayers::default();
        for (source, origin) in
            [(ValueSource::EnvVariable, Origin::Environment), (ValueSource::CommandLine, Origin::Caller)]
        {
            let is_given = |name: &str| matches.value_source(name) == Some(source);
            let mut settings = self.given(is_given);
            if let Some(schema) = settings.json_schema.take().flatten() {
                // A string holds a schema here as it does in a row.
                settings.set(Setting::JsonSchema, &schema)?;
            }
            if let Some(tools) = self.tools.as_ref().filter(|_| is_given("tools")) {
                settings.set(Setting::Tools, tools)?;
            }
            unescape_texts(&mut settings, prompt)?;
            if source == ValueSource::CommandLine && is_given("chat_template") && is_given("chat_template_file") {
                return Err(usage("give only one of --chat-template and --chat-template-file"));
            }
            for setting in Setting::FROM_FILES {
                let flag = format!("{}_file", setting.name());
                let is_outranked = matches.value_source(setting.name()) > Some(source);
                if let Some(path) = matches.get_one::<PathBuf>(&flag).filter(|_| is_given(&flag) && !is_outranked) {
                    settings.set(setting, &read_setting(setting, path)?)?;
                }
            }
            layers = layers.with(origin, settings);
        }
        layers.check_ranges()?;
        Ok(layers)
    }

    /// The settings whose flags `is_given`.
    fn given(&self, is_given: impl Fn(&str) -> bool) -> PartialSettings {
        let mut settings = PartialSettings::default();
        macro_rules! copy {
            ($($name:ident)*) => {$(
                if is_given(stringify!($name)) {
                    settings.$name = Some(Clone::clone(&self.$name));
                }
            )*};
        }
        copy! {
            chat system_prompt chat_template chat_template_kwargs reasoning parse_turn_markers n_predict ctx_size
            min_new_tokens ignore_eos eos_token stop reverse_prompt preset temp seed top_k top_p min_p typical
            top_n_sigma xtc_probability xtc_threshold mirostat mirostat_lr mirostat_ent samplers repeat_penalty
            repeat_last_n presence_penalty frequency_penalty no_repeat_ngram_size logit_bias dry_multiplier dry_base
            dry_allowed_length dry_penalty_last_n dry_sequence_breaker dola_layers num_beams num_beam_groups
            diversity_penalty length_penalty early_stopping num_return_sequences spec lookahead json_schema regex
            grammar special logprobs src_lang tgt_lang continue_final_message top_logprobs prompt_logprobs
            continuations
        }
        settings
    }
}

fn unescape_texts(settings: &mut PartialSettings, prompt: &PromptArgs) -> Result<()> {
    let lists = [
        &mut settings.stop,
        &mut settings.reverse_prompt,
        &mut settings.dry_sequence_breaker,
        &mut settings.continuations,
    ];
    for text in lists.into_iter().flatten().flatten().chain(settings.system_prompt.iter_mut().flatten()) {
        *text = prompt.unescaped(text)?;
    }
    Ok(())
}
