//! The `runner` command: flags in, and text and records out. It owns the terminal, the signals and the exit codes.

#[macro_use]
mod log;

mod agreement;
mod args;
mod command_line;
mod commands;
mod data_file;
mod exit;
mod explain;
mod foreground;
mod input;
mod observer;
mod rows;
mod signals;
mod sink;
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
