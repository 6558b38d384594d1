//! Where records go, and in what form.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use api::BatchLine;
use dataset::{Entry, Format, Preamble, View};
use engine::{Access, Error, Message, Purpose, Record, SettingLayers};
use files::Kind;
use serde_json::Value;

use super::options::{Existing, RecordsTo, TakeRecord};
use crate::errors::{Context, Result};
use crate::sink::{self, Sink};
use crate::{records, texts};

/// What a table has beside the input's columns. `None` is a model whose rows choose their heads.
fn added_columns(purpose: Option<Purpose>) -> &'static [&'static str] {
    match purpose {
        Some(Purpose::Generate) => &["text", "finish_reason", "error"],
        Some(Purpose::Classify) => &["text", "score", "labels", "finish_reason", "error"],
        Some(Purpose::Tag) => &["entities", "finish_reason", "error"],
        Some(Purpose::Embed) => &["embedding", "finish_reason", "error"],
        _ => &["text", "score", "labels", "entities", "embedding", "finish_reason", "error"],
    }
}

/// What a batch may write.
pub(super) enum Claims {
    Files { records: files::Output, journal: Option<files::Output>, existing: Existing },
    Stream(Box<dyn Write>),
    Function(TakeRecord),
}

impl Claims {
    pub fn new(destination: RecordsTo, fields: &[String], access: &Access) -> Result<Self> {
        let (path, existing) = match destination {
            RecordsTo::File(path, existing) => (path, existing),
            RecordsTo::Stream(stream) => return Ok(Self::Stream(stream)),
            RecordsTo::Function(_) if !fields.is_empty() => {
                return Err(Error::setting("a function gets whole records, and has no use for {fields}"));
            }
            RecordsTo::Function(take) => return Ok(Self::Function(take)),
        };
        let ledger = &access.ledger;
        let kind = sink::kind_of(&path);
        let records = if existing == Existing::Resume {
            ledger.claim_to_continue(&path, kind)
        } else {
            ledger.claim(&path, kind)
        }?;
        let has_view = kind != Kind::Records || !fields.is_empty();
        let can_be_resumed = path.is_file() || !path.exists();
        let journal =
            (has_view && can_be_resumed).then(|| ledger.claim(&path.with_added_extension("partial"), Kind::Journal));
        Ok(Self::Files { records, journal: journal.transpose()?, existing })
    }
}

pub(super) struct Output {
    sink: Sink,
    /// In place of the sink.
    function: Option<TakeRecord>,
    /// That of the input, if it has been read through.
    input: Option<Preamble>,
    /// `None` for whole records.
    view: Option<View>,
    format: Format,
    /// A view leaves out what resuming must check, so until the batch has ended its whole records go here too.
    journal: Option<Sink>,
    pub written: usize,
    pub failed: usize,
}

/// Refuses a view that no model would make possible.
fn check_view(format: Format, fields: &[String], columns: Option<&[String]>, settings: &SettingLayers) -> Result<()> {
    match columns {
        _ if !fields.is_empty() => records::view_of(format, fields, &Record::default().to_json(), columns).map(drop),
        _ if !format.is_table() => Ok(()),
        _ if let Some(setting) = settings.given().needing_record() => {
            let problem = Message::about(setting, " has no column in a table".into());
            Err(Error::Setting(problem.and("; name its field in {fields}")))
        }
        Some(_) => Ok(()),
        None => Err(Error::setting(
            "a table needs its columns before the first row, and a pipe has none; name them with {fields}",
        )),
    }
}

impl Output {
    /// Opens without changing anything yet.
    pub fn open(claims: Claims, fields: &[String], input: Option<Preamble>, settings: &SettingLayers) -> Result<Self> {
        let format =
            if let Claims::Files { records, .. } = &claims { Format::of(records.path()) } else { Format::Json };
        check_view(format, fields, input.as_ref().map(|input| &input.columns[..]), settings)?;
        let sink = Sink::of_stream(Box::new(std::io::sink()));
        let mut output = Self { sink, function: None, input, view: None, format, journal: None, written: 0, failed: 0 };
        match claims {
            Claims::Files { records, journal, existing } => output.open_files(&records, journal, existing)?,
            Claims::Stream(stream) => output.sink = Sink::of_stream(stream),
            Claims::Function(take) => output.function = Some(take),
        }
        Ok(output)
    }

    fn open_files(
        &mut self,
        records: &files::Output,
        journal: Option<files::Output>,
        existing: Existing,
    ) -> Result<()> {
        let advice =
            (existing == Existing::Keep).then_some("give {resume} to go on with it, or {overwrite} to replace it");
        self.sink = Sink::open(records, advice)?;
        let Some(claim) = journal else { return Ok(()) };
        let is_empty = !sink::has_contents(records.path());
        if existing == Existing::Resume && !is_empty && !claim.path().exists() {
            let [path, journal_path] = [records.path(), claim.path()].map(|path| path.display());
            refuse!("{path} cannot be resumed: it is complete, or {journal_path} has been removed");
        }
        // Of a typed table that is not finished, the journal is all that there is.
        let is_alone = self.format.is_typed();
        let opened = self.journal.insert(Sink::open(&claim, advice.filter(|_| is_alone))?);
        if is_empty && !is_alone { opened.truncate() } else { Ok(()) }
    }

    /// Chooses the view for a model with this `usual` purpose, and gives the purpose that the `fields` ask for.
    pub fn suit(&mut self, usual: Option<Purpose>, fields: &[String]) -> Result<Option<Purpose>> {
        let columns = self.input.as_ref().map(|input| &input.columns[..]);
        if fields.is_empty() {
            let columns = columns.filter(|_| self.format.is_table());
            self.view = columns.map(|columns| View::beside_input(self.format, columns, added_columns(usual)));
            return Ok(None);
        }
        let mut blank = Record::default().to_json();
        let mut asked = fields.to_vec();
        // The input's own `labels` are meant, unless the model gives some.
        for (name, purpose) in records::FIELDS_OF_HEADS {
            if usual.is_some_and(|usual| usual != purpose) && columns.into_iter().flatten().any(|own| own == name) {
                blank.as_object_mut().and_then(|fields| fields.shift_remove(name));
                asked.retain(|field| field.trim() != name);
            }
        }
        self.view = Some(records::view_of(self.format, fields, &blank, columns)?);
        Ok(records::purpose_of_fields(&asked))
    }

    /// The file to read earlier records from, if there can be any, and its path.
    pub fn stored(&self) -> Result<Option<(File, PathBuf)>> {
        let Some((file, path)) = self.journal.as_ref().unwrap_or(&self.sink).stored() else { return Ok(None) };
        Ok(Some((file.try_clone()?, path.into())))
    }

    /// Notes that `record`, a stored line of `bytes`, is done.
    pub fn skip(&mut self, record: &Value, bytes: usize, entry: &Entry) -> Result<()> {
        self.journal.as_mut().unwrap_or(&mut self.sink).length += bytes as u64;
        if let (Some(view), true) = (&self.view, self.format.is_typed()) {
            self.sink.write(&view.line(record, Some(entry.values())))?;
        } else if let (Some(view), Some((file, path))) = (&self.view, self.sink.stored()) {
            let header = if self.written == 0 { view.header() } else { Vec::new() };
            let is_stored =
                |line: &Vec<u8>| texts::read_at(file, self.sink.length, line.len()).is_ok_and(|found| found == *line);
            // In an output of release 0.1, a row that could not be read has no cells.
            let lines = [Some(entry.values()), entry.keys.as_ref().ok()].map(|cells| view.line(record, cells));
            let Some(stored) = lines.into_iter().map(|line| [header.clone(), line].concat()).find(is_stored) else {
                let problem = Message::plain(format!("{} has been changed", path.display()));
                return Err(Error::Refused(problem.and(", or was written with other {fields}")));
            };
            self.sink.length += stored.len() as u64;
        }
        self.count(!record["error"].is_null());
        Ok(())
    }

    /// Drops whatever follows the rows that are done.
    pub fn begin(&mut self) -> Result<()> {
        self.journal.iter().chain([&self.sink]).try_for_each(Sink::truncate)?;
        match &self.view {
            Some(view) if self.written == 0 => self.sink.write(&view.header()),
            _ => Ok(()),
        }
    }

    /// A row that came as a `batch_line` of OpenAI's gets its response in place of a whole record.
    pub fn write(&mut self, record: &Record, entry: &Entry, batch_line: Option<BatchLine>) -> Result<()> {
        if let Some(take) = &mut self.function {
            return take(record).map(|()| self.count(record.error.is_some()));
        }
        let line = match (&self.view, batch_line) {
            (Some(view), _) => view.line(&record.to_json(), Some(entry.values())),
            (None, Some(line)) => (text::json::to_string(&line.output(record)) + "\n").into(),
            (None, None) => record.to_line().into(),
        };
        let mut written = self.sink.write(&line);
        if let (Ok(()), Some(journal)) = (&written, &mut self.journal) {
            written = journal.write(record.to_line().as_bytes());
        }
        if self.sink.stored().is_some() || self.journal.is_some() {
            let context = || Message::new("the batch has stopped; when there is room, go on with {resume}");
            written = written.map_err(|cause| Error::Context { context: context(), cause: cause.into() });
        }
        written?;
        self.count(record.error.is_some());
        Ok(())
    }

    fn count(&mut self, failed: bool) {
        self.written += 1;
        self.failed += usize::from(failed);
    }

    /// Says that every row has been written.
    pub fn end(&mut self, access: &Access) -> Result<()> {
        if let Some(view) = &self.view {
            let context =
                || Message::new("every record is in NAME.partial; {resume} goes on from that, also to another NAME");
            let finished = self.sink.finish(view, &self.input.take().unwrap_or_default(), access);
            finished.map_err(|cause| Error::Context { context: context(), cause: cause.into() })?;
        }
        let Some((_, path)) = self.journal.as_ref().and_then(Sink::stored) else { return Ok(()) };
        std::fs::remove_file(path).context(|| format!("{} cannot be removed", path.display()))
    }
}
