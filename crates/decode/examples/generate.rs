//! Generates text with an adapter: `cargo run --release --example generate -- MODEL.gguf ADAPTER.gguf PROMPT`.

use std::error::Error;
use std::rc::Rc;
use std::sync::Arc;

use gguf::Gguf;
use graph::{Adapter, AdapterFile, Isa, Model, Options, Pool, Session};
use runner_decode::{Request, Scheduler};
use text::{Encoding, Tokenizer};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, model, adapter, prompt] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a model, an adapter and a prompt".into());
    };
    let (file, adapter) = (Gguf::open(model.as_ref())?, AdapterFile::new(Gguf::open(adapter.as_ref())?)?);
    let (model, tokenizer) = (Arc::new(Model::load(&file, &[&adapter])?), Arc::new(Tokenizer::load(&file.metadata)?));

    let mut request = Request::new(tokenizer.encode(prompt, Encoding::PROMPT)?, 64, tokenizer.end_tokens());
    request.adapters = [Arc::new(Adapter::load(&model, &adapter, 1.0)?)].into_iter().collect();

    let pool = Rc::new(Pool::new(std::thread::available_parallelism()?.get(), Isa::best())?);
    let completion = Scheduler::new(Session::new(model, pool, Options::default())?, tokenizer).complete(request)?;
    println!("{}", completion.outputs[0].text);
    completion.error.map_or(Ok(()), |error| Err(error.into()))
}
