//! A file of rows, for `--batch` and `eval`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use dataset::{Entry, Format, Preamble, Recipe};

use crate::input;

/// Rows whose keys are data would otherwise make a table as wide as it is long.
const MAX_COLUMNS: usize = 16_384;

#[derive(Clone)]
pub struct DataFile {
    path: PathBuf,
    needed_columns: Vec<String>,
    /// Those of them that a template reads.
    variables: Vec<String>,
}

impl DataFile {
    pub fn new(path: &Path, recipe: &Recipe) -> Self {
        Self { path: path.into(), needed_columns: recipe.needed_columns(), variables: recipe.variables().into() }
    }

    /// Whether it can be read more than once, as a pipe cannot.
    pub fn is_file(&self) -> bool {
        self.path != Path::new("-") && (self.path.is_file() || self.path.is_dir())
    }

    /// Calls `take` with each row, while it returns true.
    pub fn read(&self, take: impl FnMut(Entry) -> bool) -> Result<Preamble> {
        if self.path.is_dir() {
            let advice = "give a file of rows, such as one that a data set's to_json() writes";
            bail!("{} is a folder; {advice}", self.path.display());
        }
        let rows = dataset::read(input::open(&self.path)?, Format::of(&self.path), &self.needed_columns, take);
        rows.with_context(|| format!("{} cannot be read", self.path.display()))
    }

    /// Calls `take` with each row, until it fails.
    pub fn try_each(&self, mut take: impl FnMut(Entry) -> Result<()>) -> Result<Preamble> {
        let mut result = Ok(());
        let preamble = self.read(|entry| {
            result = take(entry);
            result.is_ok()
        });
        result.and(preamble)
    }

    /// Reads it through before anything runs, so that a fault of the whole file shows at once. Gives its columns, or
    /// all of its rows' keys.
    pub fn survey(&self, mut take: impl FnMut(&Entry) -> Result<()>) -> Result<Vec<String>> {
        let mut keys = serde_json::Map::new();
        let preamble = self.try_each(|entry| {
            for key in entry.keys.iter().flat_map(|keys| keys.keys()) {
                if keys.len() < MAX_COLUMNS && !keys.contains_key(key) {
                    keys.insert(key.clone(), ().into());
                }
            }
            entry.named_files().try_for_each(input::note)?;
            take(&entry)
        })?;
        for note in &preamble.notes {
            note!("note: {}: {note}", self.path.display());
        }
        let are_keys_known = preamble.columns.is_empty() && (1..MAX_COLUMNS).contains(&keys.len());
        for name in self.variables.iter().filter(|name| are_keys_known && !keys.contains_key(*name)) {
            note!("warning: the template has {name:?}, which no row of {} has", self.path.display());
        }
        Ok(if preamble.columns.is_empty() { keys.into_iter().map(|(key, _)| key).collect() } else { preamble.columns })
    }
}
