//! Where keys and values live between passes.

use std::cell::RefCell;
use std::rc::Rc;

use ggml::Resident;
use kernels::{CacheType, KvStore};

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
    pub const MAX_SIZE: usize = 1 << 12;

    /// Those of one block. `suffix` follows the keys for the size of a head, of which a model may have two.
    pub fn load(loader: &Loader, width: usize, block: usize, suffix: &str) -> Result<Self, Error> {
        let [key_length, value_length] = ["key", "value"].map(|side| format!("attention.{side}_length{suffix}"));
        let queries = loader.size_in_block("attention.head_count", block, None)?;
        let keys = loader.size_in_block("attention.head_count_kv", block, Some(queries))?;
        let size = Self::size(loader, &key_length, width / queries)?;
        if queries % keys != 0 {
            return Err(loader
                .bad_setting("attention.head_count_kv", format!("is {keys}, which does not divide {queries} heads")));
        }
        if loader.size(&value_length, Some(size))? != size {
            return Err(loader.bad_setting(&value_length, "differs from key_length, which is not supported".into()));
        }
        Ok(Self { queries, keys, size })
    }

    /// The size of a head, which the setting `key` gives unless it is the `usual` one.
    pub fn size(loader: &Loader, key: &str, usual: usize) -> Result<usize, Error> {
        match loader.size(key, Some(usual))? {
            size @ ..=Self::MAX_SIZE => Ok(size),
            size => Err(loader.bad_setting(key, format!("is {size}, above the limit of {}", Self::MAX_SIZE))),
        }
    }
}

/// One layer's keys and values, on the host or on a device. Both grow on demand, so the unused one is empty.
pub(crate) struct KvCache {
    pub heads: Heads,
    /// Of keys, and of values.
    pub types: [CacheType; 2],
    pub host: RefCell<KvStore>,
    pub device: RefCell<[Option<Rc<Resident>>; 2]>,
}

impl KvCache {
    pub fn new(heads: Heads, types: [CacheType; 2]) -> Self {
        let host = KvStore::new(heads.keys, heads.size, types).into();
        Self { heads, types, host, device: RefCell::default() }
    }

    pub fn clear(&self) {
        self.host.borrow_mut().clear();
        self.device.take();
    }
}
