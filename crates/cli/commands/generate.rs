//! The main command: one prompt, one output. Batches and chats start here too.

use engine::{PartialSettings, Row, show_memory};
use ggml::Device;
use jobs::Setup;

use super::{batch, chat};
use crate::args::RunArgs;
use crate::exit::{Ending, Result, usage};
use crate::stdout::{print, print_line};
use crate::{explain, foreground, spelling};

pub fn run(args: &RunArgs) -> Result<Ending> {
    if args.list_devices {
        return list_devices().map(|()| Ending::Done);
    }
    let setup = match args.batch.batch {
        Some(_) => args.setup.for_rows()?,
        None if args.chat.conversation => args.setup.for_chats()?,
        None => args.setup.for_a_prompt()?,
    };
    setup.source()?;
    let given = setup.settings.given();
    // As in llama.cpp, -cnv -st with a prompt is one turn.
    let is_one_turn = args.chat.conversation && given.chat.is_some() && args.setup.prompt.is_given();
    let is_interactive = args.chat.is_interactive() && !is_one_turn;
    refuse_flags_without_effect(args, &given, is_interactive)?;

    match &args.batch.batch {
        Some(input) => return batch::run(args, input, setup),
        None if is_interactive => chat::run(args, &setup)?,
        None => run_one(args, &setup)?,
    }
    Ok(Ending::Done)
}

fn list_devices() -> Result<()> {
    for device in Device::all() {
        let free = show_memory(device.free_bytes());
        print_line(format!("{}: {} ({free} free)", device.name(), device.description()))?;
    }
    Ok(())
}

fn refuse_flags_without_effect(args: &RunArgs, given: &PartialSettings, is_interactive: bool) -> Result<()> {
    let is_batch = args.batch.batch.is_some();
    let prints_records = args.json || is_batch;
    // clap waives a flag's need for another that conflicts with a third, as --batch does with -p.
    if (args.output.is_some() || args.batch.shard.is_some()) && !is_batch {
        return Err(usage("-o (--output) and --shard need --batch; redirect stdout instead"));
    }
    if (args.batch.reading.is_given() || args.batch.labels.is_some()) && !is_batch {
        return Err(usage(
            "--encoding, --split and --labels need --batch; for one prompt, give each label with --continuation",
        ));
    }
    if args.batch.limit.is_some() && !is_batch {
        return Err(usage("--limit needs --batch; -n limits the tokens"));
    }
    if args.chat.has_affixes() && !is_interactive {
        return Err(usage("--in-prefix and --in-suffix need -i or -cnv"));
    }
    if args.batch.template.is_given() && !is_batch {
        return Err(usage("--template and --template-file need --batch; a chat's template is --chat-template"));
    }
    if !args.batch.fields.is_empty() && (!prints_records || is_interactive) {
        return Err(usage("--fields needs --batch, or --json with one prompt"));
    }
    if let Some(flag) = given.needing_record().map(spelling::as_flag).filter(|_| !prints_records) {
        return Err(usage(format!("{flag} needs --json, because the plain text has no place for them")));
    }
    if args.display_prompt && (prints_records || is_interactive) {
        return Err(usage(
            "--display-prompt is for the plain text of one prompt, and not for --json, --batch, -i or -cnv",
        ));
    }
    Ok(())
}

fn run_one(args: &RunArgs, setup: &Setup) -> Result<()> {
    let to_line = jobs::some_fields(&args.batch.fields)?;
    let prompt = args.setup.prompt.read()?;
    let engine = setup.load()?;
    let mut row = Row::text(&prompt);
    row.purpose = jobs::purpose_of_fields(&args.batch.fields);
    let prepared = engine.prepare(row)?;
    explain::before_running(args, &engine, &prepared);

    let mut has_printed = args.display_prompt;
    if args.display_prompt {
        print(&prompt)?;
    }
    let record = foreground::run(&engine, prepared, |text| {
        has_printed = true;
        if args.json { Ok(()) } else { print(text) }
    })?;
    if args.json {
        print(to_line(&record))?;
    } else if let Some(result) = record.plain_result() {
        print_line(result)?;
    } else if has_printed || record.error.is_none() {
        print("\n")?;
    }
    let record = record.into_result()?;
    if let Some(warning) = record.warning() {
        note!("warning: {}", warning.spelled(spelling::as_flag));
    }
    if !args.json && !record.alternatives.is_empty() {
        note!("note: only the best sequence is printed; --json gives the others");
    }
    for continuation in record.continuations.iter().flatten().filter(|_| !args.json) {
        note!("{:>6.1}%  {:?}", 100.0 * continuation.probability, continuation.text);
    }
    note!("{}", explain::speed(&record));
    // Unless it has files to write, unmapping and freeing is the system's job from here.
    if !args.setup.model.saved.is_any_written() {
        std::mem::forget(engine);
    }
    Ok(())
}
