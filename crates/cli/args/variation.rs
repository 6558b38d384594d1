//! `--vs`: a set-up that is another with some flags changed. The words are in clap's spelling, as `--flag=value`.

use std::ffi::{OsStr, OsString};

const OF_THE_MODEL: &[&str] = &["--model", "--hf-repo", "--records"];
const OF_THE_ADAPTERS: &[&str] = &["--lora", "--lora-scaled"];

/// Whether `word` is one of `flags`, with or without a value.
pub fn is_one_of(word: &OsStr, flags: &[&str]) -> bool {
    let name = word.as_encoded_bytes().split(|&byte| byte == b'=').next();
    flags.iter().any(|flag| Some(flag.as_bytes()) == name)
}

/// Whether `word` chooses weights.
pub fn names_weights(word: &OsStr) -> bool {
    is_one_of(word, OF_THE_MODEL) || is_one_of(word, OF_THE_ADAPTERS) || word == "--no-lora"
}

/// `first`, less its model and its adapters if `changes` name their own, and then `changes`.
pub fn changed(first: &[OsString], changes: &[OsString]) -> Vec<OsString> {
    let changes_any = |flags: &[&str]| changes.iter().any(|change| is_one_of(change, flags));
    let is_replaced = |word: &OsString| {
        let is_of_the_model = is_one_of(word, OF_THE_MODEL) || is_one_of(word, &["--hf-file"]);
        is_of_the_model && changes_any(OF_THE_MODEL) || is_one_of(word, OF_THE_ADAPTERS) && changes_any(OF_THE_ADAPTERS)
    };
    first.iter().filter(|word| !is_replaced(word)).chain(changes).cloned().collect()
}
