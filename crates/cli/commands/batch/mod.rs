//! `--batch`: many rows through one loaded model, with their records in input order.

mod input;
mod output;
mod reader;
mod resume;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use dataset::{Answers, Call, Entry};
use engine::{Engine, Event, Listener, Prepared, Record, Running, SettingLayers, TemplateAllocator};
use indicatif::ProgressBar;
use text::Tokenizer;

use self::input::Input;
use self::output::{Claims, Output};
use self::reader::{Reader, Readiness};
use self::resume::Resumption;
use crate::args::RunArgs;
use crate::data_file::DataFile;
use crate::exit::Exit;
use crate::log::Warnings;
use crate::{explain, log, rows, signals, spelling};

/// How many finished records may wait behind a slow row, for each row that runs.
const WAITING_PER_ROW: usize = 16;
/// While rows run, a pipe is asked for more this often.
const PIPE_INTERVAL: Duration = Duration::from_millis(10);
/// Once chat templates that had to be stopped hold this much memory, the batch ends.
const MAX_ABANDONED_BYTES: usize = 512 << 20;

/// A row whose record has not been written.
struct Slot {
    entry: Entry,
    call: Option<Call>,
    /// The one that the row runs with.
    tokenizer: Option<Arc<Tokenizer>>,
    /// `None` until the row has ended.
    record: Option<Box<Record>>,
    running: Option<Running>,
}

/// A row that has ended, and its place in the output.
struct Ended {
    place: usize,
    record: Box<Record>,
}

struct Batch<'a> {
    args: &'a RunArgs,
    engine: Engine,
    input: Input,
    output: Output,
    reader: Reader,
    /// In input order, from the first row that has not been written.
    slots: VecDeque<Slot>,
    /// How many of them the engine has.
    unfinished: usize,
    on_end: Sender<Ended>,
    ended: Receiver<Ended>,
    tokens: usize,
    warnings: Warnings,
    bar: ProgressBar,
}

pub fn run(args: &RunArgs, path: &Path, settings: SettingLayers) -> Result<()> {
    let flags = &args.batch;
    crate::input::note(path)?;
    let claims = Claims::new(args)?;
    let recipe = flags.template.recipe(&args.setup.prompt, Answers::None)?;
    let file = DataFile::new(path, &recipe);
    let mut total = None;
    let mut columns = None;
    if file.is_file() {
        let total = total.insert(0);
        columns = Some(file.survey(|entry| {
            *total += u64::from(flags.shard.takes(entry.ordinal));
            Ok(())
        })?);
    }
    let mut output = Output::open(args, &claims, columns.as_deref())?;
    let engine =
        args.setup.model.builder()?.settings(settings).parallel(flags.parallel.into()).record_hashes().load()?;
    let seed = rows::base_seed(args.setup.settings.seed);
    let mut reader = Reader { recipe, base_seed: seed.unwrap_or_else(rand::random) };
    let mut input = Input::open(file, flags.shard);
    let _signals = signals::defer();
    if flags.resume {
        let resumption =
            Resumption { engine: &engine, input: &mut input, reader: &mut reader, is_seed_unknown: seed.is_none() };
        resumption.skip_done(&mut output)?;
        note!("resuming after {} rows", output.written);
    }
    output.begin()?;

    let bar = log::rows_bar(String::new(), output.written, total);
    let (on_end, ended) = mpsc::channel();
    let slots = VecDeque::new();
    let warnings = Warnings::default();
    Batch { args, engine, input, output, reader, slots, unfinished: 0, on_end, ended, tokens: 0, warnings, bar }.run()
}

fn is_memory_lost() -> bool {
    TemplateAllocator::abandoned_bytes() > MAX_ABANDONED_BYTES
}

impl Batch<'_> {
    fn run(mut self) -> Result<()> {
        let began = Instant::now();
        while !self.input.ended || !self.slots.is_empty() {
            if is_memory_lost() && self.slots.is_empty() {
                bail!("chat templates that were stopped have filled the memory; mend them, or go on with --resume");
            }
            self.start_rows()?;
            let collected = self.collect();
            self.write_records()?;
            if signals::is_interrupted() {
                return Err(Exit::Interrupted.into());
            }
            collected?;
        }
        self.bar.finish_and_clear();
        self.output.end()?;
        let Output { written, failed, .. } = self.output;
        let seconds = began.elapsed().as_secs_f64();
        let generated = format!("{} tokens generated ({:.1} tokens/s)", self.tokens, self.tokens as f64 / seconds);
        note!("{written} rows in {seconds:.1} s: {generated}, {} computed", self.engine.tokens_computed()?);
        if failed > 0 {
            return Err(Exit::Failed(format!("{failed} of {written} rows failed; see `error` in their records")).into());
        }
        Ok(())
    }

    /// The engine gets twice the rows that it runs, so that it has the next one at hand whenever one ends.
    fn has_room(&self) -> bool {
        let parallel = usize::from(self.args.batch.parallel);
        self.unfinished < 2 * parallel && self.slots.len() < WAITING_PER_ROW * parallel && !is_memory_lost()
    }

    fn start_rows(&mut self) -> Result<()> {
        let mut group = Vec::new();
        let mut indices = Vec::new();
        while self.has_room() && group.len() < self.args.batch.parallel.into() && !signals::is_interrupted() {
            let Some(entry) = self.input.next(self.slots.is_empty())? else { break };
            // Compiling a constraint can take seconds, and no record is half written meanwhile.
            let _signals = signals::allow();
            let (readiness, call) = self.reader.read(&self.engine, &entry);
            let mut slot = Slot { entry, call, tokenizer: None, record: None, running: None };
            match readiness {
                Readiness::Failed(record) => slot.record = Some(record),
                Readiness::Ready { prepared, .. } => {
                    slot.tokenizer = Some(prepared.tokenizer().clone());
                    indices.push(self.slots.len());
                    group.push(self.with_listener(*prepared));
                    self.unfinished += 1;
                }
            }
            self.slots.push_back(slot);
        }
        if !group.is_empty() {
            for (index, running) in indices.into_iter().zip(self.engine.start(group)) {
                self.slots[index].running = Some(running);
            }
        }
        Ok(())
    }

    /// For the row that takes the next slot.
    fn with_listener(&self, prepared: Prepared) -> (Prepared, Listener) {
        explain::before_running(self.args, &self.engine, &prepared);
        let place = self.output.written + self.slots.len();
        let on_end = self.on_end.clone();
        let listener = move |event| {
            if let Event::Done(record) = event {
                // If nobody listens, the batch has ended for another reason.
                let _ = on_end.send(Ended { place, record });
            }
        };
        (prepared, Box::new(listener))
    }

    /// Takes the records of rows that have ended. It waits for one, unless there may be more to read.
    fn collect(&mut self) -> Result<()> {
        let may_read = self.has_room() && !self.input.ended;
        let mut next = match (self.unfinished, may_read) {
            (0, _) => None,
            (_, false) => self.ended.recv().ok(),
            (_, true) if self.input.is_file => self.ended.try_recv().ok(),
            (_, true) => self.ended.recv_timeout(PIPE_INTERVAL).ok(),
        };
        while let Some(Ended { place, mut record }) = next {
            // These are no fault of the row's, so it gets no record, and --resume runs it again.
            if let Some(cause @ (engine::Error::Pass(_) | engine::Error::Stopped)) = record.cause() {
                bail!("{cause}");
            }
            let slot = &mut self.slots[place - self.output.written];
            if let Some(error) = &mut record.error {
                *error = format!("{}: {error}", slot.entry.place());
            }
            slot.record = Some(record);
            self.unfinished -= 1;
            next = self.ended.try_recv().ok();
        }
        Ok(())
    }

    /// Writes the records whose turn has come.
    fn write_records(&mut self) -> Result<()> {
        while let Some(Slot { entry, call, tokenizer, record: Some(record), .. }) =
            self.slots.pop_front_if(|slot| slot.record.is_some())
        {
            if let Some(error) = &record.error {
                self.warnings.add(error);
            } else if let Some(warning) = record.warning() {
                self.warnings.add(&format!("{}: {}", entry.place(), warning.spelled(spelling::as_key_and_flag)));
            }
            self.output.write(&record, &entry, call.map(|call| call.output(&record, tokenizer)))?;
            self.tokens += record.tokens.len();
            self.bar.inc(1);
        }
        Ok(())
    }
}
