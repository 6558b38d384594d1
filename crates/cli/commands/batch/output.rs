//! Where records go, and in what form.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use dataset::{Entry, Format, View};
use engine::Record;
use files::Kind;
use serde_json::Value;

use crate::args::RunArgs;
use crate::exit::usage;
use crate::input::{self, LEDGER};
use crate::sink::{self, Sink};

/// What a table has beside the input's columns.
const ADDED_COLUMNS: [&str; 3] = ["text", "finish_reason", "error"];

/// The files that a batch may write.
#[derive(Default)]
pub struct Claims {
    /// `None` is stdout.
    records: Option<files::Output>,
    journal: Option<files::Output>,
}

impl Claims {
    pub fn new(args: &RunArgs) -> Result<Self> {
        let Some(path) = args.output.as_deref().filter(|path| *path != "-") else { return Ok(Self::default()) };
        let kind = sink::kind_of(path);
        let records = if args.batch.resume { LEDGER.claim_to_continue(path, kind) } else { LEDGER.claim(path, kind) }?;
        let has_view = kind == Kind::Table || !args.batch.fields.is_empty();
        let can_be_resumed = path.is_file() || !path.exists();
        let journal =
            (has_view && can_be_resumed).then(|| LEDGER.claim(&path.with_added_extension("partial"), Kind::Journal));
        Ok(Self { records: Some(records), journal: journal.transpose()? })
    }
}

pub struct Output {
    sink: Sink,
    /// `None` for whole records.
    view: Option<View>,
    /// A view leaves out what `--resume` must check, so until the batch has ended its whole records go here too.
    journal: Option<Sink>,
    pub written: usize,
    pub failed: usize,
}

fn view(args: &RunArgs, columns: Option<&[String]>) -> Result<Option<View>> {
    let format = args.output.as_deref().map_or(Format::Json, Format::of);
    let fields = &args.batch.fields;
    match columns {
        _ if !fields.is_empty() => {
            let view = View::of_fields(format, fields, &Record::default().to_json(), columns);
            Ok(Some(view.map_err(|error| usage(format!("--fields: {error}")))?))
        }
        _ if !format.is_table() => Ok(None),
        _ if let Some(flag) = args.setup.settings.flag_needing_record() => {
            Err(usage(format!("a table has no column for {flag}; name its field in --fields")))
        }
        Some(columns) => Ok(Some(View::beside_input(format, columns, &ADDED_COLUMNS))),
        None => {
            Err(usage("a table needs its columns before the first row, and a pipe has none; name them with --fields"))
        }
    }
}

impl Output {
    /// Opens without changing anything yet. `columns` are the input's, if they are known.
    pub fn open(args: &RunArgs, claims: &Claims, columns: Option<&[String]>) -> Result<Self> {
        let flags = &args.batch;
        let view = view(args, columns)?;
        let advice = "give --resume to go on with it, or --overwrite to replace it";
        let sink = Sink::open(claims.records.as_ref(), (!flags.resume && !flags.overwrite).then_some(advice))?;
        let mut journal = None;
        if let (Some((file, path)), Some(claim)) = (sink.stored(), &claims.journal) {
            let journal_path = claim.path();
            let is_empty = file.metadata()?.len() == 0;
            if flags.resume && !is_empty && !journal_path.exists() {
                let [path, journal_path] = [path, journal_path].map(|path| path.display());
                bail!("{path} cannot be resumed: it is complete, or {journal_path} has been removed");
            }
            let opened = journal.insert(Sink::open(Some(claim), None)?);
            if is_empty {
                opened.truncate()?;
            }
        }
        Ok(Self { sink, view, journal, written: 0, failed: 0 })
    }

    /// The file to read earlier records from, if there can be any, and its path.
    pub fn stored(&self) -> Result<Option<(File, PathBuf)>> {
        let Some((file, path)) = self.journal.as_ref().unwrap_or(&self.sink).stored() else { return Ok(None) };
        Ok(Some((file.try_clone()?, path.clone())))
    }

    /// Notes that `record`, a stored line of `bytes`, is done.
    pub fn skip(&mut self, record: &Value, bytes: usize, entry: &Entry) -> Result<()> {
        self.journal.as_mut().unwrap_or(&mut self.sink).length += bytes as u64;
        if let (Some(view), Some((file, path))) = (&self.view, self.sink.stored()) {
            let header = if self.written == 0 { view.header() } else { Vec::new() };
            let is_stored =
                |line: &Vec<u8>| input::read_at(file, self.sink.length, line.len()).is_ok_and(|found| found == *line);
            // In an output of release 0.1, a row that could not be read has no cells.
            let lines = [Some(entry.values()), entry.keys.as_ref().ok()].map(|cells| view.line(record, cells));
            let Some(stored) = lines.into_iter().map(|line| [header.clone(), line].concat()).find(is_stored) else {
                bail!("{} has been changed, or was written with other --fields", path.display());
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

    /// `for_openai` is the line that takes the place of a whole record, if the row was a request of OpenAI's.
    pub fn write(&mut self, record: &Record, entry: &Entry, for_openai: Option<Value>) -> Result<()> {
        let line = match (&self.view, for_openai) {
            (Some(view), _) => view.line(&record.to_json(), Some(entry.values())),
            (None, Some(line)) => (text::json::to_string(&line) + "\n").into(),
            (None, None) => record.to_line().into(),
        };
        let mut written = self.sink.write(&line);
        if let (Ok(()), Some(journal)) = (&written, &mut self.journal) {
            written = journal.write(record.to_line().as_bytes());
        }
        if self.sink.stored().is_some() {
            written = written.context("the batch has stopped; when there is room, go on with --resume");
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
    pub fn end(&self) -> Result<()> {
        let Some((_, path)) = self.journal.as_ref().and_then(Sink::stored) else { return Ok(()) };
        std::fs::remove_file(path).with_context(|| format!("{} cannot be removed", path.display()))
    }
}
