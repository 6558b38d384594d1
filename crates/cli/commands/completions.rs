//! `runner completions`.

use clap::ValueEnum;
use clap_complete::Shell;

use crate::exit::Result;

#[derive(clap::Args)]
pub struct Args {
    /// A shell, or man for the manual page
    #[arg(value_parser = ["bash", "elvish", "fish", "powershell", "zsh", "man"])]
    kind: String,
}

pub fn run(args: &Args, mut command: clap::Command) -> Result<()> {
    let mut out = Vec::new();
    match Shell::from_str(&args.kind, false) {
        Ok(shell) => clap_complete::generate(shell, &mut command, "runner", &mut out),
        Err(_) => clap_mangen::Man::new(command.version(env!("CARGO_PKG_VERSION"))).render(&mut out)?,
    }
    crate::stdout::print(out)
}
