//! What is evaluated: a set-up, each checkpoint of a training run, or records that exist already.

use std::path::{Path, PathBuf};

use dataset::{Answers, Recipe};
use engine::{Access, Engine, Error, Message, Origin, PartialSettings, Scaled, Setting};
use eval::Name;

use crate::errors::Result;
use crate::rows;
use crate::setup::{ModelSource, Setup};

/// A base model often never ends its answer.
const USUAL_ANSWER_TOKENS: i64 = 256;

type Adapters = Vec<Scaled<PathBuf>>;

/// Where one side's answers come from.
pub enum Contender {
    /// A model. It is greedy and stops after 256 tokens, unless its settings say otherwise.
    Model {
        /// If one of its adapters is a Trainer's output folder, each checkpoint there is evaluated. Without a model or an
        /// adapter, it has the model of the first set-up.
        setup: Box<Setup>,
        /// Jinja that makes the prompt from a row's columns.
        template: Option<String>,
        /// What its name has after its weights, to tell it from the others.
        remark: String,
    },
    /// The outputs of a batch on the same rows: one file, or its shards.
    Records(Vec<PathBuf>),
}

impl Contender {
    /// A set-up that is named after its weights.
    pub fn new(setup: Setup, template: Option<&str>) -> Self {
        Self::Model { setup: setup.into(), template: template.map(String::from), remark: String::new() }
    }

    pub(super) fn recipe(&self, answers: Answers) -> Result<Recipe> {
        match self {
            Self::Model { template, setup, .. } => rows::recipe(template.as_deref(), &setup.settings, answers),
            Self::Records(_) => Ok(Recipe::without_prompt(answers)),
        }
    }
}

/// Refuses the settings that an evaluation has no use for.
pub(super) fn check_settings(setup: &Setup, has_labels: bool, keeps_records: bool) -> Result<()> {
    let given = setup.settings.given();
    if given.has(Setting::Continuations) {
        return Err(Error::setting("eval has no use for {continuations}; give {labels}"));
    }
    if let Some(setting) = given.needing_record().filter(|_| !keeps_records) {
        let problem = Message::about(setting, String::new());
        return Err(Error::Setting(problem.and(" needs {output}, because the figures have no place for them")));
    }
    if !has_labels {
        return Ok(());
    }
    let mut scoring = PartialSettings::default();
    scoring.continuations = Some(vec!["a label".into()]);
    let with_labels = setup.settings.clone().with(Origin::Implied, scoring);
    let context = Message::new("{labels} scores the labels as continuations");
    with_labels
        .resolve(&PartialSettings::default())
        .map(drop)
        .map_err(|cause| Error::Context { context, cause: cause.into() })
}

/// One line of the result.
pub(super) struct Entrant {
    pub name: Name,
    /// In place of the engine's own, if it is a checkpoint.
    pub adapters: Option<Adapters>,
}

/// Loads `setup`. It has one entrant, or one for each checkpoint, and those share one load of the base.
pub(super) fn load(mut setup: Setup, remark: &str, is_model_shown: bool) -> Result<(Engine, Vec<Entrant>)> {
    let mut model = setup.source()?;
    let name = |adapters: &Adapters| {
        let show = |Scaled { adapter, scale }: &Scaled<PathBuf>| match scale {
            1.0 => adapter.display().to_string(),
            _ => format!("{}:{scale}", adapter.display()),
        };
        let shown_model = (is_model_shown || adapters.is_empty()).then(|| model.to_string());
        shown_model.into_iter().chain(adapters.iter().map(show)).collect::<Vec<_>>().join(" + ") + remark
    };
    for scaled in &setup.adapters {
        warn_of_empty_checkpoints(&scaled.adapter, &setup.access);
    }
    let is_run = |index: &usize| !engine::checkpoints_in(&setup.adapters[*index].adapter).is_empty();
    let entrants = match (0..setup.adapters.len()).filter(is_run).collect::<Vec<_>>()[..] {
        [] => vec![Entrant { name: Name { text: name(&setup.adapters), run: None, step: None }, adapters: None }],
        [run] => {
            let adapters = std::mem::take(&mut setup.adapters);
            let entrant = |(step, path)| {
                let mut own = adapters.clone();
                own[run].adapter = path;
                Entrant { name: Name { text: name(&own), run: Some(name(&adapters)), step }, adapters: Some(own) }
            };
            stages_of(&adapters[run].adapter).into_iter().map(entrant).collect()
        }
        _ => return Err(Error::Argument("only one adapter of a set-up can be a folder of checkpoints".into())),
    };
    // A run's folder may have no adapter of its own to name the base.
    if let ModelSource::BaseOf(adapter) = &mut model
        && let Some((_, latest)) = engine::checkpoints_in(adapter).pop()
    {
        *adapter = latest;
    }
    setup.model = Some(model);
    if setup.settings.given().preset.flatten().is_none() {
        let mut defaults = PartialSettings::default();
        defaults.temp = Some(0.0);
        defaults.n_predict = Some(USUAL_ANSWER_TOKENS);
        setup.settings = setup.settings.with(Origin::Implied, defaults);
    }
    Ok((setup.builder()?.record_hashes().load()?, entrants))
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

fn warn_of_empty_checkpoints(run: &Path, access: &Access) {
    for entry in run.read_dir().into_iter().flatten().flatten() {
        let is_checkpoint = entry.file_name().to_string_lossy().starts_with("checkpoint-") && entry.path().is_dir();
        if is_checkpoint && !entry.path().join("adapter_config.json").exists() {
            access.observer.note(&format!("warning: {} has no adapter, and is left out", entry.path().display()));
        }
    }
}
