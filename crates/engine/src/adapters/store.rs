//! The adapters that an engine keeps open, within a budget of memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::adapter::Adapter;
use crate::error::Error;

/// Each open adapter takes one of the process's memory mappings, of which there are 65,530 by default.
const MAX_CACHED: usize = 16_384;

/// An adapter that rows can choose by its name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NamedAdapter {
    /// How many names were loaded before this one. It stays when the adapter is replaced, and is never used again.
    pub id: usize,
    /// What it was loaded under.
    pub name: String,
    /// The adapter.
    pub adapter: Adapter,
}

pub(crate) struct AdapterStore {
    /// The bytes that all of them may take together.
    budget: usize,
    /// These stay until they are unloaded.
    named: Vec<NamedAdapter>,
    next_id: usize,
    /// These give way when room is needed, the least recently used first.
    cached: HashMap<PathBuf, Cached>,
    clock: u64,
}

struct Cached {
    adapter: Adapter,
    last_use: u64,
}

impl AdapterStore {
    pub fn new(budget: usize) -> Self {
        Self { budget, named: Vec::new(), next_id: 0, cached: HashMap::new(), clock: 0 }
    }

    fn index_of(&self, name: &str) -> Result<usize, Error> {
        self.named.iter().position(|named| named.name == name).ok_or_else(|| Error::UnknownAdapter(name.into()))
    }

    pub fn named(&self, name: &str) -> Result<Adapter, Error> {
        Ok(self.named[self.index_of(name)?].adapter.clone())
    }

    pub fn all_named(&self) -> Vec<NamedAdapter> {
        self.named.clone()
    }

    /// Keeps `adapter` under `name`, and returns those that it has displaced.
    pub fn name(&mut self, name: &str, adapter: Adapter) -> Result<Vec<Adapter>, Error> {
        let others = self.named.iter().filter(|other| other.name != name);
        let left = self.budget.saturating_sub(others.map(|other| other.adapter.bytes()).sum());
        if adapter.bytes() > left {
            return Err(Error::AdapterMemory { needed: adapter.bytes(), left });
        }
        let mut displaced = Vec::new();
        if let Ok(index) = self.index_of(name) {
            displaced.push(std::mem::replace(&mut self.named[index].adapter, adapter));
        } else {
            self.named.push(NamedAdapter { id: self.next_id, name: name.into(), adapter });
            self.next_id += 1;
        }
        displaced.extend(self.make_room(0));
        Ok(displaced)
    }

    pub fn remove(&mut self, name: &str) -> Result<Adapter, Error> {
        Ok(self.named.remove(self.index_of(name)?).adapter)
    }

    pub fn cached(&mut self, path: &Path) -> Option<Adapter> {
        let cached = self.cached.get_mut(path)?;
        self.clock += 1;
        cached.last_use = self.clock;
        Some(cached.adapter.clone())
    }

    /// Keeps `adapter` under its path, and returns those that it has displaced.
    pub fn cache(&mut self, adapter: Adapter) -> Vec<Adapter> {
        let displaced = self.make_room(adapter.bytes());
        self.clock += 1;
        self.cached.insert(adapter.path().into(), Cached { adapter, last_use: self.clock });
        displaced
    }

    /// Closes cached adapters until `bytes` more fit, and returns them.
    fn make_room(&mut self, bytes: usize) -> Vec<Adapter> {
        let named = self.named.iter().map(|named| &named.adapter);
        let kept = named.chain(self.cached.values().map(|cached| &cached.adapter));
        let mut total = bytes + kept.map(Adapter::bytes).sum::<usize>();
        let mut closed = Vec::new();
        while total > self.budget || self.cached.len() >= MAX_CACHED {
            let Some(oldest) = self.cached.values().min_by_key(|cached| cached.last_use) else { break };
            let adapter = oldest.adapter.clone();
            self.cached.remove(adapter.path());
            total -= adapter.bytes();
            closed.push(adapter);
        }
        closed
    }
}
