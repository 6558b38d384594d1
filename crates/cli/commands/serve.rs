//! `runner serve`.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgMatches, value_parser};
use engine::{Error, Scaled, Setting};
use jobs::{ModelSource, Setup};
use server::{Options, ServedAdapter, Server};

use crate::args::{AdapterArgs, Parallel, SetupArgs};
use crate::exit::{Result, usage};
use crate::{input, log, observer, signals};

/// A pass with more would hold up the streams that share it for longer, and gain little on a CPU.
const PROMPT_TOKENS_PER_PASS: u32 = 128;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, value_name = "ADDRESS", env = "LLAMA_ARG_HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 takes a free one
    #[arg(long, value_name = "N", env = "LLAMA_ARG_PORT", default_value = "8080")]
    port: u16,
    /// What requests call the base model; by default, what -m or -hf says
    #[arg(short, long, value_name = "NAME", env = "LLAMA_ARG_ALIAS", value_delimiter = ',')]
    alias: Vec<String>,
    /// Adapters that a request's model can name
    #[arg(long, value_name = "NAME=ADAPTER", num_args = 1..)]
    lora_modules: Vec<String>,
    /// Apply those of --lora only in requests that ask for them
    #[arg(long)]
    lora_init_without_apply: bool,
    /// Let requests load and unload the adapters inside this folder
    #[arg(long, value_name = "DIR")]
    lora_dir: Option<PathBuf>,
    /// Require one of these keys
    #[arg(long, value_name = "KEY", env = "LLAMA_API_KEY", hide_env_values = true, value_delimiter = ',')]
    api_key: Vec<String>,
    /// A file with such a key on each line
    #[arg(long, value_name = "FILE", env = "LLAMA_ARG_API_KEY_FILE")]
    api_key_file: Option<PathBuf>,
    /// Let web pages of these origins call the server, as in https://example.com; * is any
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    cors_origins: Vec<String>,
    /// On loopback, also answer requests with this Host, as a proxy may send
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    #[command(flatten)]
    parallel: Parallel,
    /// The most that wait beside those; further requests get 429
    #[arg(long, value_name = "N", default_value = "256")]
    max_queue: u16,
    /// The largest body of a request
    #[arg(long, value_name = "BYTES", default_value = "8388608", value_parser = value_parser!(u32).range(1..))]
    max_body_size: u32,
    /// How long a connection may idle, send a request, or not read its response
    #[arg(long, value_name = "SECONDS", env = "LLAMA_ARG_TIMEOUT", default_value = "30", value_parser = value_parser!(u32).range(1..=1_000_000))]
    timeout: u32,
    // llama-server needs this for /metrics, which is always there.
    #[arg(long, hide = true)]
    metrics: bool,
    #[command(flatten)]
    setup: SetupArgs,
}

impl Args {
    fn options(&self, setup: &Setup, matches: &ArgMatches) -> Result<Options> {
        let mut options = Options::new(&setup.model.as_ref().map_or("base".into(), ToString::to_string));
        if !self.alias.is_empty() {
            options.aliases = self.alias.clone();
        }
        options.adapters = self.adapters(matches)?;
        if let Some(folder) = self.lora_dir.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Error::Input(format!("--lora-dir {} is not a folder", folder.display())));
        }
        options.adapter_folder = self.lora_dir.clone();
        options.keys = self.keys()?;
        options.origins = self.cors_origins.iter().map(|origin| origin.trim_end_matches('/').into()).collect();
        options.hosts = self.allow_host.clone();
        options.max_rows = usize::from(self.parallel.parallel) + usize::from(self.max_queue);
        options.max_body_bytes = self.max_body_size as usize;
        options.timeout = Duration::from_secs(self.timeout.into());
        Ok(options)
    }

    /// In the order of the command line, which gives them their ids.
    fn adapters(&self, matches: &ArgMatches) -> Result<Vec<ServedAdapter>> {
        let places = |flag| matches.indices_of(flag).into_iter().flatten();
        let flags = &self.setup.model.adapters;
        let plain = flags.lora.iter().map(|path| AdapterArgs { lora: vec![path.clone()], lora_scaled: Vec::new() });
        let scaled =
            flags.lora_scaled.iter().map(|text| AdapterArgs { lora: Vec::new(), lora_scaled: vec![text.clone()] });
        let mut placed = Vec::new();
        for (place, flag) in places("lora").zip(plain).chain(places("lora_scaled").zip(scaled)) {
            for Scaled { adapter: path, scale } in flag.list()? {
                let default_scale = if self.lora_init_without_apply { 0.0 } else { scale };
                placed.push((place, ServedAdapter { name: path.display().to_string(), path, default_scale }));
            }
        }
        for (place, module) in places("lora_modules").zip(&self.lora_modules) {
            let malformed = || usage(format!("--lora-modules {module:?} is not NAME=ADAPTER"));
            let (name, path) = module.split_once('=').ok_or_else(malformed)?;
            placed.push((place, ServedAdapter { name: name.into(), path: path.into(), default_scale: 0.0 }));
        }
        placed.sort_by_key(|(place, _)| *place);
        Ok(placed.into_iter().map(|(_, adapter)| adapter).collect())
    }

    fn keys(&self) -> Result<Vec<String>> {
        let mut keys: Vec<String> = self.api_key.iter().map(|key| key.trim().into()).collect();
        if let Some(path) = &self.api_key_file {
            let text = input::read_text(path)?;
            let lines: Vec<_> =
                text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
            if lines.is_empty() {
                return Err(Error::Input(format!("{} has no key", path.display())));
            }
            keys.extend(lines.into_iter().map(String::from));
        }
        if keys.iter().any(String::is_empty) {
            return Err(usage("an API key is empty"));
        }
        Ok(keys)
    }
}

pub fn run(mut args: Args, matches: &ArgMatches) -> Result<()> {
    if args.setup.prompt.is_given() {
        return Err(usage("serve takes its prompts from requests, and has no use for -p or -f"));
    }
    args.setup.model.batch_size.get_or_insert(PROMPT_TOKENS_PER_PASS);
    let mut setup = args.parallel.apply(args.setup.for_chats()?);
    if setup.settings.given().has(Setting::Chat) {
        return Err(usage("serve has no use for --chat, because a request's route says whether it is one"));
    }
    if setup.settings.given().has(Setting::Tools) {
        return Err(usage("serve has no use for --tools, because each request brings its own"));
    }
    let options = args.options(&setup, matches)?;
    // The server loads the adapters itself, under their names.
    setup.adapters.clear();
    setup.model = setup.model.or(options.adapters.first().map(|adapter| ModelSource::BaseOf(adapter.path.clone())));
    setup.source()?;
    let failure =
        |error| Error::Input(format!("the server cannot listen on {} port {}: {error}", args.host, args.port));
    let listener = TcpListener::bind((args.host.as_str(), args.port)).map_err(failure)?;
    // A signal lets the running requests finish, so it must not interrupt the engine.
    let engine = setup.builder()?.interrupt(Arc::default()).shared().load()?;
    let is_open = options.keys.is_empty();
    let server = Server::new(listener, engine, options, observer::access().observer)?;
    let address = server.address()?;
    if is_open && !address.ip().to_canonical().is_loopback() {
        log::always(format_args!("warning: anyone who can reach {address} can use this server; give --api-key"));
    }
    allow_many_connections();

    let stopper = server.stopper();
    let _signals = signals::on_first(move || {
        note!("finishing the requests that have begun; another signal ends them");
        stopper.stop();
    })?;
    note!("listening on http://{address}");
    Ok(server.run()?)
}

/// The usual limit on open files is below the server's own on connections.
fn allow_many_connections() {
    // With fewer, further clients only wait to be accepted.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
}
