//! The libraries without the command line, for what it has no flag for.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use decode::{Request, Scheduler};
use gguf::Gguf;
use graph::{Adapter, AdapterFile, Isa, Model, Options, Pool, Session};
use text::{Encoding, Tokenizer};

pub struct Loaded {
    model: Arc<Model>,
    tokenizer: Arc<Tokenizer>,
    adapter: Arc<Adapter>,
}

impl Loaded {
    /// The tiny model `name` as `kind`, and its LoRA adapter.
    pub fn tiny(name: &str, kind: &str) -> Self {
        let open = |path: &Path| Gguf::open(path).unwrap();
        let file = open(&super::converted(super::tiny::folder(name), kind, None));
        let adapter =
            super::converted(super::tiny::folder(&format!("{name}-lora")), "f32", Some(&super::tiny::model(name)));
        let adapter = AdapterFile::new(open(&adapter)).unwrap();
        let model = Arc::new(Model::load(&file, &[&adapter]).unwrap());
        let adapter = Adapter::load(&model, &adapter, 1.0).unwrap().into();
        Self { model, tokenizer: Tokenizer::load(&file.metadata).unwrap().into(), adapter }
    }

    pub fn scheduler(&self, threads: usize, options: Options) -> Scheduler {
        let pool = Rc::new(Pool::new(threads, Isa::best()).unwrap());
        Scheduler::new(Session::new(self.model.clone(), pool, options).unwrap(), self.tokenizer.clone())
    }

    pub fn request(&self, prompt: &str, tokens: usize, adapted: bool, temperature: f32) -> Request {
        let mut request = Request::new(self.tokenizer.encode(prompt, Encoding::PROMPT).unwrap(), tokens, &[]);
        request.adapters = adapted.then(|| self.adapter.clone()).into_iter().collect();
        request.sampling.temperature = temperature;
        request.sampling.seed = 7;
        request.logprobs = true;
        request
    }
}

pub fn sampling_with(speculation: decode::Speculation) -> decode::Task {
    decode::Task::Sample { dola_layers: Vec::new(), speculation }
}
