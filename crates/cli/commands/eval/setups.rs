//! From the command line to the set-ups that it asks for, each with its model loaded.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ArgMatches;
use engine::{Engine, Origin, PartialSettings, SettingLayers};
use eval::Name;

use super::args::{Args, FOR_ALL};
use crate::args::{AdapterArgs, ScaledAdapter, variation};
use crate::exit::usage;

/// Parses a whole command line that asks for `eval`.
pub type Parser = fn(Vec<OsString>) -> Result<(Box<Args>, ArgMatches)>;

/// A base model often never ends its answer.
const USUAL_ANSWER_TOKENS: i64 = 256;

/// The flags before the first `--vs`, or those as one `--vs` changes them.
pub struct Group {
    pub args: Box<Args>,
    matches: ArgMatches,
    /// Its own flags, as far as they tell it from the others.
    changes: Vec<OsString>,
}

/// One line of the result.
pub struct Contender {
    pub name: Name,
    /// In place of the engine's own, if it is a checkpoint.
    pub adapters: Option<Vec<ScaledAdapter>>,
}

pub fn groups(words: &[OsString], parse: Parser) -> Result<Vec<Group>> {
    let is_for_all =
        |word: &OsString| !word.as_encoded_bytes().starts_with(b"--") || variation::is_one_of(word, FOR_ALL);
    let (for_all, own): (Vec<_>, Vec<_>) = words.iter().cloned().partition(is_for_all);
    let parts: Vec<_> = own.split(|word| word == "--vs").collect();
    let first = [&for_all, parts[0]].concat();
    let mut groups: Vec<Group> = Vec::new();
    for (index, &part) in parts.iter().enumerate() {
        if index > 0 && part.is_empty() {
            return Err(usage("--vs needs the flags that make another set-up after it, such as --no-lora"));
        }
        let changes = if index > 0 { part } else { &[] };
        let (mut args, matches) = parse(variation::changed(&first, changes))?;
        if let Some(first) = groups.first() {
            args.setup.model.base_of = first.adapter_naming_base()?;
        }
        // The first set-up's flags may be meant for those that follow.
        let may_be_inherited =
            |word: &OsString| index == 0 && parts.len() > 1 && !variation::is_one_of(word, &["--model", "--hf-repo"]);
        let is_unused = |word: &&OsString| !variation::is_one_of(word, &["--records"]) && !may_be_inherited(word);
        if let Some(word) = part.iter().find(is_unused).filter(|_| !args.records.is_empty()) {
            let flag = word.to_string_lossy().split('=').next().unwrap_or_default().to_owned();
            return Err(usage(format!("--records runs no model, so it has no use for {flag}")));
        }
        let group = Group { args, matches, changes: changes.into() };
        group.check()?;
        groups.push(group);
    }
    Ok(groups)
}

impl Group {
    fn check(&self) -> Result<()> {
        let Args { setup, records, expect, output, .. } = &*self.args;
        if setup.prompt.prompt.is_some() || setup.prompt.file.is_some() {
            return Err(usage("eval takes its prompts from the rows, and has no use for -p or -f; see --template"));
        }
        if !setup.settings.continuations.is_empty() {
            return Err(usage("eval has no use for --continuation; give --labels"));
        }
        if let Some(flag) = setup.settings.flag_needing_record().filter(|_| output.is_none()) {
            return Err(usage(format!("{flag} needs -o, because the figures have no place for them")));
        }
        if records.is_empty() {
            self.settings()?;
            setup.model.check_names_model()
        } else if expect.is_none() {
            Err(usage("--records needs --expect, because --batch shows a model the answers that are in `messages`"))
        } else {
            Ok(())
        }
    }

    fn settings(&self) -> Result<SettingLayers> {
        let setup = &self.args.setup;
        let layers = setup.settings(&self.matches, true)?;
        let mut defaults = PartialSettings::default();
        if setup.settings.preset.is_none() {
            defaults.temp = Some(0.0);
            defaults.n_predict = Some(USUAL_ANSWER_TOKENS);
        }
        if self.args.labels.is_some() {
            let mut scoring = PartialSettings::default();
            scoring.continuations = Some(vec!["a label".into()]);
            let with_labels = layers.clone().with(Origin::Implied, scoring);
            with_labels.resolve(&PartialSettings::default()).context("--labels scores the labels as continuations")?;
        }
        Ok(layers.with(Origin::Implied, defaults))
    }

    /// `None` if its answers come from records.
    pub fn load(&self) -> Result<Option<Engine>> {
        if !self.args.records.is_empty() {
            return Ok(None);
        }
        let mut model = self.args.setup.model.clone();
        model.base_of = self.adapter_naming_base()?;
        // Checkpoints share one load of the base, and their rows choose them.
        if self.contenders()?[0].adapters.is_some() {
            model.adapters = AdapterArgs::default();
        }
        for adapter in self.args.setup.model.adapters.list()? {
            warn_of_empty_checkpoints(&adapter.path);
        }
        let builder = model.builder()?;
        Ok(Some(builder.settings(self.settings()?).parallel(self.args.parallel.into()).record_hashes().load()?))
    }

    /// A run's folder may have no adapter of its own to name the base.
    fn adapter_naming_base(&self) -> Result<Option<PathBuf>> {
        let adapter = self.args.setup.model.adapter_naming_base()?;
        Ok(adapter.map(|path| engine::checkpoints_in(&path).pop().map_or(path, |(_, latest)| latest)))
    }

    /// One, or one for each checkpoint if an adapter is a training run's folder.
    pub fn contenders(&self) -> Result<Vec<Contender>> {
        let adapters = if self.args.records.is_empty() { self.args.setup.model.adapters.list()? } else { Vec::new() };
        let mut runs = (0..adapters.len()).filter(|&index| !engine::checkpoints_in(&adapters[index].path).is_empty());
        let Some(run) = runs.next() else {
            return Ok(vec![Contender {
                name: Name { text: self.name(&adapters), run: None, step: None },
                adapters: None,
            }]);
        };
        if runs.next().is_some() {
            return Err(usage("only one adapter of a set-up can be a folder of checkpoints"));
        }
        let contender = |(step, path): (Option<u64>, PathBuf)| {
            let mut own = adapters.clone();
            own[run].path = path;
            Contender {
                name: Name { text: self.name(&own), run: Some(self.name(&adapters)), step },
                adapters: Some(own),
            }
        };
        Ok(stages_of(&adapters[run].path).into_iter().map(contender).collect())
    }

    fn name(&self, adapters: &[ScaledAdapter]) -> String {
        if let [first, rest @ ..] = &self.args.records[..] {
            let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            return format!("{}{more}", first.display());
        }
        let mut weights = Vec::new();
        if adapters.is_empty() || self.changes.iter().any(|word| variation::is_one_of(word, &["--model", "--hf-repo"]))
        {
            weights.push(self.args.setup.model.source.name().unwrap_or("the base model".into()));
        }
        for ScaledAdapter { path, scale } in adapters {
            weights.push(format!(
                "{}{}",
                path.display(),
                if *scale == 1.0 { String::new() } else { format!(":{scale}") }
            ));
        }
        let mut name = weights.join(" + ");
        for word in self.changes.iter().filter(|word| !variation::names_weights(word)) {
            name += &format!(
                " {}",
                word.to_string_lossy().replace(char::is_control, " ").chars().take(40).collect::<String>()
            );
        }
        name
    }
}

/// A run's checkpoints, and then the adapter that it ended with if that was saved and is not the last of them again.
fn stages_of(run: &Path) -> Vec<(Option<u64>, PathBuf)> {
    let mut stages: Vec<_> = engine::checkpoints_in(run).into_iter().map(|(step, path)| (Some(step), path)).collect();
    let weights = |folder: &Path| std::fs::read(folder.join("adapter_model.safetensors")).ok();
    let is_repeat = weights(run).is_some() && stages.last().is_some_and(|(_, last)| weights(last) == weights(run));
    if run.join("adapter_config.json").exists() && !is_repeat {
        stages.push((None, run.into()));
    }
    stages
}

fn warn_of_empty_checkpoints(run: &Path) {
    for entry in run.read_dir().into_iter().flatten().flatten() {
        let is_checkpoint = entry.file_name().to_string_lossy().starts_with("checkpoint-") && entry.path().is_dir();
        if is_checkpoint && !entry.path().join("adapter_config.json").exists() {
            note!("warning: {} has no adapter, and is left out", entry.path().display());
        }
    }
}
