//! How a translation model is told its languages.

use crate::mapped::Side;
use crate::{Encoding, Error, Token, Tokenizer};

impl Tokenizer {
    /// The token of a language, such as `fra_Latn` for NLLB, `fr` for M2M-100 or `fra` for Marian.
    fn language(&self, code: &str) -> Result<Token, Error> {
        let code_of = |&token: &Token| self.piece(token).unwrap_or_default().trim_matches(['_', '<', '>']);
        if let Some(&token) = self.languages.iter().find(|token| code_of(token) == code) {
            return Ok(token);
        }
        if self.languages.is_empty() {
            return Err(Error::Language("this model has no choice of languages".into()));
        }
        let known: Vec<_> = self.languages.iter().map(code_of).collect();
        Err(Error::Language(format!("{code:?} is not one of this model's languages: {}", known.join(" "))))
    }

    /// Where the source's language stands in a prompt of `length` tokens, if the model names it.
    fn place_of_source_language(&self, length: usize) -> Option<usize> {
        let is_language = |token: &Token| self.languages.contains(token);
        let from_the_end = self.suffix.iter().rev().position(is_language);
        self.prefix.iter().position(is_language).or(from_the_end.and_then(|distance| length.checked_sub(distance + 1)))
    }

    /// Names the language of `prompt`, which has been encoded as a whole prompt, in place of the usual one.
    pub fn set_source_language(&self, prompt: &mut [Token], code: &str) -> Result<(), Error> {
        let Some(place) = self.place_of_source_language(prompt.len()).and_then(|place| prompt.get_mut(place)) else {
            return Err(Error::Language("this model is not told the language of its input".into()));
        };
        *place = self.language(code)?;
        Ok(())
    }

    /// Whether the model has tokens that name languages.
    pub fn has_languages(&self) -> bool {
        !self.languages.is_empty()
    }

    /// The tokens of an encoder-decoder's output, as training has them. `first` is the token that outputs begin with.
    pub fn encode_target(&self, text: &str, first: Option<Token>) -> Result<Vec<Token>, Error> {
        let mut tokens = self.encode_except(text, Encoding::PROMPT, Side::Target, |_| false)?;
        if let Some(place) = self.place_of_source_language(tokens.len()) {
            let missing = || Error::Language("this model needs the language of its output".into());
            tokens[place] = first.filter(|first| self.languages.contains(first)).ok_or_else(missing)?;
        }
        Ok(tokens)
    }

    /// Asks for an output in this language. Some models take that before `prompt`. For the others, this gives the token
    /// that the output must begin with.
    pub fn set_target_language(&self, prompt: &mut Vec<Token>, code: &str) -> Result<Option<Token>, Error> {
        let token = self.language(code)?;
        if self.place_of_source_language(prompt.len()).is_some() {
            return Ok(Some(token));
        }
        if prompt.first().is_some_and(|first| self.languages.contains(first)) {
            return Err(Error::Language("the prompt begins with a language already".into()));
        }
        prompt.insert(0, token);
        Ok(None)
    }
}
