//! The flags that stand for the engine's settings. Each is made from its setting's declaration.

use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use engine::{Form, Origin, PartialSettings, Setting, SettingLayers, Settings};

use super::prompt::PromptArgs;
use crate::exit::{Result, usage};
use crate::{input, spelling};

/// With `ONLY_PROMPTS`, just those that say how a row becomes tokens.
pub struct SettingArgs<const ONLY_PROMPTS: bool = false> {
    matches: ArgMatches,
}

fn file_key(setting: Setting) -> String {
    format!("{}_file", setting.name())
}

fn help(setting: Setting, defaults: &Settings) -> String {
    let declared = setting.declaration();
    let help = declared.help.trim_end_matches('.');
    match (declared.form, defaults.get(setting)) {
        (Form::Repeated(_), _) => format!("{help}; may be repeated"),
        (Form::One(_), value) if value.is_number() || value.is_string() => {
            format!("{help} [default: {}]", text::json::to_text(&value).trim_end_matches(".0"))
        }
        _ => help.into(),
    }
}

fn flag(setting: Setting, defaults: &Settings) -> Arg {
    let declared = setting.declaration();
    let flag = Arg::new(setting.name())
        .long(spelling::long_flag(setting.name()))
        .short(declared.letter)
        .aliases(declared.aliases.iter().map(|alias| alias.replace('_', "-")))
        .help(help(setting, defaults))
        .help_heading(declared.group);
    let flag = with_variable(flag, setting, "");
    let flag = match (declared.form, declared.if_bare) {
        (Form::Switch, _) => return flag.action(ArgAction::SetTrue),
        (Form::One(name), None) => flag.value_name(name),
        (Form::One(name), Some(value)) => flag.value_name(name).num_args(0..=1).default_missing_value(value),
        (Form::Repeated(name), _) => flag.value_name(name).action(ArgAction::Append),
    };
    if !declared.choices.is_empty() {
        return flag.value_parser(clap::builder::PossibleValuesParser::new(declared.choices));
    }
    flag.value_parser(move |text: &str| {
        PartialSettings::default().set_texts(setting, &[text.into()]).map(|()| text.to_owned())
    })
}

fn file_flag(setting: Setting) -> Arg {
    let declared = setting.declaration();
    let flag = Arg::new(file_key(setting))
        .long(spelling::long_flag(&file_key(setting)))
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help(format!("A file that holds the value of {}", spelling::as_flag(setting)))
        .help_heading(declared.group);
    with_variable(flag, setting, "_FILE")
}

fn with_variable(flag: Arg, setting: Setting, ending: &str) -> Arg {
    match setting.declaration().variable {
        Some(name) => flag.env(format!("LLAMA_ARG_{name}{ending}")),
        None => flag,
    }
}

impl<const ONLY_PROMPTS: bool> Args for SettingArgs<ONLY_PROMPTS> {
    fn augment_args(command: Command) -> Command {
        let defaults = Settings::default();
        Self::settings().fold(command, |command, setting| {
            command.arg(flag(setting, &defaults)).args(setting.declaration().may_be_in_file.then(|| file_flag(setting)))
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const ONLY_PROMPTS: bool> FromArgMatches for SettingArgs<ONLY_PROMPTS> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { matches: matches.clone() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.matches = matches.clone();
        Ok(())
    }
}

impl<const ONLY_PROMPTS: bool> SettingArgs<ONLY_PROMPTS> {
    fn settings() -> impl Iterator<Item = Setting> {
        let shapes_prompt = |setting: &Setting| {
            matches!(setting, Setting::TextPair | Setting::PromptName)
                || ["Chat", "Translation"].contains(&setting.declaration().group)
        };
        Setting::ALL.iter().copied().filter(move |setting| !ONLY_PROMPTS || shapes_prompt(setting))
    }

    /// Whether any is given as a flag.
    pub fn is_given(&self) -> bool {
        let is_flag = |id: &str| self.matches.value_source(id) == Some(ValueSource::CommandLine);
        Self::settings().any(|one| is_flag(one.name()) || one.declaration().may_be_in_file && is_flag(&file_key(one)))
    }

    /// What variables give, with what flags give on top. Each value is checked by itself.
    pub fn layers(&self, prompt: &PromptArgs) -> Result<SettingLayers> {
        let layers = SettingLayers::default()
            .with(Origin::Environment, self.given_by(ValueSource::EnvVariable, prompt)?)
            .with(Origin::Caller, self.given_by(ValueSource::CommandLine, prompt)?);
        layers.check_ranges()?;
        Ok(layers)
    }

    fn given_by(&self, source: ValueSource, prompt: &PromptArgs) -> Result<PartialSettings> {
        let mut settings = PartialSettings::default();
        for setting in Self::settings() {
            let declared = setting.declaration();
            let flag = spelling::as_flag(setting);
            let own_source = self.matches.value_source(setting.name());
            if own_source == Some(source) {
                let texts =
                    self.matches.get_raw(setting.name()).into_iter().flatten().map(|text| text.to_string_lossy());
                let texts =
                    texts.map(|text| if declared.has_escapes { prompt.unescaped(&text) } else { Ok(text.into()) });
                let read = settings.set_texts(setting, &texts.collect::<Result<Vec<_>>>()?);
                read.map_err(|problem| usage(format!("{flag}: {problem}")))?;
            }
            let key = file_key(setting);
            if !declared.may_be_in_file || self.matches.value_source(&key) != Some(source) {
                continue;
            }
            if own_source == Some(ValueSource::CommandLine) && source == ValueSource::CommandLine {
                return Err(usage(format!("give only one of {flag} and {flag}-file")));
            }
            if let Some(path) = self.matches.get_one::<PathBuf>(&key).filter(|_| own_source <= Some(source)) {
                settings.set(setting, &jobs::setting_from_text(setting, &input::read_text(path)?, path)?)?;
            }
        }
        Ok(settings)
    }
}
