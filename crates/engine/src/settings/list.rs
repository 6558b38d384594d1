//! The settings, each with its default. A setting is at once a flag, a key of a row, and an entry of a record.

use sampler::Stage;
use serde_json::Value;

use super::define::define_settings;
use super::rules::GenerateRules;
use super::values::{
    Bias, Dola, Lookahead, Preset, Reasoning, Spec, Stages, Stopping, biases, json_or_its_text, one_or_many, schema,
};

define_settings! {
    /// Wrap the prompt in the model's chat template.
    Chat chat: bool = false;
    /// The system message; it turns `chat` on.
    SystemPrompt system_prompt: Option<String> = None;
    /// A Jinja template to use in place of the model's, or chatml.
    ChatTemplate chat_template: Option<String> = None;
    /// Variables for the template, such as `{"enable_thinking": false}`.
    ChatTemplateKwargs chat_template_kwargs: Option<Value> = None, from json_or_its_text;
    /// Set the template's enable_thinking.
    Reasoning reasoning: Reasoning = Reasoning::Auto;
    /// Read the template's turn markers inside messages as tokens, as transformers does.
    ParseTurnMarkers parse_turn_markers: bool = false;
    /// Descriptions of functions for the template, as OpenAI's API takes them; they turn `chat` on.
    Tools tools: Vec<Value> = Vec::new(), from json_or_its_text;
    /// Go on with the conversation's last message, instead of beginning the assistant's next.
    ContinueFinalMessage continue_final_message: bool = false;

    /// The language of the prompt, for a translation model that is told it.
    SrcLang src_lang: Option<String> = None;
    /// The language of the output, for a translation model that knows several.
    TgtLang tgt_lang: Option<String> = None;

    /// The most tokens to generate; -1 is until an end token or a full context.
    NPredict n_predict: i64 = -1;
    /// The most tokens of prompt and output together; 0 is the model's own.
    CtxSize ctx_size: usize = 0;
    /// Ban end tokens until this many tokens are generated.
    MinNewTokens min_new_tokens: usize = 0;
    /// Ban end tokens throughout.
    IgnoreEos ignore_eos: bool = false;
    /// Further end tokens.
    EosToken eos_token: Vec<u32> = Vec::new(), from one_or_many;
    /// Stop before any of these texts.
    Stop stop: Vec<String> = Vec::new(), from one_or_many;
    /// Stop after any of these texts.
    ReversePrompt reverse_prompt: Vec<String> = Vec::new(), from one_or_many;

    /// Take the defaults, the order of steps and the penalty window of this library.
    Preset preset: Option<Preset> = None;
    /// Temperature; 0 is greedy.
    Temp temp: f64 = 0.8;
    /// The seed; -1 draws one.
    Seed seed: i64 = -1;
    /// Keep this many of the likeliest tokens; 0 is off.
    TopK top_k: i64 = 40;
    /// Keep the likeliest tokens up to this mass; 1 is off.
    TopP top_p: f64 = 0.95;
    /// Keep tokens with this share of the top probability; 0 is off.
    MinP min_p: f64 = 0.05;
    /// Keep the most typical tokens up to this mass; 1 is off.
    Typical typical: f64 = 1.0;
    /// Keep logits within this many deviations of the top; -1 is off.
    TopNSigma top_n_sigma: f64 = -1.0;
    /// How often XTC removes the likeliest tokens; 0 is off.
    XtcProbability xtc_probability: f64 = 0.0;
    /// The probability from which XTC counts a token as likely.
    XtcThreshold xtc_threshold: f64 = 0.1;
    /// Mirostat 1 or 2, in place of the rules above; 0 is off.
    Mirostat mirostat: u8 = 0;
    /// Mirostat's learning rate.
    MirostatLr mirostat_lr: f64 = 0.1;
    /// Mirostat's target surprise, in bits.
    MirostatEnt mirostat_ent: f64 = 5.0;
    /// The steps to run, in order.
    Samplers samplers: Stages = Stages::of(&Stage::LLAMA_CPP);

    /// Make tokens seen before less likely; 1 is off.
    RepeatPenalty repeat_penalty: f64 = 1.0;
    /// How many of the latest tokens count as seen; -1 is all.
    RepeatLastN repeat_last_n: i64 = 64;
    /// Subtracted once from the logit of each token seen.
    PresencePenalty presence_penalty: f64 = 0.0;
    /// Subtracted for each time that a token was seen.
    FrequencyPenalty frequency_penalty: f64 = 0.0;
    /// Never repeat a run of this many tokens; 0 is off.
    NoRepeatNgramSize no_repeat_ngram_size: usize = 0;
    /// Add to a token's logit, as in 15043+1 or 2-inf.
    LogitBias logit_bias: Vec<Bias> = Vec::new(), from biases;
    /// DRY's penalty for extending a repeated run; 0 is off.
    DryMultiplier dry_multiplier: f64 = 0.0;
    /// How DRY's penalty grows with each token of the run.
    DryBase dry_base: f64 = 1.75;
    /// The run length from which DRY penalises.
    DryAllowedLength dry_allowed_length: usize = 2;
    /// How many of the latest tokens DRY searches; -1 is all.
    DryPenaltyLastN dry_penalty_last_n: i64 = 64;
    /// Text that ends a run, in place of newline, colon, quote and star; `none` is no text.
    DrySequenceBreaker dry_sequence_breaker: Vec<String> = ["\n", ":", "\"", "*"].map(String::from).into(), from one_or_many;

    /// Contrast the final layer with early ones (DoLa).
    DolaLayers dola_layers: Option<Dola> = None;
    /// Beam search with this many beams; greedy unless `temp` is given.
    NumBeams num_beams: usize = 1;
    /// Split the beams into groups that avoid each other's tokens.
    NumBeamGroups num_beam_groups: usize = 1;
    /// How strongly groups avoid each other's tokens.
    DiversityPenalty diversity_penalty: f64 = 0.0;
    /// A beam's score is its log-probability over its length to this power.
    LengthPenalty length_penalty: f64 = 1.0;
    /// Stop as soon as enough beams have ended (true), when none looks better (false), or when none can be (never).
    EarlyStopping early_stopping: Stopping = Stopping::heuristic();
    /// How many beams the record holds.
    NumReturnSequences num_return_sequences: usize = 1;

    /// How to guess tokens ahead; it changes the speed, never the result.
    Spec spec: Spec = Spec::Auto;
    /// Lookahead's window width, n-gram length and number of candidates.
    Lookahead lookahead: Lookahead = Lookahead::smallest();

    /// The output is JSON that matches this schema.
    JsonSchema json_schema: Option<Value> = None, from schema;
    /// The whole output matches this regular expression.
    Regex regex: Option<String> = None;
    /// The output follows this GBNF grammar.
    Grammar grammar: Option<String> = None;

    /// Print special tokens.
    Special special: bool = false;
    /// Put each token's log-probability in the record.
    Logprobs logprobs: bool = false;
    /// Put this many of the likeliest tokens at each step in the record; 0 is off.
    TopLogprobs top_logprobs: usize = 0;
    /// Put the log-probability of each token of the prompt in the record.
    PromptLogprobs prompt_logprobs: bool = false;
    /// Score these texts after the prompt instead of generating; the output is the likeliest.
    Continuations continuations: Vec<String> = Vec::new();
}

/// Further keys that a row may use.
const ALIASES: [(&str, Setting); 8] = [
    ("max_tokens", Setting::NPredict),
    ("max_new_tokens", Setting::NPredict),
    ("max_completion_tokens", Setting::NPredict),
    ("single_turn", Setting::Chat),
    ("predict", Setting::NPredict),
    ("temperature", Setting::Temp),
    ("typical_p", Setting::Typical),
    ("top_nsigma", Setting::TopNSigma),
];

impl Setting {
    /// The settings that constrain the output. A row has one at most.
    pub const CONSTRAINTS: [Self; 3] = [Self::JsonSchema, Self::Regex, Self::Grammar];

    /// The settings that a front end may read from a file, which a row names with the key `NAME_file`.
    pub const FROM_FILES: [Self; 4] = [Self::SystemPrompt, Self::ChatTemplate, Self::JsonSchema, Self::Grammar];

    /// The settings that a record lists only if they are not at their defaults. The first release did not have them.
    pub const RECORDED_IF_SET: &[Self] = &[
        Self::SrcLang,
        Self::TgtLang,
        Self::Tools,
        Self::ContinueFinalMessage,
        Self::TopLogprobs,
        Self::PromptLogprobs,
        Self::Continuations,
    ];

    /// Every key that a row may use for a setting, with that setting.
    pub(crate) fn keys() -> impl Iterator<Item = (&'static str, Self)> {
        Self::ALL.iter().map(|&setting| (setting.name(), setting)).chain(ALIASES)
    }

    /// The setting whose file a row's `key` names.
    pub fn from_file_key(key: &str) -> Option<Self> {
        Self::FROM_FILES.into_iter().find(|setting| key.strip_suffix("_file") == Some(setting.name()))
    }

    /// The setting that a row's `key` stands for.
    pub fn from_key(key: &str) -> Option<Self> {
        Self::keys().find(|(known, _)| *known == key).map(|(_, setting)| setting)
    }
}

impl Settings {
    /// Whether the prompt is wrapped in the chat template.
    pub fn is_chat(&self) -> bool {
        let names_template = self.chat_template.is_some() || self.chat_template_kwargs.is_some();
        self.chat || self.system_prompt.is_some() || names_template || !self.tools.is_empty()
    }

    /// The settings that can shape an output, for a record.
    pub(crate) fn recorded(&self) -> serde_json::Map<String, Value> {
        let Ok(Value::Object(mut entries)) = serde_json::to_value(self) else {
            unreachable!("settings are a plain struct")
        };
        for setting in [Setting::Spec, Setting::Lookahead, Setting::Logprobs] {
            entries.shift_remove(setting.name());
        }
        for setting in Setting::RECORDED_IF_SET {
            let value = &entries[setting.name()];
            if value.is_null() || *value == false || *value == 0 || value.as_array().is_some_and(Vec::is_empty) {
                entries.shift_remove(setting.name());
            }
        }
        entries
    }
}
