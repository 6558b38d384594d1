//! A file of rows, for a batch or an evaluation.

use std::io::Read;
use std::path::{Path, PathBuf};

use dataset::{Entry, Format, Preamble, Recipe};
use engine::Access;

use crate::errors::{Context, Result};
use crate::texts;

/// Rows whose keys are data would otherwise make a table as wide as it is long.
const MAX_COLUMNS: usize = 16_384;

#[derive(Clone)]
pub(crate) struct DataFile {
    access: Access,
    pub path: PathBuf,
    needed_columns: Vec<String>,
    /// Those of them that a template reads.
    variables: Vec<String>,
}

impl DataFile {
    pub fn new(path: &Path, recipe: &Recipe, access: &Access) -> Self {
        let variables = recipe.variables().into();
        Self { access: access.clone(), path: path.into(), needed_columns: recipe.needed_columns(), variables }
    }

    /// Whether it can be read more than once, as a pipe cannot.
    pub fn is_file(&self) -> bool {
        self.path.is_file() || self.path.is_dir()
    }

    /// Calls `take` with each row, while it returns true.
    pub fn read(&self, take: impl FnMut(Entry) -> bool) -> Result<Preamble> {
        if self.path.is_dir() {
            let advice = "give a file of rows, such as one that a data set's to_json() writes";
            refuse!("{} is a folder; {advice}", self.path.display());
        }
        self.read_from(texts::open(&self.path, &self.access)?, take)
    }

    /// The same, for rows that come from `input`.
    pub fn read_from(&self, input: impl Read, take: impl FnMut(Entry) -> bool) -> Result<Preamble> {
        let rows = dataset::read(input, Format::of(&self.path), &self.needed_columns, take);
        rows.context(|| format!("{} cannot be read", self.path.display()))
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
            entry.named_files().try_for_each(|path| self.access.ledger.note_text(path))?;
            take(&entry)
        })?;
        for note in &preamble.notes {
            self.access.observer.note(&format!("note: {}: {note}", self.path.display()));
        }
        let are_keys_known = preamble.columns.is_empty() && (1..MAX_COLUMNS).contains(&keys.len());
        for name in self.variables.iter().filter(|name| are_keys_known && !keys.contains_key(*name)) {
            self.access
                .observer
                .note(&format!("warning: the template has {name:?}, which no row of {} has", self.path.display()));
        }
        Ok(if preamble.columns.is_empty() { keys.into_iter().map(|(key, _)| key).collect() } else { preamble.columns })
    }
}
