//! The main command: one prompt, one output. Batches and chats start here too.

use anyhow::{Result, bail};
use clap::ArgMatches;
use clap::parser::ValueSource;
use dataset::{Format, View};
use engine::{Record, Row, SettingLayers};
use ggml::Device;
use indicatif::HumanBytes;

use super::{batch, chat};
use crate::args::{RunArgs, Setup};
use crate::exit::usage;
use crate::stdout::{print, print_line};
use crate::{explain, foreground, spelling};

pub fn run(args: &RunArgs, matches: &ArgMatches) -> Result<()> {
    if args.list_devices {
        return list_devices();
    }
    let setup = &args.setup;
    let is_batch = args.batch.batch.is_some();
    let settings = setup.settings(matches, is_batch)?;
    setup.model.check_names_model()?;
    if !is_batch && !args.chat.conversation {
        Setup::check_reasoning_applies(&settings)?;
    }
    // As in llama.cpp, -cnv -st with a prompt is one turn.
    let has_prompt = setup.prompt.prompt.is_some() || setup.prompt.file.is_some();
    let is_one_turn = args.chat.conversation && setup.settings.chat && has_prompt;
    let is_interactive = args.chat.is_interactive() && !is_one_turn;
    refuse_flags_without_effect(args, matches, is_interactive)?;

    match &args.batch.batch {
        Some(input) => batch::run(args, input, settings),
        None if is_interactive => chat::run(args, settings),
        None => run_one(args, settings),
    }
}

fn list_devices() -> Result<()> {
    for device in Device::all() {
        let free = HumanBytes(device.free_bytes() as u64);
        print_line(format!("{}: {} ({free} free)", device.name(), device.description()))?;
    }
    Ok(())
}

fn refuse_flags_without_effect(args: &RunArgs, matches: &ArgMatches, is_interactive: bool) -> Result<()> {
    let is_batch = args.batch.batch.is_some();
    let prints_records = args.json || is_batch;
    // clap waives a flag's need for another that conflicts with a third, as --batch does with -p.
    let names_a_shard = matches.value_source("shard") == Some(ValueSource::CommandLine);
    if (args.output.is_some() || names_a_shard) && !is_batch {
        return Err(usage("-o (--output) and --shard need --batch; redirect stdout instead"));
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
    if let Some(flag) = args.setup.settings.flag_needing_record().filter(|_| !prints_records) {
        return Err(usage(format!("{flag} needs --json, because the plain text has no place for them")));
    }
    if args.display_prompt && (prints_records || is_interactive) {
        return Err(usage(
            "--display-prompt is for the plain text of one prompt, and not for --json, --batch, -i or -cnv",
        ));
    }
    Ok(())
}

fn run_one(args: &RunArgs, settings: SettingLayers) -> Result<()> {
    let view = View::of_fields(Format::Json, &args.batch.fields, &Record::default().to_json(), Some(&[]));
    let view = view.map_err(|error| usage(format!("--fields: {error}")))?;
    let prompt = args.setup.prompt.read()?;
    let engine = args.setup.model.builder()?.settings(settings).load()?;
    let prepared = engine.prepare(Row::text(&prompt))?;
    explain::before_running(args, &engine, &prepared);

    let mut has_printed = args.display_prompt;
    if args.display_prompt {
        print(&prompt)?;
    }
    let record = foreground::run(&engine, prepared, |text| {
        has_printed = true;
        if args.json { Ok(()) } else { print(text) }
    })?;
    if !args.batch.fields.is_empty() {
        print(view.line(&record.to_json(), None))?;
    } else if args.json {
        print(record.to_line())?;
    } else if has_printed || record.error.is_none() {
        print("\n")?;
    }
    if let Some(error) = &record.error {
        bail!("{error}");
    }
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
