//! Holds runner's tokenizer to the `tokenizers` library, on texts where tokenizers tend to differ.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::{Value, json};
use text::{Encoding, Tokenizer};

use super::added::Added;
use crate::Error;
use crate::json::Json;

const BARE: Encoding = Encoding { bos: false, eos: false, parse_special: true };
const AWKWARD_TEXTS: [&str; 16] = [
    "Hello, world. The quick brown fox jumps over the lazy dog.",
    " a leading space",
    "  two leading spaces, and one at the end ",
    "runs  of   spaces    and\ttabs\t\t",
    "Steps:\n\n1. Go\n  2. Stop\r\n\r\nend\n",
    "\n",
    "it's I'LL we've don't 'quoted'",
    "1234567 3.14 1,000 v2 \u{b2}\u{b3} \u{663}\u{664} 12 34",
    "fn main() { x.y_z(a[0]) += 1; // ok\n}",
    "https://example.com/a/b?c=d&e=%20",
    "camelCase UPPERCASE snake_case kebab-case",
    "...!!! ?\n (x) \u{2014} \u{201c}y\u{201d}",
    "Caf\u{e9} na\u{ef}ve Cafe\u{301} \u{fb01} \u{ff21} \u{a0}x \u{3000}y",
    "\u{6771}\u{4eac} \u{43c}\u{438}\u{440} \u{928}\u{92e}\u{938}\u{94d}\u{924}\u{947} \u{d55c}",
    "\u{1f642}\u{1f642} \u{1f468}\u{200d}\u{1f469} \u{10ffff} \u{12000}",
    "a\u{4}b\u{7f}c\u{200b}d",
];

/// The awkward texts, and some added tokens of each kind among words and spaces.
pub(super) fn texts(added: &[Added]) -> Vec<String> {
    let mut of_kind = BTreeMap::<_, Vec<&str>>::new();
    for token in added {
        of_kind.entry(token.options()).or_default().push(&token.content);
    }
    let mut texts: Vec<_> = AWKWARD_TEXTS.map(String::from).into();
    for tokens in of_kind.values() {
        for token in tokens.iter().take(3).chain(tokens.iter().skip(3).next_back()) {
            texts.extend([format!("a{token}b"), format!("a {token} b"), format!(" {token}{token}\n{token}  c")]);
        }
    }
    texts
}

/// Whether the steps that are stored for whole texts cut a text as a prompt is cut.
pub(super) fn are_steps_faithful(ours: &Tokenizer, added: &[Added]) -> bool {
    let agrees = |text: &String| match (ours.encode(text, BARE), ours.encode_whole(text, None, usize::MAX, false)) {
        (Ok(bare), Ok(whole)) => bare.is_empty() || whole.tokens.windows(bare.len()).any(|inner| inner == bare),
        (bare, _) => bare.is_err(),
    };
    texts(added).iter().all(agrees)
}

/// The tokens that frame a text come from the pipeline itself, so they are left out.
pub(super) fn verify(ours: &Tokenizer, mut pipeline: Json, added: &[Added]) -> Result<(), Error> {
    pipeline.fields.insert("added_tokens".into(), json!(added));
    for unwanted in ["truncation", "padding", "post_processor", "decoder"] {
        pipeline.fields.insert(unwanted.into(), Value::Null);
    }
    let source = Value::from(std::mem::take(&mut pipeline.fields)).to_string();
    let texts = texts(added);
    let encode_all = || -> tokenizers::Result<Vec<Vec<u32>>> {
        let theirs = tokenizers::Tokenizer::from_str(&source)?;
        texts.iter().map(|text| Ok(theirs.encode_fast(text.as_str(), false)?.get_ids().into())).collect()
    };
    // The library panics on some damaged files.
    let expected = std::panic::catch_unwind(encode_all).unwrap_or_else(|_| Err("it is damaged".into()));
    let expected =
        expected.map_err(|error| pipeline.error(format!("the tokenizers library cannot use it: {error}")))?;
    for (text, expected) in texts.iter().zip(expected) {
        let got = ours.encode(text, BARE)?;
        if got != expected {
            return Err(pipeline.error(format!(
                "runner would tokenize {text:?} as {got:?}, where transformers gives {expected:?}, so this tokenizer is \
                 not supported"
            )));
        }
    }
    Ok(())
}
