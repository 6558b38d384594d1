//! The settings. From its line here, each gets its flag, its help, its key in rows, its range and its place in records.

use std::sync::LazyLock;

use graph::Pooling;
use sampler::Stage;
use serde_json::{Value, json};

use super::declaration::Declaration;
use super::define::define_settings;
use super::rules::GenerateRules;
use super::values::{
    Bias, Dola, Effort, Lookahead, Preset, Reasoning, Spec, Stages, Stopping, biases, boolean, object, schema,
    tool_choice, tools,
};

const LARGE: f64 = 1e6;
const ANY: i64 = i64::MAX;
const MAX_BEAMS: i64 = 1024;

define_settings! {
    "Chat" {
        /// Wrap the prompt in the model's chat template.
        Chat chat: bool = false, alias("single_turn");
        /// The system message; it turns the chat on.
        SystemPrompt system_prompt: Option<String> = None, value("TEXT"), escapes(), file();
        /// A Jinja template to use in place of the model's, or chatml.
        ChatTemplate chat_template: Option<String> = None, value("JINJA"), variable("CHAT_TEMPLATE"), file();
        /// Variables for the template, such as {"enable_thinking": false}.
        ChatTemplateKwargs chat_template_kwargs: Option<Value> = None, value("JSON"), normalised(object),
            variable("CHAT_TEMPLATE_KWARGS");
        /// Set the template's enable_thinking.
        Reasoning reasoning: Reasoning = Reasoning::Auto, value("WHEN"), choices(&["on", "off", "auto"]),
            variable("REASONING");
        /// Set the template's reasoning_effort; none turns its thinking off, and any other turns it on.
        ReasoningEffort reasoning_effort: Option<Effort> = None, value("LEVEL"), variable("REASONING_EFFORT"),
            choices(&["none", "minimal", "low", "medium", "high", "xhigh", "max"]);
        /// Read the template's turn markers inside messages as tokens, as transformers does.
        ParseTurnMarkers parse_turn_markers: bool = false;
        /// A JSON list of functions for the template, as OpenAI's API takes them; it turns the chat on.
        Tools tools: Vec<Value> = Vec::new(), value("JSON"), normalised(tools);
        /// Whether a tool is called: auto, none, required, or a choice as OpenAI's API takes it.
        ToolChoice tool_choice: Value = json!("auto"), value("CHOICE"), normalised(tool_choice);
        /// Whether a reply may have several calls.
        ParallelToolCalls parallel_tool_calls: bool = true, value("BOOL"), choices(&["true", "false"]), normalised(boolean);
        /// Read calls of tools in a chat's reply even if no tools are given.
        ReadCalls read_calls: bool = false;
        /// Go on with the last of a row's messages, instead of beginning the assistant's next.
        ContinueFinalMessage continue_final_message: bool = false;
    }
    "Translation" {
        /// The language of the prompt, for NLLB (eng_Latn) or M2M-100 (en).
        SrcLang src_lang: Option<String> = None, value("CODE");
        /// The language of the output, for those or for a Marian model that knows several (fra).
        TgtLang tgt_lang: Option<String> = None, value("CODE");
    }
    "Classifiers and embedders" {
        /// The second text of a pair; beside a template for the prompt, it is a template too.
        TextPair text_pair: Option<String> = None, value("TEXT"), escapes();
        /// Give an embedding, whatever the model is for.
        Embedding embedding: bool = false, alias("embeddings");
        /// Pool the tokens' states in this way, instead of the model's own.
        Pooling pooling: Option<Pooling> = None, value("KIND"), choices(&["mean", "cls", "last"]);
        /// Divide an embedding by this norm of it: 2 is Euclid's, 1 the sum, 0 the largest over 32760, and -1 none.
        EmbdNormalize embd_normalize: Option<i32> = None, value("N");
        /// Put this prompt of a sentence-transformers model before the text.
        PromptName prompt_name: Option<String> = None, value("NAME");
        /// Keep the first N values of an embedding.
        Dimensions dimensions: Option<usize> = None, value("N");
        /// Cut a text that is too long for the model, as transformers would.
        Truncate truncate: bool = false;
    }
    "Length" {
        /// The most tokens to generate; -1 is until an end token or a full context.
        NPredict n_predict: i64 = -1, count(-2, ANY), letter('n'), variable("N_PREDICT"), alias("predict"),
            alias("max_tokens"), alias("max_new_tokens"), alias("max_completion_tokens"), transformers("max_new_tokens");
        /// The most tokens of prompt and output together; 0 is the model's own.
        CtxSize ctx_size: usize = 0, value("N"), letter('c'), variable("CTX_SIZE");
        /// Ban end tokens until this many tokens are generated.
        MinNewTokens min_new_tokens: usize = 0, value("N"), transformers("min_new_tokens");
        /// Ban end tokens throughout.
        IgnoreEos ignore_eos: bool = false;
        /// A further end token.
        EosToken eos_token: Vec<u32> = Vec::new(), repeated("ID");
        /// Stop before this text.
        Stop stop: Vec<String> = Vec::new(), repeated("TEXT"), escapes(), steers();
        /// Stop after this text.
        ReversePrompt reverse_prompt: Vec<String> = Vec::new(), repeated("TEXT"), letter('r'), escapes(), steers(),
            transformers("stop_strings");
    }
    "Sampling" {
        /// Take the defaults, the order of steps and the penalty window of this library.
        Preset preset: Option<Preset> = None, value("NAME"), choices(&["transformers"]);
        /// Temperature; 0 is greedy.
        Temp temp: f64 = 0.8, number(0.0, LARGE), variable("TEMPERATURE"), alias("temperature"), gguf("temp"),
            transformers("temperature");
        /// The seed; -1 draws one.
        Seed seed: i64 = -1, count(-1, ANY), letter('s');
        /// Keep this many of the likeliest tokens; 0 is off.
        TopK top_k: i64 = 40, count(-1, ANY), variable("TOP_K"), gguf("top_k"), transformers("top_k");
        /// Keep the likeliest tokens up to this mass; 1 is off.
        TopP top_p: f64 = 0.95, number(0.0, 1.0), variable("TOP_P"), gguf("top_p"), transformers("top_p");
        /// Keep tokens with this share of the top probability; 0 is off.
        MinP min_p: f64 = 0.05, number(0.0, 1.0), variable("MIN_P"), gguf("min_p"), transformers("min_p");
        /// Keep the most typical tokens up to this mass; 1 is off.
        Typical typical: f64 = 1.0, number(0.0, 1.0), alias("typical_p"), transformers("typical_p");
        /// Keep logits within this many deviations of the top; -1 is off.
        TopNSigma top_n_sigma: f64 = -1.0, number(-1.0, LARGE), alias("top_nsigma");
        /// How often XTC removes the likeliest tokens; 0 is off.
        XtcProbability xtc_probability: f64 = 0.0, number(0.0, 1.0), gguf("xtc_probability");
        /// The probability from which XTC counts a token as likely.
        XtcThreshold xtc_threshold: f64 = 0.1, number(0.0, 1.0), gguf("xtc_threshold");
        /// Mirostat 1 or 2, in place of the rules above; 0 is off.
        Mirostat mirostat: u8 = 0, count(0, 2), gguf("mirostat");
        /// Mirostat's learning rate.
        MirostatLr mirostat_lr: f64 = 0.1, number(0.0, LARGE), gguf("mirostat_eta");
        /// Mirostat's target surprise, in bits.
        MirostatEnt mirostat_ent: f64 = 5.0, number(0.0, LARGE), gguf("mirostat_tau");
        /// The steps to run, in order.
        Samplers samplers: Stages = Stages::of(Stage::LLAMA_CPP), value("A;B"), gguf("sequence");
    }
    "Penalties" {
        /// Make tokens seen before less likely; 1 is off.
        RepeatPenalty repeat_penalty: f64 = 1.0, number(1.0 / LARGE, LARGE), variable("REPEAT_PENALTY"), steers(),
            gguf("penalty_repeat"), transformers("repetition_penalty");
        /// How many of the latest tokens count as seen; -1 is all.
        RepeatLastN repeat_last_n: i64 = 64, count(-1, ANY), gguf("penalty_last_n");
        /// Subtracted once from the logit of each token seen.
        PresencePenalty presence_penalty: f64 = 0.0, number(-LARGE, LARGE), variable("PRESENCE_PENALTY"), steers();
        /// Subtracted for each time that a token was seen.
        FrequencyPenalty frequency_penalty: f64 = 0.0, number(-LARGE, LARGE), variable("FREQUENCY_PENALTY"), steers();
        /// Never repeat a run of this many tokens; 0 is off.
        NoRepeatNgramSize no_repeat_ngram_size: usize = 0, value("N"), steers(), transformers("no_repeat_ngram_size");
        /// Add to a token's logit, as in 15043+1 or 2-inf.
        LogitBias logit_bias: Vec<Bias> = Vec::new(), repeated("ID+BIAS"), letter('l'), normalised(biases), steers();
        /// DRY's penalty for extending a repeated run; 0 is off.
        DryMultiplier dry_multiplier: f64 = 0.0, number(0.0, LARGE), steers();
        /// How DRY's penalty grows with each token of the run.
        DryBase dry_base: f64 = 1.75, number(1.0, LARGE);
        /// The run length from which DRY penalises.
        DryAllowedLength dry_allowed_length: usize = 2, count(1, ANY);
        /// How many of the latest tokens DRY searches; -1 is all.
        DryPenaltyLastN dry_penalty_last_n: i64 = 64, count(-1, ANY);
        /// Text that ends a run, in place of newline, colon, quote and star; none is no text.
        DrySequenceBreaker dry_sequence_breaker: Vec<String> = ["\n", ":", "\"", "*"].map(String::from).into(),
            repeated("TEXT"), escapes();
    }
    "Search" {
        /// Contrast the final layer with early ones (DoLa).
        DolaLayers dola_layers: Option<Dola> = None, value("low|high|LIST"), steers(), transformers("dola_layers");
        /// Beam search with this many beams; greedy unless a temperature is given.
        NumBeams num_beams: usize = 1, count(1, MAX_BEAMS), steers(), transformers("num_beams");
        /// Split the beams into groups that avoid each other's tokens.
        NumBeamGroups num_beam_groups: usize = 1, count(1, MAX_BEAMS), steers(), transformers("num_beam_groups");
        /// How strongly groups avoid each other's tokens.
        DiversityPenalty diversity_penalty: f64 = 0.0, number(0.0, LARGE), steers(), transformers("diversity_penalty");
        /// A beam's score is its log-probability over its length to this power.
        LengthPenalty length_penalty: f64 = 1.0, number(-10.0, 10.0), steers(), transformers("length_penalty");
        /// Stop as soon as enough beams have ended (true), when none looks better (false), or when none can be (never).
        EarlyStopping early_stopping: Stopping = Stopping::heuristic(), value("WHEN"), if_bare("true"), steers(),
            transformers("early_stopping");
        /// How many beams the record holds.
        NumReturnSequences num_return_sequences: usize = 1, count(1, MAX_BEAMS), steers(),
            transformers("num_return_sequences");
    }
    "Speculation" {
        /// How to guess tokens ahead; it changes the speed, never the result.
        Spec spec: Spec = Spec::Auto, value("KIND"), choices(&["auto", "none", "lookup", "lookahead", "draft"]),
            unrecorded();
        /// Lookahead's window width, n-gram length and number of candidates.
        Lookahead lookahead: Lookahead = Lookahead::smallest(), value("W,N,G"), unrecorded();
    }
    "Constraints" {
        /// The output is JSON that matches this schema.
        JsonSchema json_schema: Option<Value> = None, value("SCHEMA"), letter('j'), normalised(schema), file(), steers();
        /// The whole output matches this regular expression.
        Regex regex: Option<String> = None, value("REGEX"), steers();
        /// The output follows this GBNF grammar.
        Grammar grammar: Option<String> = None, value("GBNF"), file(), steers();
    }
    "Output" {
        /// Print special tokens.
        Special special: bool = false;
        /// Put each token's log-probability in the record.
        Logprobs logprobs: bool = false, unrecorded();
    }
    "Scoring" {
        /// Put this many of the likeliest tokens at each step in the record; 0 is off.
        TopLogprobs top_logprobs: usize = 0, count(0, 1024);
        /// Put the log-probability of each token of the prompt in the record.
        PromptLogprobs prompt_logprobs: bool = false;
        /// Score this text after the prompt instead of generating; the likeliest of them is the output.
        Continuations continuations: Vec<String> = Vec::new(), repeated("TEXT"), flag("continuation"), escapes();
    }
}
