//! The one place where settings are layered, for flags, batch rows and check cases alike.
//!
//! Weakest first: the default, the model's file or the preset, a variable, a flag, a row.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};
use gguf::Metadata;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Settings, preset, values};
use crate::args::PromptArgs;
use crate::exit::usage;
use crate::files;

type Entries = Map<String, Value>;

/// Our settings, and their names under GGUF's `general.sampling`.
const STORED: &[(&str, &str)] = &[
    ("temp", "temp"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("repeat_penalty", "penalty_repeat"),
    ("repeat_last_n", "penalty_last_n"),
    ("samplers", "sequence"),
    ("xtc_probability", "xtc_probability"),
    ("xtc_threshold", "xtc_threshold"),
    ("mirostat", "mirostat"),
    ("mirostat_ent", "mirostat_tau"),
    ("mirostat_lr", "mirostat_eta"),
];

const CONSTRAINTS: [&str; 3] = ["json_schema", "regex", "grammar"];

/// What a setting decides. A stronger layer's setting replaces a weaker one's with the same subject.
pub fn subject(name: &str) -> &str {
    let name = name.trim_end_matches("_file");
    if CONSTRAINTS.contains(&name) { CONSTRAINTS[0] } else { name }
}

#[derive(Clone)]
pub struct Resolver {
    /// Every setting: the default, or what a flag or a variable gave.
    flags: Entries,
    given: BTreeMap<String, &'static str>,
    spellings: Vec<(String, String)>,
    in_file: Entries,
    generation_config: Entries,
}

impl Resolver {
    /// Checks the flags by themselves, before anything is loaded.
    pub fn new(settings: &Settings, prompt: &PromptArgs, matches: &ArgMatches) -> Result<Self> {
        let mut settings = settings.clone();
        for text in settings
            .stop
            .iter_mut()
            .chain(&mut settings.reverse_prompt)
            .chain(&mut settings.dry_sequence_breaker)
            .chain(&mut settings.system_prompt)
        {
            *text = prompt.unescaped(text)?;
        }
        Self::from_flags(settings, matches)
    }

    /// With no flags given.
    pub fn plain() -> Result<Self> {
        let matches = Settings::augment_args(clap::Command::new("")).try_get_matches_from([""])?;
        Self::from_flags(Settings::from_arg_matches(&matches)?, &matches)
    }

    fn from_flags(mut settings: Settings, matches: &ArgMatches) -> Result<Self> {
        settings.check_ranges()?;
        let is_flag = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        match (is_flag("chat_template"), is_flag("chat_template_file")) {
            (true, true) => return Err(usage("give only one of --chat-template and --chat-template-file")),
            (true, false) => settings.chat_template_file = None,
            _ => {}
        }
        settings.read_files(Path::new(""))?;
        let (mut given, mut spellings) = (BTreeMap::new(), Vec::new());
        for argument in Settings::augment_args(clap::Command::new("")).get_arguments() {
            let name = argument.get_id().as_str();
            let origin = match matches.value_source(name) {
                Some(ValueSource::CommandLine) => Some("a flag"),
                Some(ValueSource::EnvVariable) => Some("a LLAMA_ARG variable"),
                _ => None,
            };
            given.extend(origin.map(|origin| (name.trim_end_matches("_file").into(), origin)));
            spellings.extend(
                argument
                    .get_all_aliases()
                    .into_iter()
                    .flatten()
                    .chain([name])
                    .map(|alias| (alias.replace('-', "_"), name.into())),
            );
        }
        Ok(Self {
            flags: settings.entries(),
            given,
            spellings,
            in_file: Entries::new(),
            generation_config: Entries::new(),
        })
    }

    /// Finds wrong usage before anything is loaded. A batch's rows may complete what its flags leave open.
    pub fn check_flags(&self, has_draft_model: bool, is_batch: bool) -> Result<()> {
        match (self.flags["spec"].as_str(), has_draft_model) {
            (Some("draft"), false) => Err(usage("--spec draft needs a draft model; give it with -md")),
            (Some("lookup" | "lookahead"), true) => {
                Err(usage("-md is not used by this kind of --spec; use draft or auto"))
            }
            _ if is_batch => Ok(()),
            (_, true) if self.flags["num_beams"] != 1 => {
                Err(usage("-md cannot be combined with beams: it guesses one sequence"))
            }
            _ => self.resolve(&Entries::new(), Path::new("")).map(drop),
        }
    }

    /// Takes the defaults that a model's file stores.
    pub fn for_model(mut self, metadata: &Metadata) -> Result<Self> {
        for (key, value) in
            metadata.iter().filter_map(|(key, value)| Some((key.strip_prefix("general.sampling.")?, value)))
        {
            let text = if let gguf::Value::String(text) = value { json!(text).to_string() } else { value.to_string() };
            if let Some((name, ..)) = STORED.iter().find(|stored| stored.1 == key) {
                self.in_file.insert(
                    (*name).into(),
                    serde_json::from_str(&text).with_context(|| format!("general.sampling.{key} is {value}"))?,
                );
            }
        }
        self.generation_config = match metadata.get::<&str>(convert::GENERATION_CONFIG)? {
            Some(text) => serde_json::from_str(text).context("the generation_config in the file is damaged")?,
            // llama.cpp's converter keeps only these, and not whether the model samples.
            None => preset::FIELDS
                .iter()
                .filter_map(|(name, theirs)| Some(((*theirs).into(), self.in_file.get(*name)?.clone())))
                .collect(),
        };
        self.generation_config.retain(|_, value| !value.is_null());
        Ok(self)
    }

    /// Each key that a row may use for a setting, with the setting's name.
    pub fn spellings(&self) -> &[(String, String)] {
        &self.spellings
    }

    /// The checked settings for a row with these entries. Files that it names are relative to `folder`.
    pub fn resolve(&self, row: &Entries, folder: &Path) -> Result<Settings> {
        if let Some(name) = row.keys().find(|name| row.contains_key(&format!("{name}_file"))) {
            return Err(usage(format!("give only one of {name} and {name}_file")));
        }
        let mut entries = self.flags.clone();
        entries.extend(self.layers(row)?.into_iter().map(|(name, (value, _))| (name, value)));
        let parse = |entries: &Entries| Settings::deserialize(entries);
        let mut settings = parse(&entries).map_err(|error| {
            let is_bad = |(name, value): &(&String, &Value)| {
                parse(&self.flags.clone().into_iter().chain([((*name).clone(), (*value).clone())]).collect()).is_err()
            };
            usage(format!("{}: {error}", entries.iter().find(is_bad).map_or("a setting", |(name, _)| name)))
        })?;
        settings.read_files(folder)?;
        if let Some(Value::String(schema)) = &settings.json_schema {
            settings.json_schema =
                Some(values::json(schema).map_err(|error| usage(format!("json_schema is {error}")))?);
        }
        settings.check_ranges()?;
        settings.check_combinations()?;
        Ok(settings)
    }

    /// For a single prompt, which goes through the chat template only if a flag says so.
    pub fn check_reasoning_applies(&self) -> Result<()> {
        let flags = Settings::deserialize(&self.flags)?;
        if self.origin("reasoning") == "a flag" && flags.reasoning != "auto" && !flags.is_chat() {
            return Err(usage("--reasoning sets a variable of the chat template; add --chat"));
        }
        Ok(())
    }

    /// Where the value of `name` comes from, when no row gives one.
    pub fn origin(&self, name: &str) -> &'static str {
        let layered = self.layers(&Entries::new()).ok().and_then(|layers| Some(layers.get(name)?.1));
        layered.or(self.given.get(name).copied()).unwrap_or("the default")
    }

    /// The values that replace those of `flags`, with their origins.
    fn layers(&self, row: &Entries) -> Result<BTreeMap<String, (Value, &'static str)>> {
        let chosen = |name: &str| row.get(name).or(self.flags.get(name).filter(|_| self.given.contains_key(name)));
        let (mut weak, origin) = match chosen("preset") {
            Some(_) => (preset::settings(&self.generation_config, chosen)?, "the preset"),
            None => (self.in_file.clone(), "the model's file"),
        };
        weak.retain(|name, _| chosen(name).is_none());
        let mut layers: BTreeMap<_, _> = weak.into_iter().map(|(name, value)| (name, (value, origin))).collect();
        if chosen("num_beams").and_then(Value::as_u64) > Some(1)
            && chosen("temp").is_none()
            && chosen("preset").is_none()
        {
            layers.insert("temp".into(), (json!(0), "beam search"));
        }
        if chosen("lookahead").is_some() && chosen("spec").is_none() {
            layers.insert("spec".into(), (json!("lookahead"), "--lookahead"));
        }
        // A row's own constraint replaces that of the flags, whatever their kinds.
        if row.keys().any(|name| subject(name) == CONSTRAINTS[0]) {
            layers.extend(CONSTRAINTS.map(|name| (name.into(), (Value::Null, "the row"))));
        }
        layers.extend(row.iter().map(|(name, value)| (name.clone(), (value.clone(), "the row"))));
        Ok(layers)
    }
}

impl Settings {
    /// Replaces each setting that names a file by the one that holds its contents.
    fn read_files(&mut self, folder: &Path) -> Result<()> {
        if let Some(path) = self.system_prompt_file.take() {
            self.system_prompt = Some(files::read_prompt(&folder.join(path))?);
        }
        for (path, text) in
            [(self.chat_template_file.take(), &mut self.chat_template), (self.grammar_file.take(), &mut self.grammar)]
        {
            if let Some(path) = path {
                *text = Some(files::read_text(&folder.join(path))?);
            }
        }
        if let Some(path) = self.json_schema_file.take().map(|path| folder.join(path)) {
            let (text, limit) = (files::read_text(&path)?, sampler::MAX_GRAMMAR_BYTES);
            anyhow::ensure!(text.len() <= limit, "{} is above the limit of {limit} bytes for a schema", path.display());
            self.json_schema =
                Some(values::json(&text).map_err(|error| anyhow::anyhow!("{} is {error}", path.display()))?);
        }
        Ok(())
    }
}
