//! The routes that list, load and unload adapters.

use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use axum::http::StatusCode;
use engine::NamedAdapter;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::body::Body;
use crate::refusal::Refusal;
use crate::state::State;

const MAX_NAME_BYTES: usize = 256;
const MAX_ADAPTERS: usize = 1024;

#[derive(Deserialize)]
struct Change {
    lora_name: String,
    lora_path: Option<PathBuf>,
}

/// The base under each of its names, and then the adapters.
pub(crate) fn models(state: &State) -> Vec<Value> {
    let aliases = &state.options.aliases;
    let model = |name: &str, parent: Option<&String>| json!({"id": name, "object": "model", "created": state.started, "owned_by": "runner", "parent": parent});
    let adapters = state.engine.adapters().into_iter().map(|adapter| model(&adapter.name, aliases.first()));
    aliases.iter().map(|alias| model(alias, None)).chain(adapters).collect()
}

pub(crate) fn list(state: &State) -> Value {
    let describe = |NamedAdapter { id, name, adapter, .. }| json!({"id": id, "name": name, "path": adapter.path().to_string_lossy(), "scale": state.default_scale(&name)});
    state.engine.adapters().into_iter().map(describe).collect()
}

/// Loads the adapter at `path`, in place of any of this `name`.
pub(crate) fn serve(state: &State, name: &str, path: &Path) -> Result<(), engine::Error> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) || state.is_base(name) {
        let rule =
            format!("an adapter's name must be one line of 1 to {MAX_NAME_BYTES} bytes, and not the base model's");
        return Err(engine::Error::Argument(rule));
    }
    state.engine.load_adapter(name, path)
}

/// Where `path` leads, if that and every file that would be read from it is inside the folder for adapters.
fn inside_folder(state: &State, path: &Path) -> Result<PathBuf, Refusal> {
    let Some(folder) = &state.options.adapter_folder else {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "this server was started without a folder to load adapters from",
        ));
    };
    let inside = |path: PathBuf| {
        path.canonicalize().ok().filter(|real| real.starts_with(folder) && (real.is_file() || real.is_dir()))
    };
    let holds_no_way_out = |real: &PathBuf| engine::files_at(real).into_iter().all(|file| inside(file).is_some());
    // One answer for both, so that it does not tell which files exist elsewhere.
    let outside = || {
        Refusal::new(
            StatusCode::FORBIDDEN,
            "that is absent, or not inside the server's folder for adapters; a path is relative to it",
        )
    };
    inside(folder.join(path)).filter(holds_no_way_out).ok_or_else(outside)
}

/// An adapter that came from the command line may lie elsewhere.
fn check_may_change(state: &State, known: &NamedAdapter) -> Result<(), Refusal> {
    if state.options.adapter_folder.as_ref().is_some_and(|folder| known.adapter.path().starts_with(folder)) {
        return Ok(());
    }
    Err(Refusal::new(StatusCode::FORBIDDEN, "that adapter is not from the server's folder for adapters"))
}

pub(crate) fn load(state: &State, body: &Body) -> Result<Value, Refusal> {
    let Change { lora_name: name, lora_path } = body.parse()?;
    let path = inside_folder(state, &lora_path.ok_or_else(|| Refusal::bad_request("lora_path is missing"))?)?;
    let _changing = state.changing_adapters.lock().unwrap_or_else(PoisonError::into_inner);
    match &state.adapter(&name) {
        Some(known) => check_may_change(state, known)?,
        None if state.engine.adapters().len() >= MAX_ADAPTERS => {
            return Err(Refusal::bad_request(format!(
                "{MAX_ADAPTERS} adapters are loaded, which is the limit; unload one"
            )));
        }
        None => {}
    }
    serve(state, &name, &path)?;
    Ok(json!({"lora_name": name, "loaded": true}))
}

pub(crate) fn unload(state: &State, body: &Body) -> Result<Value, Refusal> {
    let Change { lora_name: name, .. } = body.parse()?;
    let _changing = state.changing_adapters.lock().unwrap_or_else(PoisonError::into_inner);
    let adapter = state.adapter(&name).ok_or_else(|| Refusal::unknown_model(&name))?;
    check_may_change(state, &adapter)?;
    if state.default_scale(&name) != 0.0 {
        return Err(Refusal::bad_request(
            "that adapter is applied by default, so unloading it would change the base model's answers",
        ));
    }
    state.engine.unload_adapter(&name)?;
    state.metrics.forget(&name);
    Ok(json!({"lora_name": name, "loaded": false}))
}
