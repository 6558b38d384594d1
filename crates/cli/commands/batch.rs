//! `--batch`.

use std::path::Path;

use jobs::{Batch, Existing, RecordsTo, RowsFrom, Setup, Summary};

use crate::args::{RunArgs, listed_labels};
use crate::exit::{Ending, Result};
use crate::stdout::Stdout;
use crate::{explain, input};

pub fn run(args: &RunArgs, path: &Path, setup: Setup) -> Result<Ending> {
    let flags = &args.batch;
    let input = if path == "-" { RowsFrom::Stream(Box::new(input::stdin()?)) } else { RowsFrom::File(path.into()) };
    let output = match args.output.clone().filter(|path| path != "-") {
        Some(path) if flags.resume => RecordsTo::File(path, Existing::Resume),
        Some(path) if flags.overwrite => RecordsTo::File(path, Existing::Overwrite),
        Some(path) => RecordsTo::File(path, Existing::Keep),
        None => RecordsTo::Stream(Box::new(Stdout)),
    };
    let mut batch = Batch::new(input, output);
    batch.template = flags.template.source(&args.setup.prompt)?;
    batch.fields = flags.fields.clone();
    batch.reading = flags.reading.reading();
    batch.labels = flags.labels.as_deref().map(listed_labels).unwrap_or_default();
    batch.limit = flags.limit;
    batch.shard = flags.shard.unwrap_or_default();
    let summary = batch.run(&flags.parallel.apply(setup), |engine, row| explain::before_running(args, engine, row))?;

    let Summary { rows, failed, tokens_generated, tokens_computed, time, .. } = summary;
    let seconds = time.as_secs_f64();
    let generated = format!("{tokens_generated} tokens generated ({:.1} tokens/s)", tokens_generated as f64 / seconds);
    let work = if tokens_generated > 0 {
        format!("{generated}, {tokens_computed}")
    } else {
        format!("{tokens_computed} tokens")
    };
    note!("{rows} rows in {seconds:.1} s: {work} computed");
    Ok(Ending::failed_if(failed > 0, format!("{failed} of {rows} rows failed; see `error` in their records")))
}
