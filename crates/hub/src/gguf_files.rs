//! Which of a repository's GGUF files make up a model.

use std::path::PathBuf;

use regex::Regex;

use crate::{Error, Repo};

/// What a name has if the file is a head or a small model that only guesses tokens for another.
const GUESSERS: [&str; 4] = ["mtp", "eagle3", "dflash", "dspark"];

impl Repo {
    /// The GGUF file of the type `kind`: by default Q4_K_M, Q8_0 or the only one. `None` if there is none at all.
    pub fn choose_gguf(&self, kind: Option<&str>) -> Result<Option<&str>, Error> {
        let listed: Vec<_> = self.files().filter(|name| is_first_part(name) && !is_side_file(name)).collect();
        // A whole model may be named for the head that it has inside, but then its neighbours are too.
        let mut models = listed.clone();
        if !listed.iter().all(|name| names_a_guesser(name)) {
            models.retain(|name| !names_a_guesser(name));
        }
        let of_kind = |kind: &str| {
            let pattern = Regex::new(&format!(r"(?i)(^|[-._/]){}([-./])", regex::escape(kind))).ok()?;
            models.iter().copied().filter(|name| pattern.is_match(name)).min_by_key(|name| name.len())
        };
        let chosen = match (kind, &models[..]) {
            (Some(kind), _) => of_kind(kind),
            (None, [only]) => Some(*only),
            (None, _) => of_kind("Q4_K_M").or_else(|| of_kind("Q8_0")),
        };
        if chosen.is_none() && !listed.is_empty() {
            return Err(Error::Choice(listed.into_iter().map(String::from).collect()));
        }
        Ok(chosen)
    }

    /// Fetches a GGUF file, with its other parts if it is the `first` of a split model.
    pub fn fetch_gguf(&self, first: &str) -> Result<PathBuf, Error> {
        const FIRST_MARK: &str = "-00001-of-";
        if let Some((stem, ending)) = first.rsplit_once(FIRST_MARK) {
            for name in self.files() {
                let mark = name.strip_prefix(stem).and_then(|rest| rest.strip_suffix(ending));
                if mark.is_some_and(|mark| mark.len() == FIRST_MARK.len()) {
                    self.fetch(name)?;
                }
            }
        }
        self.fetch(first)
    }
}

/// Whether `name` is a whole GGUF file, or the first part of one.
fn is_first_part(name: &str) -> bool {
    let is_later_part = name.contains("-of-0") && !name.contains("-00001-of-");
    name.ends_with(".gguf") && !is_later_part
}

fn words_of(name: &str) -> impl Iterator<Item = String> {
    name.split(['-', '.', '_', '/']).map(str::to_lowercase)
}

fn names_a_guesser(name: &str) -> bool {
    words_of(name).any(|word| GUESSERS.contains(&word.as_str()) || word == "draft")
}

/// Whether it is a projector for images, an importance matrix, or a guesser under llama.cpp's name for one.
fn is_side_file(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    // A model that was quantised with an importance matrix may say so beside its type.
    let is_type = |word: &str| {
        let bits = ["iq", "tq", "q", "mxfp"].iter().find_map(|start| word.strip_prefix(start));
        bits.is_some_and(|bits| bits.parse::<u8>().is_ok())
    };
    let is_matrix = file.contains("imatrix") && !words_of(&file).any(|word| is_type(&word));
    is_matrix || name.contains("mmproj") || GUESSERS.iter().any(|word| file.starts_with(&format!("{word}-")))
}
