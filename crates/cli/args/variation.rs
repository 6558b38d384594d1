//! `--vs`: a set-up that is another with some flags changed. The words are in clap's spelling, as `--flag=value`.

use std::ffi::{OsStr, OsString};

use clap::{Args, Command};

use crate::exit::{Result, usage};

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
fn changed(first: &[OsString], changes: &[OsString]) -> Vec<OsString> {
    let changes_any = |flags: &[&str]| changes.iter().any(|change| is_one_of(change, flags));
    let is_replaced = |word: &OsString| {
        let is_of_the_model = is_one_of(word, OF_THE_MODEL) || is_one_of(word, &["--hf-file"]);
        is_of_the_model && changes_any(OF_THE_MODEL) || is_one_of(word, OF_THE_ADAPTERS) && changes_any(OF_THE_ADAPTERS)
    };
    first.iter().filter(|word| !is_replaced(word)).chain(changes).cloned().collect()
}

/// The flags before the first `--vs`, or those as one `--vs` changes them.
pub struct Side<T> {
    pub args: T,
    /// The flags that stand in its own part of the command line.
    pub own: Vec<OsString>,
}

/// Each side of a whole command line. The flags `for_all` hold for every side, wherever they stand.
pub fn sides<T: Args>(words: &[OsString], for_all: &[&str]) -> Vec<Side<T>> {
    let is_for_all = |word: &OsString| !word.as_encoded_bytes().starts_with(b"--") || is_one_of(word, for_all);
    // The first word is the program's name, and the subcommand takes its place.
    let words = words[1..].iter().filter(|word| *word != "--log-disable").cloned();
    let (mut first, own): (Vec<_>, Vec<_>) = words.partition(is_for_all);
    let parts: Vec<_> = own.split(|word| word == "--vs").collect();
    first.extend(parts[0].iter().cloned().chain((parts.len() > 1).then(|| "--vs".into())));
    let side = |(index, own): (usize, &&[OsString])| {
        let command = T::augment_args(Command::new("runner").args_override_self(true));
        let matches = command.get_matches_from(changed(&first, if index == 0 { &[] } else { own }));
        Side { args: T::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()), own: own.to_vec() }
    };
    parts.iter().enumerate().map(side).collect()
}

/// The same for a command that compares two sides at most.
pub fn two_sides<T: Args>(words: &[OsString], for_all: &[&str]) -> Result<(T, Option<T>)> {
    let mut sides = sides(words, for_all).into_iter().map(|side| side.args);
    match (sides.next(), sides.next(), sides.next()) {
        (Some(first), second, None) => Ok((first, second)),
        _ => Err(usage("this command compares two set-ups, so it takes one --vs")),
    }
}
