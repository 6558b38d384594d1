//! From an entry of a file or a check case to the engine's row. This is where their names become files.

use std::cell::Cell;
use std::path::Path;

use api::BatchLine;
use dataset::{Answers, Entry, Example, Recipe};
use engine::{
    Access, AdapterChoice, AdapterRef, Engine, Error, JsonRow, PartialSettings, Prompt, Purpose, Row, Scaled,
    SettingLayers,
};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use crate::errors::Result;
use crate::shared_keys::SharedKeys;
use crate::texts;

/// The seed for a row or a check case called `name`. Stored outputs depend on it, so it must not change.
pub(crate) fn derive_seed(base: u32, name: &str) -> u32 {
    base.wrapping_add(xxh3_64(name.as_bytes()) as u32)
}

/// The base of rows' seeds, if the engine's settings give one.
pub(crate) fn base_seed(engine: &Engine) -> Option<u32> {
    u64::try_from(engine.settings().given().seed?).ok().map(|seed| (seed ^ seed >> 32) as u32)
}

/// `template` is Jinja that makes the prompt from a row's keys. Beside one, so is a `text_pair` in the `settings`.
pub(crate) fn recipe(template: Option<&str>, settings: &SettingLayers, answers: Answers) -> Result<Recipe> {
    let pair = settings.given().text_pair.flatten();
    let recipe =
        Recipe::of_pair(template, pair.as_deref(), answers).map_err(|error| Error::Argument(error.to_string()))?;
    if recipe.is_constant() {
        let problem = "the template has no column, so every row would get the same prompt; write one as {{ name }}";
        return Err(Error::Argument(problem.into()));
    }
    Ok(recipe)
}

/// Makes rows from the entries of one file.
pub(crate) struct RowMaker<'a> {
    pub engine: &'a Engine,
    pub access: &'a Access,
    pub recipe: &'a Recipe,
    /// What the seeds of rows without their own are counted from.
    pub base_seed: u32,
    /// What every row must give.
    pub purpose: Option<Purpose>,
    pub shared: Option<&'a SharedKeys>,
    pub noted: &'a Noted,
}

/// What has been said once, and is not said for further rows.
#[derive(Default)]
pub(crate) struct Noted {
    data_key: Cell<bool>,
    unknown_model: Cell<bool>,
    pub missing_space: Cell<bool>,
}

impl RowMaker<'_> {
    pub fn example(&self, entry: &Entry) -> Example {
        let example = self.recipe.make(entry, self.engine.tokenizer().has_languages());
        if let Some(key) = example.named_like_setting.as_ref().filter(|_| !self.noted.data_key.replace(true)) {
            let advice = "to make it a setting, put it under \"settings\"";
            self.access.observer.note(&format!("note: the key {key:?} is data here; {advice}"));
        }
        example
    }

    /// The row that has been `written` for `entry`. Its seed depends on nothing but its id and the base, unless it has one.
    pub fn row(&self, mut written: JsonRow, entry: &Entry, batch_line: Option<&BatchLine>) -> Result<Row> {
        self.shared.iter().for_each(|shared| shared.complete(&mut written));
        let mut row = open(written, self.engine, Path::new(""), self.access)?;
        if let Some(call) = batch_line.and_then(|line| line.call.as_ref()) {
            if let Some(model) = call.model.as_deref().filter(|_| row.adapters.is_none()) {
                row.adapters = self.adapter_called(model)?.map(|adapter| vec![adapter]);
            }
            row = call.rows(row, self.engine)?.next().expect("a request has a prompt");
        }
        // The ordinal and not the line number, so that blank lines change nothing.
        let name = entry.own_id().map_or(entry.ordinal.to_string(), |id| id.to_string());
        row.id = entry.id();
        row.purpose = row.purpose.or(self.purpose);
        self.shared.iter().try_for_each(|shared| shared.offer_labels(&mut row, self.engine))?;
        // The engine's seed is the base of the rows' seeds, and not the seed of each.
        row.settings.seed.get_or_insert(-1);
        row.fallback_seed = Some(derive_seed(self.base_seed, &name));
        Ok(row)
    }

    /// The adapter at the path that a request gives as its `model`. `None` leaves it the engine's own.
    fn adapter_called(&self, model: &str) -> Result<Option<AdapterChoice>> {
        let path = Path::new(model);
        let is_own = |own: &AdapterChoice| matches!(&own.adapter, AdapterRef::Opened(own) if own.path() == path);
        if self.engine.default_adapters().iter().any(is_own) || self.engine.model_name() == model {
            return Ok(None);
        }
        let adapter = match path.join("adapter_config.json").exists() {
            true => Some(self.engine.open_adapter(path)?),
            // Such a file may be a model.
            false => path.is_file().then(|| self.engine.open_adapter(path).ok()).flatten(),
        };
        if let Some(adapter) = adapter {
            return Ok(Some(Scaled { adapter: adapter.into(), scale: 1.0 }));
        }
        if !self.noted.unknown_model.replace(true) {
            let result = "so its requests run on the model and the adapters that are loaded";
            self.access.observer.note(&format!("warning: the model {model:?} is not the path of an adapter, {result}"));
        }
        Ok(None)
    }
}

/// The row that has this `prompt`, and these `keys` as a batch's [keys](crate::Batch::keys).
pub fn row_with_keys(prompt: Prompt, keys: Map<String, Value>, engine: &Engine, access: &Access) -> Result<Row> {
    let mut written = JsonRow::new(Map::from_iter([("prompt".into(), "".into())]))?;
    written.prompt = prompt;
    SharedKeys::new(keys, Vec::new(), access)?.complete(&mut written);
    open(written, engine, Path::new(""), access)
}

/// Reads the files of the row's settings from `folder`, and opens its adapters.
pub(crate) fn open(written: JsonRow, engine: &Engine, folder: &Path, access: &Access) -> Result<Row> {
    let mut row = Row::new(written.prompt);
    row.meta = written.meta;
    row.settings = PartialSettings::from_json(&written.settings)?;
    for (setting, path) in written.files {
        let name = setting.name();
        if row.settings.has(setting) {
            refuse!("give only one of {name} and {name}_file");
        }
        let Some(path) = path.as_str().map(|path| folder.join(path)) else { refuse!("{name}_file must be a path") };
        row.settings.set(setting, &texts::setting_from_text(setting, &texts::read_text(&path, access)?, &path)?)?;
    }
    row.adapters = written.adapters.map(|adapters| open_adapters(&adapters, engine)).transpose()?;
    engine.settle(&mut row, &written.head_keys)?;
    Ok(row)
}

pub(crate) fn open_adapters(adapters: &[Scaled<std::path::PathBuf>], engine: &Engine) -> Result<Vec<AdapterChoice>> {
    let open = |Scaled { adapter, scale }: &Scaled<_>| {
        Ok(Scaled { adapter: engine.open_adapter(adapter)?.into(), scale: *scale })
    };
    adapters.iter().map(open).collect()
}
