//! A row's prompt in the form that the settings give it, and the tokens of that prompt and of its continuations.

use decode::Continuation;
use graph::Token;
use serde_json::json;
use text::{Encoding, Tokenizer};

use crate::error::Error;
use crate::loading::variant::Variant;
use crate::rows::conversation::Conversation;
use crate::rows::row::Prompt;
use crate::settings::list::Settings;

/// For a text that follows other tokens.
const BARE: Encoding = Encoding { bos: false, eos: false, parse_special: true };

pub(crate) enum Input<'a> {
    Text(String),
    Chat(Conversation<'a>),
    Tokens(Vec<Token>),
}

fn shared_length(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl<'a> Input<'a> {
    pub fn new(prompt: Prompt, variant: &'a Variant, settings: &Settings) -> Result<Self, Error> {
        let messages = match prompt {
            Prompt::Messages(messages) => messages,
            _ if settings.continue_final_message => {
                return Err(Error::setting("{continue_final_message} needs a row with messages"));
            }
            _ if settings.tool_choice != "auto" && settings.tool_choice != "none" && settings.tools.is_empty() => {
                return Err(Error::setting("{tool_choice} needs {tools}"));
            }
            Prompt::Tokens(_) if settings.src_lang.is_some() => {
                return Err(Error::setting("{src_lang} needs a prompt of text; tokens name their language themselves"));
            }
            Prompt::Tokens(tokens) => return Ok(Self::Tokens(tokens)),
            Prompt::Text(text) if text.is_empty() => return Err(decode::Error::EmptyPrompt.into()),
            Prompt::Text(text) if !settings.is_chat() => return Ok(Self::Text(text)),
            Prompt::Text(text) => vec![json!({"role": "user", "content": text})],
        };
        Ok(Self::Chat(Conversation::new(messages, variant, settings)?))
    }

    pub fn is_chat(&self) -> bool {
        matches!(self, Self::Chat(_))
    }

    pub fn tokens(&self, variant: &Variant, settings: &Settings) -> Result<Vec<Token>, Error> {
        match self {
            // The white space at the end goes to the continuations, whose first tokens mostly begin with it.
            Self::Text(text) if !settings.continuations.is_empty() && !variant.model.has_encoder() => {
                Ok(variant.tokenizer.encode(text.trim_end(), Encoding { eos: false, ..Encoding::PROMPT })?)
            }
            Self::Text(text) => Ok(variant.tokenizer.encode(text, Encoding::PROMPT)?),
            Self::Chat(conversation) => conversation.tokens(),
            Self::Tokens(tokens) => Ok(tokens.clone()),
        }
    }

    /// For a decoder-only model, `text` after `prompt`, which are this input's tokens.
    pub fn continuation(
        &self,
        text: &str,
        prompt: &[Token],
        tokenizer: &Tokenizer,
        end_tokens: &[Token],
    ) -> Result<Continuation, Error> {
        let together = match self {
            Self::Text(before) => {
                tokenizer.encode(&format!("{before}{text}"), Encoding { eos: false, ..Encoding::PROMPT })?
            }
            Self::Tokens(_) => [prompt, &tokenizer.encode(text, BARE)?].concat(),
            Self::Chat(conversation) => match answered(conversation.tokens_with_answer(text)?, prompt, end_tokens) {
                Some(tokens) => tokens,
                None => {
                    let end = end_of_answer(conversation, end_tokens)?.or(tokenizer.eos());
                    [prompt, &tokenizer.encode(text, BARE)?, end.as_slice()].concat()
                }
            },
        };
        let shared = shared_length(prompt, &together).min(together.len().saturating_sub(1));
        if shared == 0 {
            let problem =
                format!("no token of the prompt comes before the continuation {text:?}; give a longer prompt");
            return Err(Error::Input(problem));
        }
        Ok(Continuation { text: text.into(), replaced: prompt.len() - shared, tokens: together[shared..].into() })
    }
}

/// `whole` up to the end of the answer that follows `prompt`. `None` if the template writes no end token there, or
/// writes a conversation differently once it has been answered.
fn answered(mut whole: Vec<Token>, prompt: &[Token], end_tokens: &[Token]) -> Option<Vec<Token>> {
    let shared = shared_length(prompt, &whole);
    // The answer may join the prompt's last token.
    if shared + 1 < prompt.len() {
        return None;
    }
    whole.truncate(shared + 1 + whole[shared..].iter().position(|token| end_tokens.contains(token))?);
    Some(whole)
}

/// The first end token in what the template writes after any answer.
fn end_of_answer(conversation: &Conversation, end_tokens: &[Token]) -> Result<Option<Token>, Error> {
    let [one, other] = [conversation.tokens_with_answer("a")?, conversation.tokens_with_answer("0")?];
    let shared = one.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count();
    let after_answer = if one == other { &[] } else { &one[one.len() - shared..] };
    Ok(after_answer.iter().copied().find(|token| end_tokens.contains(token)))
}
