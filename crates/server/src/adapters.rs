//! The adapters that are served, and a request's choice among them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Deserialize;
use serde_json::Value;

use crate::ServedAdapter;
use crate::refusal::Refusal;

#[derive(Default)]
pub(crate) struct Adapters {
    list: Mutex<List>,
}

#[derive(Default)]
struct List {
    /// With their ids, which are never used again.
    loaded: Vec<(usize, ServedAdapter)>,
    next_id: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pick {
    id: usize,
    scale: Option<f32>,
}

impl Adapters {
    fn lock(&self) -> MutexGuard<'_, List> {
        self.list.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn all(&self) -> Vec<(usize, ServedAdapter)> {
        self.lock().loaded.clone()
    }

    pub fn find(&self, name: &str) -> Option<ServedAdapter> {
        self.lock().loaded.iter().find(|(_, adapter)| adapter.name == name).map(|(_, adapter)| adapter.clone())
    }

    /// One of the same name gives up its place.
    pub fn insert(&self, adapter: ServedAdapter) {
        let list = &mut *self.lock();
        match list.loaded.iter_mut().find(|(_, known)| known.name == adapter.name) {
            Some((_, known)) => *known = adapter,
            None => {
                list.loaded.push((list.next_id, adapter));
                list.next_id += 1;
            }
        }
    }

    pub fn remove(&self, name: &str) {
        self.lock().loaded.retain(|(_, adapter)| adapter.name != name);
    }

    /// The names and scales for a request whose `model` is the adapter `named`, if it is one, and which has this `lora`.
    pub fn choose(&self, named: Option<&str>, lora: Option<Value>) -> Result<Vec<(String, f32)>, Refusal> {
        let loaded = &self.lock().loaded;
        let mut chosen: Vec<(String, f32)> = Vec::new();
        if let Some(lora) = lora {
            let malformed =
                |_| Refusal::bad_request(r#"lora must be a list of {"id", "scale"} objects, and names no file"#);
            for Pick { id, scale } in serde_json::from_value::<Vec<Pick>>(lora).map_err(malformed)? {
                let Some((_, adapter)) = loaded.iter().find(|(known, _)| *known == id) else {
                    return Err(Refusal::bad_request(format!(
                        "no adapter has the id {id}; GET /lora-adapters lists them"
                    )));
                };
                if chosen.iter().any(|(name, _)| *name == adapter.name) {
                    return Err(Refusal::bad_request(format!("lora has the id {id} twice")));
                }
                chosen.push((adapter.name.clone(), scale.unwrap_or(1.0)));
            }
        } else if named.is_none() {
            chosen.extend(loaded.iter().map(|(_, adapter)| (adapter.name.clone(), adapter.default_scale)));
        }
        if let Some(named) = named {
            if loaded.iter().all(|(_, adapter)| adapter.name != named) {
                return Err(Refusal::unknown_model(named));
            }
            if chosen.iter().all(|(name, _)| name != named) {
                chosen.insert(0, (named.into(), 1.0));
            }
        }
        chosen.retain(|(_, scale)| *scale != 0.0);
        Ok(chosen)
    }
}
