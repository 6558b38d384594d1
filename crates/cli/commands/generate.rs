//! The main job: one prompt, one output. Batches and chats start here too.

use std::path::Path;

use anyhow::{Result, bail};
use clap::ArgMatches;
use clap::parser::ValueSource;

use super::{batch, chat};
use crate::args::RunArgs;
use crate::engine::{self, Engine, Prepared};
use crate::exit::usage;
use crate::files::print;
use crate::row::{Prompt, Row};
use crate::settings::Resolver;

pub fn run(args: &RunArgs, matches: &ArgMatches) -> Result<()> {
    if args.list_devices {
        return engine::list_devices();
    }
    let setup = &args.setup;
    let resolver = Resolver::new(&setup.settings, &setup.prompt, matches)?;
    setup.model.source.name()?;
    resolver.check_flags(setup.model.model_draft.is_some(), args.batch.batch.is_some())?;
    let is_batch = args.batch.batch.is_some();
    // As in llama.cpp, -cnv -st with a prompt is one turn.
    let is_one_turn =
        args.chat.conversation && setup.settings.chat && (setup.prompt.prompt.is_some() || setup.prompt.file.is_some());
    let is_interactive = args.chat.is_interactive() && !is_one_turn;
    let prints_records = args.json || is_batch;
    if !is_batch && !args.chat.conversation {
        resolver.check_reasoning_applies()?;
    }
    let names_a_shard = matches.value_source("shard") == Some(ValueSource::CommandLine);
    let without_effect = [
        // clap waives a flag's need for another that conflicts with a third, as --batch does with -p.
        (
            (args.output.is_some() || names_a_shard) && !is_batch,
            "-o (--output) and --shard need --batch; redirect stdout instead",
        ),
        (args.chat.has_affixes() && !is_interactive, "--in-prefix and --in-suffix need -i or -cnv"),
        (
            setup.settings.logprobs && !prints_records,
            "--logprobs needs --json, because the plain text has no place for them",
        ),
        (
            args.display_prompt && (prints_records || is_interactive),
            "--display-prompt is for the plain text of one prompt, and not for --json, --batch, -i or -cnv",
        ),
    ];
    if let Some((_, why)) = without_effect.into_iter().find(|(found, _)| *found) {
        return Err(usage(why));
    }
    if let Some(input) = &args.batch.batch {
        return batch::run(args, input, resolver);
    }
    if is_interactive {
        return chat::run(args, Engine::load(&setup.model, resolver)?);
    }
    let text = setup.prompt.read()?;
    let mut engine = Engine::load(&setup.model, resolver)?;
    let prepared = engine.prepare(&Row::new(Prompt::Text(text.clone())), Path::new(""), rand::random)?;
    explain(args, &engine, &prepared);

    let mut started = args.display_prompt && !args.json;
    if started {
        print(&text)?;
    }
    let record = engine.run(prepared, |text| {
        started = true;
        if args.json { Ok(()) } else { print(text) }
    })?;
    if args.json {
        print(record.to_line())?;
    } else if started || record.error.is_none() {
        print("\n")?;
    }
    if let Some(error) = &record.error {
        bail!("{error}");
    }
    record.warning().inspect(|warning| note!("warning: {warning}"));
    if !args.json && setup.settings.num_return_sequences > 1 {
        note!("note: only the best sequence is printed; --json gives the others");
    }
    note!("{}", record.speed_summary());
    // Unmapping and freeing is the system's job from here.
    std::mem::forget(engine);
    Ok(())
}

/// What `--verbose` and `--verbose-prompt` ask for.
pub fn explain(args: &RunArgs, engine: &Engine, Prepared { record, request, .. }: &Prepared) {
    if args.verbose {
        for (name, value) in &record.settings {
            let is_setting = engine.resolver.spellings().iter().any(|(_, known)| known == name);
            note!("{name} = {value} (from {})", if is_setting { engine.resolver.origin(name) } else { "loading" });
        }
    }
    if args.verbose_prompt {
        note!("the prompt has {} tokens:", record.prompt_tokens.len());
        record.prompt_tokens.iter().for_each(|&token| note!("{}", super::tokenize::show(&engine.tokenizer, token)));
    }
    if let Some(trained) = engine.model.trained_context().filter(|&trained| request.context > trained) {
        note!("warning: -c {} is beyond the {trained} tokens that the model was trained on", request.context);
    }
}
