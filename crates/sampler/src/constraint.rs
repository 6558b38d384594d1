//! Holds the output to a JSON schema, a regular expression or a grammar, through llguidance.

use std::sync::Arc;

use llguidance::api::{GrammarWithLexer, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::Value;

use crate::pattern::check_pattern;
use crate::reply::ReplyGrammar;
use crate::spelling::Controls;
use crate::{Error, Token, gbnf, schema};

/// The size limit of a schema, a regular expression or a grammar.
pub const MAX_GRAMMAR_BYTES: usize = 1 << 20;

/// What the whole output must match.
#[derive(Clone, Debug, PartialEq)]
pub enum Grammar {
    /// JSON that this schema accepts.
    JsonSchema(Value),
    /// Text that this regular expression matches from start to end.
    Regex(String),
    /// Text that this GBNF grammar derives.
    Gbnf(String),
}

fn failure(error: impl ToString) -> Error {
    let text = error.to_string();
    // llguidance asserts its limits, and catches the panic.
    if text.contains("panic: ") {
        return Error::constraint("it is too large or too intricate to follow");
    }
    let text = text
        .replace("<non-verbose/>", "")
        .replace("NoExtensionBias", "no text can follow; look for a rule that never ends");
    let lines: Vec<String> = text.trim().lines().take(8).map(|line| line.chars().take(200).collect()).collect();
    Error::Constraint(lines.join("\n"))
}

/// Runs `work` with a stack for `levels` of recursion, whatever the caller's has left.
fn with_stack_for<T: Send>(levels: usize, work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    const BASE_BYTES: usize = 16 << 20;
    const BYTES_PER_LEVEL: usize = 8 << 10;
    let builder = std::thread::Builder::new().stack_size(BASE_BYTES + levels * BYTES_PER_LEVEL);
    std::thread::scope(|scope| match builder.spawn_scoped(scope, work) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => Err(Error::constraint(format!("there is not enough memory to compile it ({error})"))),
    })
}

fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_GRAMMAR_BYTES {
        return Err(failure(format!("it has {bytes} bytes, above the limit of {MAX_GRAMMAR_BYTES}")));
    }
    Ok(())
}

fn to_lark(grammar: &Grammar) -> Result<String, Error> {
    match grammar {
        Grammar::Regex(pattern) => {
            check_size(pattern.len())?;
            check_pattern(pattern)?;
            Ok(format!("start: /{}/", llguidance::regex_to_lark(pattern, "")))
        }
        Grammar::Gbnf(source) => check_size(source.len()).and_then(|()| gbnf::to_lark(source)),
        Grammar::JsonSchema(schema) => {
            check_size(schema.to_string().len())?;
            with_stack_for(0, || schema::to_lark(schema))
        }
    }
}

/// How tokens are numbered for llguidance. After the real ones come an end marker, each single byte (to say what
/// a stuck constraint wanted), and, where the output loses its leading space, each token without that space.
#[derive(Clone, Copy)]
struct Numbering {
    size: Token,
    strips_space: bool,
}

impl Numbering {
    fn end(self) -> Token {
        self.size
    }

    fn byte(self, byte: u8) -> Token {
        self.size + 1 + Token::from(byte)
    }

    fn stripped(self, token: Token) -> Token {
        self.size + 257 + token
    }
}

/// A vocabulary, prepared for any number of constraints.
pub struct ConstraintCompiler {
    factory: ParserFactory,
    numbering: Numbering,
    /// Tokens that are a single space, and so nothing at all at the start.
    spaces: Arc<[Token]>,
}

impl ConstraintCompiler {
    /// `tokens` gives each token's text, and whether it is special. With `strips_space`, a space at the very
    /// start is not part of the output.
    pub fn new(tokens: impl Iterator<Item = (Vec<u8>, bool)>, strips_space: bool) -> Result<Self, Error> {
        let mark = |text: &[u8]| [&[TokTrie::SPECIAL_TOKEN_MARKER], text].concat();
        // The trie cannot hold very long tokens, nor a byte that never occurs in UTF-8.
        let usable = |text: &[u8]| text.len() < 255 && !text.contains(&TokTrie::SPECIAL_TOKEN_MARKER);
        let word = |(text, special): (Vec<u8>, bool)| {
            if !usable(&text) {
                Vec::new()
            } else if special {
                mark(&text)
            } else {
                text
            }
        };
        let mut words: Vec<_> = tokens.map(word).collect();
        let numbering = Numbering { size: words.len() as Token, strips_space };
        let spaces = (0..).zip(&words).filter(|(_, word)| *word == b" ").map(|(token, _)| token).collect();
        let stripped: Vec<_> = words
            .iter()
            .filter(|_| strips_space)
            .map(|word| word.strip_prefix(b" ").unwrap_or(word).to_vec())
            .collect();
        words.push(mark(b"<end of constraint>"));
        words.extend((0..255).map(|byte| vec![byte]).chain([Vec::new()]).chain(stripped));
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, numbering.end()), &words);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new(&environment, InferenceCapabilities::default(), &[]).map_err(failure)?;
        let limits = factory.quiet().limits_mut();
        // GBNF is parsed a character at a time, which takes far more items than the defaults expect.
        limits.step_max_items = 200_000_000;
        limits.max_items_in_row = 20_000;
        limits.verbose_errors = false;
        Ok(Self { factory, numbering, spaces })
    }

    /// Has a constraint fail if one token would take it more than about half a second, for which others would wait.
    #[must_use]
    pub fn with_quick_steps(mut self) -> Self {
        self.factory.limits_mut().step_max_items = 20_000_000;
        self
    }

    /// Compiles `grammar`, or refuses what it cannot enforce.
    pub fn compile(&self, grammar: &Grammar) -> Result<Constraint, Error> {
        self.start(to_lark(grammar)?, Vec::new())
    }

    /// The same for a chat's `reply`, in which `answer` holds only the answer.
    pub fn compile_reply(&self, answer: Option<&Grammar>, reply: &ReplyGrammar) -> Result<Constraint, Error> {
        let schemas = reply.calls.iter().flat_map(|calls| &calls.functions);
        check_size(schemas.map(|(name, schema)| name.len() + schema.to_string().len()).sum())?;
        let Numbering { size, strips_space } = self.numbering;
        let numbers = |token| [token].into_iter().chain(strips_space.then(|| self.numbering.stripped(token))).collect();
        if let Some((text, _)) = reply.controls.iter().find(|(_, token)| *token >= size) {
            return Err(Error::Unspellable(format!("`{text}`")));
        }
        let controls = Controls::new(&reply.controls, numbers);
        let answer = answer.map(to_lark).transpose()?;
        let (main, parts) = with_stack_for(0, || reply.to_lark(answer, &controls))?;
        self.start(main, parts)
    }

    /// `parts` are the grammars that `main` refers to, with their names.
    fn start(&self, main: String, parts: Vec<(String, String)>) -> Result<Constraint, Error> {
        // llguidance follows rules and groups by recursion.
        let levels =
            parts.iter().map(|(_, lark)| lark).chain([&main]).map(|lark| lark.matches(['\n', '(']).count()).sum();
        let mut grammar = TopLevelGrammar::from_lark(main);
        let named = |(name, lark)| GrammarWithLexer { name: Some(name), ..GrammarWithLexer::from_lark(lark) };
        grammar.grammars.extend(parts.into_iter().map(named));
        let matcher = with_stack_for(levels, || {
            let parser = self.factory.create_parser(grammar).map_err(failure)?;
            let matcher = Matcher::new(Ok(parser));
            // The first mask is mostly the dearest. The copy shares its lexer, so no pass has to wait for that work.
            matcher.clone().compute_mask_or_eos().map_err(failure)?;
            Ok(matcher)
        })?;
        Ok(Constraint {
            matcher,
            numbering: self.numbering,
            at_start: self.numbering.strips_space,
            spaces: self.spaces.clone(),
        })
    }
}

/// One sequence's place in a grammar.
#[derive(Clone)]
pub struct Constraint {
    matcher: Matcher,
    numbering: Numbering,
    at_start: bool,
    spaces: Arc<[Token]>,
}

impl Constraint {
    fn number(&self, token: Token) -> Token {
        if self.at_start { self.numbering.stripped(token) } else { token }
    }

    pub(crate) fn allows_byte(&mut self, byte: u8) -> bool {
        !self.matcher.is_stopped()
            && self.matcher.validate_tokens(&[self.numbering.byte(byte)]).is_ok_and(|count| count == 1)
    }

    pub(crate) fn allowed_bytes(&mut self) -> Vec<u8> {
        let Ok(mask) = self.matcher.compute_mask_or_eos() else { return Vec::new() };
        (0..255).filter(|&byte| mask.is_allowed(self.numbering.byte(byte))).collect()
    }

    /// Goes past `byte`, if that is allowed.
    pub(crate) fn take_byte(&mut self, byte: u8) -> bool {
        self.allows_byte(byte) && self.matcher.consume_token(self.numbering.byte(byte)).is_ok()
    }

    pub(crate) fn is_satisfied(&mut self) -> bool {
        self.matcher.is_accepting().unwrap_or(false)
    }

    pub(crate) fn ban(&mut self, scores: &mut [f32], end_tokens: &[Token]) -> Result<(), Error> {
        let mask = self.matcher.compute_mask_or_eos().map_err(failure)?;
        let may_end = mask.is_allowed(self.numbering.end());
        let mut any = false;
        let may_go_on = (0..255).any(|byte| mask.is_allowed(self.numbering.byte(byte)));
        for (token, score) in (0..).zip(scores) {
            let vanishes = self.at_start && may_go_on && self.spaces.contains(&token);
            let allowed =
                if end_tokens.contains(&token) { may_end } else { vanishes || mask.is_allowed(self.number(token)) };
            any |= allowed;
            if !allowed {
                *score = f32::NEG_INFINITY;
            }
        }
        if any {
            return Ok(());
        }
        let wanted = (0..255).filter(|&byte| mask.is_allowed(self.numbering.byte(byte))).take(8);
        let wanted: Vec<_> = wanted.map(|byte| format!("`{}`", byte.escape_ascii())).collect();
        Err(Error::Unspellable(if wanted.is_empty() { "an end token".into() } else { wanted.join(" or ") }))
    }

    pub(crate) fn accept(&mut self, token: Token) -> Result<(), Error> {
        let number = self.number(token);
        if std::mem::take(&mut self.at_start) && self.spaces.contains(&token) {
            return Ok(());
        }
        self.matcher.consume_token(number).map_err(failure)
    }
}
