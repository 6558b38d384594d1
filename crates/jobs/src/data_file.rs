//! A file of rows, for a batch or an evaluation.

use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use dataset::{Entry, Format, Preamble, Reading, Recipe};
use engine::Access;

use crate::errors::{Context, Result};
use crate::texts;

/// Rows whose keys are data would otherwise make a table as wide as it is long.
const MAX_COLUMNS: usize = 16_384;

#[derive(Clone)]
pub(crate) struct DataFile {
    access: Access,
    pub path: PathBuf,
    reading: Reading,
    /// Only so many of its first rows are read.
    limit: Option<NonZeroUsize>,
    needed_columns: Vec<String>,
    /// Those of them that a template reads.
    variables: Vec<String>,
}

fn unreadable(path: &Path) -> String {
    format!("{} cannot be read", path.display())
}

impl DataFile {
    pub fn new(path: &Path, recipe: &Recipe, reading: &Reading, access: &Access) -> Self {
        let (needed_columns, variables) = (recipe.needed_columns(), recipe.variables().into());
        Self {
            access: access.clone(),
            path: path.into(),
            reading: reading.clone(),
            limit: None,
            needed_columns,
            variables,
        }
    }

    /// Another file of the same user's, which has this one's encoding.
    pub fn beside(&self, path: &Path, recipe: &Recipe) -> Self {
        let mut reading = Reading::default();
        reading.encoding = self.reading.encoding.clone();
        Self::new(path, recipe, &reading, &self.access)
    }

    pub fn up_to(self, limit: Option<NonZeroUsize>) -> Self {
        Self { limit, ..self }
    }

    pub fn is_whole(&self) -> bool {
        self.limit.is_none()
    }

    /// Whether it can be read more than once, as a pipe cannot.
    pub fn is_file(&self) -> bool {
        self.path.is_file() || self.path.is_dir()
    }

    /// Calls `take` with each row, while it returns true.
    pub fn read(&self, take: impl FnMut(Entry) -> bool) -> Result<Preamble> {
        let mut take = self.limited(take);
        if !self.path.is_dir() {
            return self.read_file(&self.path, &self.reading, &mut take);
        }
        let mut reading = self.reading.clone();
        reading.split = None;
        let mut preamble = Preamble::default();
        let (mut rows, mut goes_on) = (0, true);
        for path in dataset::files_of_split(&self.path, &self.reading).context(|| unreadable(&self.path))? {
            preamble = self.read_file(&path, &reading, &mut |mut entry| {
                rows += 1;
                entry.ordinal = rows;
                goes_on = take(entry);
                goes_on
            })?;
            if !goes_on {
                break;
            }
        }
        Ok(preamble)
    }

    fn read_file(&self, path: &Path, reading: &Reading, take: &mut dyn FnMut(Entry) -> bool) -> Result<Preamble> {
        let file = texts::open(path, &self.access)?;
        dataset::read_file(file, Format::of(path), &self.needed_columns, reading, take).context(|| unreadable(path))
    }

    /// The same, for rows that come from `input`.
    pub fn read_from(&self, input: impl Read, take: impl FnMut(Entry) -> bool) -> Result<Preamble> {
        let rows =
            dataset::read(input, Format::of(&self.path), &self.needed_columns, &self.reading, self.limited(take));
        rows.context(|| unreadable(&self.path))
    }

    fn limited(&self, mut take: impl FnMut(Entry) -> bool) -> impl FnMut(Entry) -> bool {
        move |entry| {
            let is_last = NonZeroUsize::new(entry.ordinal) == self.limit;
            take(entry) && !is_last
        }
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

    /// Reads it through before anything runs, so that a fault of the whole file shows at once. If it has no header,
    /// its columns are all of its rows' keys.
    pub fn survey(&self, mut take: impl FnMut(&Entry) -> Result<()>) -> Result<Preamble> {
        let mut keys = serde_json::Map::new();
        let mut preamble = self.try_each(|entry| {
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
        for name in
            self.variables.iter().filter(|name| are_keys_known && !keys.keys().any(|key| dataset::are_alike(key, name)))
        {
            self.access
                .observer
                .note(&format!("warning: the template has {name:?}, which no row of {} has", self.path.display()));
        }
        if preamble.columns.is_empty() {
            preamble.columns = keys.into_iter().map(|(key, _)| key).collect();
        }
        Ok(preamble)
    }
}
