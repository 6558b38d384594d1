//! A request's choice among the engine's adapters.

use engine::{NamedAdapter, Scaled};
use serde::Deserialize;
use serde_json::Value;

use crate::refusal::Refusal;
use crate::state::State;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pick {
    id: usize,
    scale: Option<f32>,
}

/// The adapters for a request with this `model` and `lora`. It takes them once, so a reload cannot give it two versions.
pub(crate) fn choose(state: &State, model: Option<&str>, lora: Option<Value>) -> Result<Chosen, Refusal> {
    let loaded = state.engine.adapters();
    let refusal = |problem: String| Refusal::bad_request(problem).of_key("lora");
    let named = model.filter(|name| !state.is_base(name));
    let mut chosen: Vec<(&NamedAdapter, f32)> = Vec::new();
    if let Some(lora) = lora {
        let malformed = |_| refusal(r#"lora must be a list of {"id", "scale"} objects, and names no file"#.into());
        for Pick { id, scale } in serde_json::from_value::<Vec<Pick>>(lora).map_err(malformed)? {
            let unknown = || refusal(format!("no adapter has the id {id}; GET /lora-adapters lists them"));
            if chosen.iter().any(|(known, _)| known.id == id) {
                return Err(refusal(format!("lora has the id {id} twice")));
            }
            chosen.push((loaded.iter().find(|known| known.id == id).ok_or_else(unknown)?, scale.unwrap_or(1.0)));
        }
    } else if named.is_none() {
        chosen.extend(loaded.iter().map(|known| (known, state.default_scale(&known.name))));
    }
    if let Some(name) = named.filter(|name| chosen.iter().all(|(known, _)| known.name != *name)) {
        let found = loaded.iter().find(|known| known.name == name);
        chosen.insert(0, (found.ok_or_else(|| Refusal::unknown_model(name))?, 1.0));
    }
    chosen.retain(|(_, scale)| *scale != 0.0);
    // A series for each mixture would have no bound.
    let label = match &chosen[..] {
        [] => "none",
        [(only, _)] => &only.name,
        _ => "several",
    };
    let adapters = chosen.iter().map(|&(known, scale)| Scaled { adapter: known.adapter.clone().into(), scale });
    Ok(Chosen { adapters: adapters.collect(), label: label.into() })
}

pub(crate) struct Chosen {
    pub adapters: Vec<engine::AdapterChoice>,
    /// What the log and the metrics call them.
    pub label: String,
}
