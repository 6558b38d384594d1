//! A batch: many rows through one loaded model, with their records in the order of the input.

mod input;
pub(crate) mod options;
mod output;
mod reader;
mod resume;
pub(crate) mod running;

use std::path::Path;

use dataset::Answers;
use engine::{Access, Engine, Prepared, Row, SettingLayers, Task};

use self::input::Input;
use self::options::{Batch, Existing, RecordsTo, RowsFrom};
use self::output::{Claims, Output};
use self::running::Summary;
use crate::data_file::DataFile;
use crate::errors::Result;
use crate::rows::{self, Noted, RowMaker};
use crate::setup::Setup;
use crate::shared_keys::SharedKeys;

impl Batch {
    /// Runs it on `setup`, and calls `before_row` with each row that is about to start.
    ///
    /// A row that fails has its error in its record. Mistakes in the files are found before the model is loaded.
    pub fn run(self, setup: &Setup, mut before_row: impl FnMut(&Engine, &Prepared)) -> Result<Summary> {
        self.run_with(&|| setup.builder()?.record_hashes().load(), &setup.settings, &setup.access, &mut before_row)
    }

    /// The same, on an `engine` that is loaded already and may be running other rows.
    pub fn run_on(self, engine: &Engine, access: &Access) -> Result<Summary> {
        self.run_with(&|| Ok(engine.clone()), engine.settings(), access, &mut |_, _| {})
    }

    fn run_with(
        self,
        load: &dyn Fn() -> Result<Engine>,
        settings: &SettingLayers,
        access: &Access,
        before_row: &mut dyn FnMut(&Engine, &Prepared),
    ) -> Result<Summary> {
        let shared = SharedKeys::new(self.keys, self.labels, access)?;
        let settings = &shared.laid_over(settings)?;
        let (path, stream) = match self.input {
            RowsFrom::File(path) => (path, None),
            RowsFrom::Stream(stream) => (Path::new("-").into(), Some(stream)),
        };
        if stream.is_none() {
            access.ledger.note_text(&path)?;
        }
        let is_resumed = matches!(self.output, RecordsTo::File(_, Existing::Resume));
        let claims = Claims::new(self.output, &self.fields, access)?;
        let recipe = rows::recipe(self.template.as_deref(), settings, Answers::None)?;
        let file = DataFile::new(&path, &recipe, &self.reading, access).up_to(self.limit);
        let mut total = None;
        let mut preamble = None;
        if stream.is_none() && file.is_file() {
            let total = total.insert(0);
            preamble = Some(file.survey(|entry| {
                *total += u64::from(self.shard.takes(entry.ordinal));
                Ok(())
            })?);
        }
        let mut output = Output::open(claims, &self.fields, preamble, settings)?;

        let engine = load()?;
        let usual = engine.purpose_of(&Row::text("")).ok();
        let purpose = output.suit(usual, &self.fields)?.or(self.purpose);
        let seed = rows::base_seed(&engine);
        let base_seed = seed.unwrap_or_else(rand::random);
        let noted = &Noted::default();
        let mut maker =
            RowMaker { engine: &engine, access, recipe: &recipe, base_seed, purpose, shared: Some(&shared), noted };
        let progress = access.observer.begin(Task::Rows(""));
        let mut input = Input::open(file, stream, self.shard, &*progress);
        if is_resumed {
            resume::skip_done(&mut input, &mut output, &mut maker, seed.is_none())?;
            access.observer.note(&format!("resuming after {} rows", output.written));
        }
        output.begin()?;
        running::run(input, output, &maker, total, before_row)
    }
}
