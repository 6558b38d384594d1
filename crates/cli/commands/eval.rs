//! `runner eval`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use jobs::{Bound, Contender, Evaluation, Labels};

use crate::args::variation::{self, Side};
use crate::args::{Parallel, ReadingArgs, SetupArgs, TemplateArgs, listed_labels};
use crate::exit::{Ending, Result, usage};
use crate::{observer, stdout};

/// The flags that hold for all set-ups, wherever they stand.
const FOR_ALL: &[&str] = &[
    "--expect",
    "--labels",
    "--corpus",
    "--encoding",
    "--split",
    "--limit",
    "--group-by",
    "--margin",
    "--json",
    "--min",
    "--max",
    "--output",
    "--overwrite",
    "--fields",
    "--report",
];

#[derive(clap::Args)]
#[allow(rustdoc::broken_intra_doc_links, reason = "these comments are the help")]
pub struct Args {
    /// The rows with their right answers: a JSON Lines, JSON, CSV, TSV, Parquet, Arrow or .xlsx file, or a datasets folder
    data: PathBuf,
    /// The column of right answers, or a path such as answers.text[0]; by default `completion`, or the last of `messages`
    #[arg(long, value_name = "COLUMN")]
    expect: Option<String>,
    /// Choose the likeliest of these instead of generating; auto is the right answers' values, and a JSON list works too
    #[arg(long, value_name = "A,B|auto")]
    labels: Option<String>,
    /// For an embedder, further passages to search: the lines of a .txt file, or the column `text` of some rows
    #[arg(long, value_name = "FILE")]
    corpus: Option<PathBuf>,
    #[command(flatten)]
    template: TemplateArgs,
    #[command(flatten)]
    reading: ReadingArgs,
    /// Start another set-up: the first, with the flags after this one changed
    #[arg(long)]
    vs: bool,
    /// Take the answers from these outputs of --batch on the same rows, instead of running a model
    #[arg(long, value_name = "FILE", num_args = 1..)]
    records: Vec<PathBuf>,
    /// Take only the first N rows, for a quick look
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Also give the figures for each value of this column
    #[arg(long, value_name = "COLUMN")]
    group_by: Option<String>,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Exit with 3 if a set-up is below this, as in accuracy=0.9; may be repeated
    #[arg(long, value_name = "METRIC=X", value_delimiter = ',')]
    min: Vec<Bound>,
    /// Exit with 3 if a set-up is above this, as in loss=0.5
    #[arg(long, value_name = "METRIC=X", value_delimiter = ',')]
    max: Vec<Bound>,
    /// Exit with 3 if a set-up is worse than the first by more than this, as in accuracy=0.02
    #[arg(long, value_name = "METRIC=X", value_delimiter = ',')]
    margin: Vec<Bound>,
    /// Keep each set-up's record for each row here; a .csv, .tsv, .parquet or .xlsx file gets a table
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "output")]
    overwrite: bool,
    /// Keep only these fields of each record there, and these columns of its row
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "output")]
    fields: Vec<String>,
    /// Write one HTML page with curves, confusion matrices and the rows that changed
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    parallel: Parallel,
    #[command(flatten)]
    setup: SetupArgs,
}

pub fn run(words: &[OsString]) -> Result<Ending> {
    let sides = variation::sides::<Args>(words, FOR_ALL);
    let args = &sides[0].args;
    if args.output.as_ref().is_some_and(|path| path == "-") {
        return Err(usage("-o needs a file of its own"));
    }
    let mut evaluation = Evaluation::new(&args.data);
    evaluation.expect = args.expect.clone();
    evaluation.labels = args
        .labels
        .as_deref()
        .map(|text| if text == "auto" { Labels::Auto } else { Labels::Listed(listed_labels(text)) });
    evaluation.reading = args.reading.reading();
    evaluation.corpus = args.corpus.clone();
    evaluation.limit = args.limit;
    evaluation.group_by = args.group_by.clone();
    evaluation.command = command_line(words);
    evaluation.margins = args.margin.clone();
    evaluation.min = args.min.clone();
    evaluation.max = args.max.clone();
    evaluation.output = args.output.clone();
    evaluation.overwrite = args.overwrite;
    evaluation.fields = args.fields.clone();
    evaluation.page = args.report.clone();
    evaluation.access = observer::access();
    for (index, side) in sides.iter().enumerate() {
        evaluation.contenders.push(contender(side, index == 0)?);
    }
    let findings = evaluation.run()?;
    stdout::report(if args.json { findings.report.to_json().to_string() } else { findings.table() })?;
    findings.write_page()?;
    Ok(Ending::failed_if(!findings.shortfalls.is_empty(), findings.shortfalls.join("\n")))
}

/// For a shell, and without the token for the hub.
fn command_line(words: &[OsString]) -> Option<String> {
    let shown = words[1..].iter().filter(|word| !variation::is_one_of(word, &["--hf-token"]));
    let shown: Vec<_> = shown.map(|word| word.to_string_lossy()).collect();
    shlex::try_join(["runner"].into_iter().chain(shown.iter().map(AsRef::as_ref))).ok()
}

fn contender(Side { args, own }: &Side<Args>, is_first: bool) -> Result<Contender> {
    if own.is_empty() && !is_first {
        return Err(usage("--vs needs the flags that make another set-up after it, such as --no-lora"));
    }
    if args.setup.prompt.is_given() {
        return Err(usage("eval takes its prompts from the rows, and has no use for -p or -f; see --template"));
    }
    if !args.records.is_empty() {
        // The first set-up's flags may be meant for those that follow.
        let may_be_inherited = |word| is_first && args.vs && !variation::is_one_of(word, &["--model", "--hf-repo"]);
        if let Some(word) =
            own.iter().find(|word| !variation::is_one_of(word, &["--records"]) && !may_be_inherited(word))
        {
            let flag = word.to_string_lossy().split('=').next().unwrap_or_default().to_owned();
            return Err(usage(format!("--records runs no model, so it has no use for {flag}")));
        }
        return Ok(Contender::Records(args.records.clone()));
    }
    let shown = |word: &OsString| format!(" {:.40}", word.to_string_lossy().replace(char::is_control, " "));
    Ok(Contender::Model {
        setup: args.parallel.apply(args.setup.for_rows()?).into(),
        template: args.template.source(&args.setup.prompt)?,
        remark: own.iter().filter(|word| !is_first && !variation::names_weights(word)).map(shown).collect(),
    })
}
