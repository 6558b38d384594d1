//! The `runner` command: flags in, and text and records out. It owns the terminal, the signals and the exit codes.

#[macro_use]
mod log;

mod args;
mod command_line;
mod commands;
mod exit;
mod explain;
mod foreground;
mod input;
mod observer;
mod signals;
mod spelling;
mod stdout;

#[global_allocator]
static ALLOCATOR: engine::TemplateAllocator = engine::TemplateAllocator;

fn main() {
    exit::with_result_of(|| {
        signals::install()?;
        command_line::run(std::env::args_os().collect())
    })
}
