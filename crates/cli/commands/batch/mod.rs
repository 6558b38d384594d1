//! `--batch`: many rows through one loaded model, with their records in input order.

mod input;
mod output;
mod rows;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail};
use decode::Event;

use self::input::{Input, Shard};
use self::output::Output;
pub use self::rows::derive_seed;
use self::rows::{Entry, Reader};
use crate::args::RunArgs;
use crate::engine::{Engine, Prepared};
use crate::exit::Exit;
use crate::record::Record;
use crate::settings::Resolver;
use crate::{files, log, memory, signals};

/// How many finished records may wait behind a slow row, for each row that runs.
const WAITING_PER_ROW: usize = 16;
const WARNINGS_SHOWN: usize = 10;
/// Once chat templates that had to be stopped hold this much memory, the batch ends.
const MAX_ABANDONED_BYTES: usize = 512 << 20;

#[derive(clap::Args)]
#[group(id = "batch-flags")]
#[command(next_help_heading = "Batch")]
pub struct Args {
    /// Run each row of a JSON Lines file, or each line of a .txt file; - is stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "file"])]
    pub batch: Option<PathBuf>,
    /// The most rows that run at once; fewer do if their cache would not fit
    #[arg(long, value_name = "N", env = "LLAMA_ARG_N_PARALLEL", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=4096))]
    parallel: u16,
    /// Go on with an output that was cut short
    #[arg(long, requires = "output")]
    resume: bool,
    /// Replace an output that exists
    #[arg(long, requires = "output", conflicts_with = "resume")]
    overwrite: bool,
    /// Run only every Nth row, from the Ith on
    #[arg(long, value_name = "I/N", default_value = "1/1", hide_default_value = true, requires = "batch")]
    shard: Shard,
}

/// A row whose record has not been written.
struct Slot {
    line: usize,
    record: Record,
    /// While it runs, the memory set aside for it.
    reserved: Option<usize>,
}

struct Run {
    engine: Engine,
    input: Input,
    output: Output,
    reader: Reader,
    parallel: usize,
    slots: VecDeque<Slot>,
    /// A row that is waiting for memory.
    held: Option<Entry>,
    has_been_short: bool,
    tokens: usize,
    warnings: usize,
    bar: indicatif::ProgressBar,
}

pub fn run(args: &RunArgs, path: &Path, resolver: Resolver) -> Result<()> {
    let (flags, model) = (&args.batch, &args.setup.model);
    args.output.iter().try_for_each(|output| files::protect(output, &[path]))?;
    let total = input::count_rows(path, flags.shard)?;
    let mut output = Output::open(args.output.as_deref(), flags.resume || flags.overwrite)?;
    let mut engine = Engine::load(model, resolver)?;
    engine.record_hashes();
    let seed = u64::try_from(args.setup.settings.seed).ok();
    let mut reader = Reader {
        plain_text: input::is_plain_text(path),
        base_seed: seed.map_or_else(rand::random, |seed| (seed ^ seed >> 32) as u32),
    };
    let (mut input, _signals) = (Input::open(path, flags.shard), signals::defer());
    if flags.resume {
        output.skip_done(&mut engine, &mut input, &mut reader, seed.is_none())?;
        note!("resuming after {} rows", output.written);
    }
    output.truncate()?;

    let template = if total.is_some() {
        "{wide_bar} {pos}/{len} rows, {per_sec}, {eta} left"
    } else {
        "{spinner} {pos} rows, {per_sec}"
    };
    let (began, bar) = (Instant::now(), log::bar(template, String::new(), total).with_position(output.written as u64));
    bar.reset_eta();
    let parallel = flags.parallel.into();
    let mut run = Run {
        engine,
        input,
        output,
        reader,
        parallel,
        slots: VecDeque::new(),
        held: None,
        has_been_short: false,
        tokens: 0,
        warnings: 0,
        bar,
    };
    while !run.input.ended || !run.slots.is_empty() || run.held.is_some() {
        if is_memory_lost() && run.slots.is_empty() {
            bail!("chat templates that were stopped have filled the memory; mend them, or go on with --resume");
        }
        run.admit(args)?;
        run.step()?;
    }
    run.bar.finish_and_clear();
    let (Output { written, failed, .. }, seconds) = (run.output, began.elapsed().as_secs_f64());
    let computed = run.engine.scheduler.session().rows_computed();
    note!(
        "{written} rows in {seconds:.1} s: {} tokens generated ({:.1} tokens/s), {computed} computed",
        run.tokens,
        run.tokens as f64 / seconds
    );
    if failed > 0 {
        Err(Exit::Failed(format!("{failed} of {written} rows failed; see `error` in their records")).into())
    } else {
        Ok(())
    }
}

fn is_memory_lost() -> bool {
    text::TemplateAllocator::abandoned_bytes() > MAX_ABANDONED_BYTES
}

impl Run {
    /// Starts rows while there are places and memory for them.
    fn admit(&mut self, args: &RunArgs) -> Result<()> {
        while self.engine.scheduler.running() < self.parallel && self.slots.len() < WAITING_PER_ROW * self.parallel {
            if is_memory_lost() || signals::is_interrupted() {
                break;
            }
            let entry = match self.held.take() {
                Some(entry) => entry,
                None => {
                    let Some(line) = self.input.next(self.slots.is_empty())? else { break };
                    // Compiling a constraint can take seconds, and no record is half written meanwhile.
                    let _signals = signals::allow();
                    self.reader.read(&mut self.engine, &line)
                }
            };
            let reserved: usize = self.slots.iter().filter_map(|slot| slot.reserved).sum();
            let needed = entry.prepared.as_ref().map_or(0, |prepared| prepared.bytes);
            let Some(spare) = self.engine.memory.checked_sub(reserved + needed) else {
                if !std::mem::replace(&mut self.has_been_short, true) {
                    let (running, all) = (self.engine.scheduler.running(), memory::show(needed * self.parallel));
                    self.bar.suspend(|| {
                        note!("note: memory holds {running} rows at once; -np {} would need up to {all}", self.parallel)
                    });
                }
                self.held = Some(entry);
                break;
            };
            self.engine.scheduler.trim_recent(spare / self.engine.bytes_per_token);
            let (line, id) = (entry.line, self.output.written + self.slots.len());
            self.slots.push_back(match entry.prepared {
                Err(record) => Slot { line, record, reserved: None },
                Ok(prepared) => {
                    super::generate::explain(args, &self.engine, &prepared);
                    let Prepared { request, mut record, bytes } = prepared;
                    record.error =
                        self.engine.scheduler.submit(id, request).err().map(|error| format!("line {line}: {error}"));
                    Slot { line, reserved: record.error.is_none().then_some(bytes), record }
                }
            });
        }
        Ok(())
    }

    /// Runs one pass, and writes the records whose turn has come.
    fn step(&mut self) -> Result<()> {
        for event in self.engine.scheduler.step()? {
            if let Event::Done(id, completion) = event {
                let slot = &mut self.slots[id - self.output.written];
                slot.record.complete(completion);
                slot.record.error = slot.record.error.take().map(|error| format!("line {}: {error}", slot.line));
                slot.reserved = None;
            }
        }
        while let Some(Slot { line, record, .. }) = self.slots.pop_front_if(|slot| slot.reserved.is_none()) {
            if let Some(warning) =
                record.error.clone().or(record.warning().map(|warning| format!("line {line}: {warning}")))
            {
                self.warnings += 1;
                if self.warnings <= WARNINGS_SHOWN {
                    let last =
                        if self.warnings == WARNINGS_SHOWN { " (any more show only in the records)" } else { "" };
                    self.bar.suspend(|| note!("warning: {warning}{last}"));
                }
            }
            self.output.write(&record)?;
            self.tokens += record.tokens.len();
            self.bar.inc(1);
        }
        if signals::is_interrupted() { Err(Exit::Interrupted.into()) } else { Ok(()) }
    }
}
