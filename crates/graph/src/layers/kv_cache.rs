//! Where keys and values live between passes.

use std::cell::RefCell;
use std::rc::Rc;

use ggml::Resident;
use kernels::{KvStore, Precision};

use crate::Error;
use crate::loader::Loader;

/// The shape of a layer's attention: its numbers of query heads and of key heads, and the size of each.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}

impl Heads {
    pub fn load(loader: &Loader, width: usize) -> Result<Self, Error> {
        let queries = loader.size("attention.head_count", None)?;
        let keys = loader.size("attention.head_count_kv", Some(queries))?;
        let size = loader.size("attention.key_length", Some(width / queries))?;
        if queries % keys != 0 {
            return Err(loader
                .bad_setting("attention.head_count_kv", format!("is {keys}, which does not divide {queries} heads")));
        }
        if loader.size("attention.value_length", Some(size))? != size {
            return Err(
                loader.bad_setting("attention.value_length", "differs from key_length, which is not supported".into())
            );
        }
        Ok(Self { queries, keys, size })
    }
}

/// One layer's keys and values, on the host or on a device. Both grow on demand, so the unused one is empty.
pub(crate) struct KvCache {
    pub heads: Heads,
    /// Of keys, and of values.
    pub precisions: [Precision; 2],
    pub host: RefCell<KvStore>,
    pub device: RefCell<[Option<Rc<Resident>>; 2]>,
}

impl KvCache {
    pub fn new(heads: Heads, precisions: [Precision; 2]) -> Self {
        let host = KvStore::new(heads.keys, heads.size, precisions[0], precisions[1]).into();
        Self { heads, precisions, host, device: RefCell::default() }
    }

    pub fn clear(&self) {
        self.host.borrow_mut().clear();
        self.device.take();
    }
}
