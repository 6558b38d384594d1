//! The `runner` command: from flags to checked settings, and from completions to text and records.

#[macro_use]
mod log;

mod args;
mod commands;
mod engine;
mod exit;
mod files;
mod hub;
mod memory;
mod record;
mod row;
mod settings;
mod signals;
mod sources;

#[global_allocator]
static ALLOCATOR: text::TemplateAllocator = text::TemplateAllocator;

fn main() {
    exit::with_result_of(|| {
        signals::install()?;
        commands::run(args::parse(std::env::args_os().collect())?)
    })
}
