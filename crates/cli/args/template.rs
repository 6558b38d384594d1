//! The template that makes prompts from rows of data.

use std::path::PathBuf;

use clap::Args;

use super::prompt::PromptArgs;
use crate::exit::Result;
use crate::input;

#[derive(Args, Clone)]
pub struct TemplateArgs {
    /// Jinja that makes the prompt from a row's columns, as in 'Ticket: {{ body }}'; it has the escapes of -p
    #[arg(long, value_name = "JINJA", overrides_with = "template_file")]
    template: Option<String>,
    /// A file that holds such a template, less one final newline
    #[arg(long, value_name = "FILE")]
    pub template_file: Option<PathBuf>,
}

impl TemplateArgs {
    pub fn is_given(&self) -> bool {
        self.template.is_some() || self.template_file.is_some()
    }

    pub fn source(&self, prompt: &PromptArgs) -> Result<Option<String>> {
        match (&self.template, &self.template_file) {
            (Some(text), _) => prompt.unescaped(text).map(Some),
            (None, file) => file.as_deref().map(input::read_prompt).transpose(),
        }
    }
}
