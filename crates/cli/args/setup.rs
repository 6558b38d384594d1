//! A model, a prompt and how to generate.

use clap::Args;
use engine::{Origin, PartialSettings, Reasoning, Setting, Spec};
use jobs::Setup;

use super::model::ModelArgs;
use super::prompt::PromptArgs;
use super::settings::SettingArgs;
use crate::exit::{Result, usage};

#[derive(Args)]
pub struct SetupArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub prompt: PromptArgs,
    #[command(flatten)]
    pub settings: SettingArgs,
}

impl SetupArgs {
    /// For rows, which may complete the settings that flags leave open.
    pub fn for_rows(&self) -> Result<Setup> {
        let settings = self.settings.layers(&self.prompt)?;
        match (settings.given().spec, self.model.model_draft.is_some()) {
            (Some(Spec::Draft), false) => return Err(usage("--spec draft needs a draft model; give it with -md")),
            (Some(Spec::Lookup | Spec::Lookahead), true) => {
                return Err(usage("-md is not used by this kind of --spec; use draft or auto"));
            }
            _ => {}
        }
        let mut setup = self.model.setup()?;
        setup.settings = settings;
        Ok(setup)
    }

    /// For conversations, whose settings must be complete.
    pub fn for_chats(&self) -> Result<Setup> {
        let setup = self.for_rows()?;
        if self.model.model_draft.is_some() && setup.settings.given().num_beams > Some(1) {
            return Err(usage("-md cannot be combined with beams: it guesses one sequence"));
        }
        setup.settings.resolve(&PartialSettings::default())?;
        Ok(setup)
    }

    /// For a single prompt, which goes through the chat template only if a flag says so.
    pub fn for_a_prompt(&self) -> Result<Setup> {
        let setup = self.for_chats()?;
        let settings = setup.settings.resolve(&PartialSettings::default())?;
        let is_flag = setup.settings.origin(Setting::Reasoning) == Origin::Caller;
        if is_flag && settings.reasoning != Reasoning::Auto && !settings.is_chat() {
            return Err(usage("--reasoning sets a variable of the chat template; add --chat"));
        }
        if setup.settings.origin(Setting::ReasoningEffort) == Origin::Caller && !settings.is_chat() {
            return Err(usage("--reasoning-effort sets a variable of the chat template; add --chat"));
        }
        Ok(setup)
    }
}
