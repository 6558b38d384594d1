//! The rules that cut text into words before byte-level BPE.

use regex::Regex;

use crate::Error;

struct Rule {
    /// Values of `tokenizer.ggml.pre`. Converting writes the first.
    names: &'static [&'static str],
    /// As in the models' own tokenizer.json.
    pattern: &'static str,
    lone_digits: bool,
    /// A word that is a token is not merged up from its bytes. These families also start with BOS.
    whole_words: bool,
}

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// The pattern that cuts Qwen's text into words.
pub const QWEN2: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// Qwen3.5's, which keeps combining marks in their words.
pub const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|",
    r"\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const RULES: [Rule; 8] = [
    Rule {
        names: &[
            "gpt-2",
            "phi-2",
            "gigachat",
            "a.x-4.0",
            "mellum",
            "exaone4",
            "roberta-bpe",
            "modern-bert",
            "mpt",
            "olmo",
            "jais",
            "trillion",
            "granite-docling",
        ],
        pattern: GPT2,
        lone_digits: false,
        whole_words: false,
    },
    Rule {
        names: &["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"],
        pattern: GPT2,
        lone_digits: true,
        whole_words: false,
    },
    Rule {
        names: &["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "midm-2.0", "lfm2"],
        pattern: LLAMA3,
        lone_digits: false,
        whole_words: true,
    },
    Rule { names: &["smaug-bpe", "dbrx"], pattern: LLAMA3, lone_digits: false, whole_words: false },
    Rule {
        names: &["qwen2", "deepseek-r1-qwen", "kormo", "f2llmv2", "megrez", "stablelm2", "hunyuan", "solar-open"],
        pattern: QWEN2,
        lone_digits: false,
        whole_words: false,
    },
    Rule { names: &["qwen35"], pattern: QWEN35, lone_digits: false, whole_words: false },
    Rule { names: &["gpt-4o"], pattern: GPT4O, lone_digits: false, whole_words: false },
    Rule { names: &["tekken"], pattern: TEKKEN, lone_digits: false, whole_words: true },
];

/// The rule that a vocabulary was most likely trained with, for a file that names none. No token spans two words, so
/// the tokens show what the rule keeps together.
pub(crate) fn guess_name(has_token: impl Fn(&str) -> bool) -> &'static str {
    let joins_line_ends = has_token(".\u{10a}");
    let joins_digits = has_token("10") || has_token("00");
    match (joins_line_ends, joins_digits) {
        (true, true) => "llama-bpe",
        (true, false) if has_token("[INST]") => "tekken",
        (true, false) => "qwen2",
        (false, true) => "gpt-2",
        (false, false) => "smollm",
    }
}

/// The GGUF name of the rule with this pattern (`None` for GPT-2's) and these options.
pub fn pre_tokenizer_for(pattern: Option<&str>, lone_digits: bool, whole_words: bool) -> Option<&'static str> {
    let wanted = (pattern.unwrap_or(GPT2), lone_digits, whole_words);
    RULES.iter().find(|rule| (rule.pattern, rule.lone_digits, rule.whole_words) == wanted).map(|rule| rule.names[0])
}

pub(crate) struct PreTokenizer {
    rule: &'static Rule,
    regex: Regex,
}

impl PreTokenizer {
    pub fn named(name: &str) -> Result<Self, Error> {
        let rule = RULES.iter().find(|rule| rule.names.contains(&name)).ok_or_else(|| Error::PreTokenizer {
            name: name.into(),
            known: RULES.map(|rule| rule.names[0]).join(", "),
        })?;
        // `split` does the look-ahead by hand, so that a linear-time engine can match the rest.
        let regex = Regex::new(&rule.pattern.replace(r"|\s+(?!\S)", "")).expect("the patterns are valid");
        Ok(Self { rule, regex })
    }

    pub fn keeps_whole_words(&self) -> bool {
        self.rule.whole_words
    }

    pub fn split<'a>(&self, text: &'a str, word: &mut impl FnMut(&'a str)) {
        let mut start = 0;
        for (at, digit) in text.match_indices(|character: char| self.rule.lone_digits && character.is_numeric()) {
            self.split_by_pattern(&text[start..at], word);
            word(digit);
            start = at + digit.len();
        }
        self.split_by_pattern(&text[start..], word);
    }

    fn split_by_pattern<'a>(&self, mut text: &'a str, word: &mut impl FnMut(&'a str)) {
        while let Some(found) = self.regex.find(text) {
            let mut end = found.end();
            // A run of spaces leaves its last one to the word that follows.
            if let Some((last_at @ 1.., last)) = text[..end].char_indices().next_back()
                && last.is_whitespace()
                && end < text.len()
                && (self.rule.pattern == GPT2 || !matches!(last, '\r' | '\n'))
            {
                end = last_at;
            }
            word(&text[..end]);
            text = &text[end..];
        }
    }
}
