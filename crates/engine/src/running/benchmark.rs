//! The speed of passes, without loading, sampling or speculation.

use std::time::Instant;

use gguf::Gguf;
use graph::{Adapters, Batch, Node, Pool, Session};

use crate::error::Error;
use crate::loading::loaded::Chosen;

/// What [`Engine::benchmark`](crate::Engine::benchmark) times. No number may be 0.
#[derive(Clone, Debug)]
pub struct Workload {
    /// The length of the prompt.
    pub prompt_tokens: u32,
    /// How many passes of each width follow it.
    pub passes: u32,
    /// The numbers of tokens in those passes.
    pub widths: Vec<usize>,
    /// How often all that is repeated.
    pub repetitions: u32,
}

/// The median time of one kind of pass.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PassTime {
    /// The tokens in it.
    pub width: usize,
    /// Whether it applied the default adapters.
    pub has_adapters: bool,
    /// Its time.
    pub seconds: f64,
}

/// Medians, measured in turns, so that a noisy minute hits them all alike.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Speeds {
    /// The time of the prompt.
    pub prompt_seconds: f64,
    /// Each width, and then the first width without adapters if there are any.
    pub passes: Vec<PassTime>,
    /// The size of the matrices that decoding one token reads.
    pub weight_bytes: usize,
    /// How fast the engine's threads read the model's tensors when they do nothing else with them.
    pub memory_bytes_per_second: f64,
    /// The number of those threads.
    pub threads: usize,
}

/// One kind of pass, and its times so far.
struct Series {
    width: usize,
    has_adapters: bool,
    seconds: Vec<f64>,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Seconds for a pass that reads each of `nodes`.
fn time(session: &mut Session, nodes: &[Node]) -> Result<f64, Error> {
    let began = Instant::now();
    let mut batch = Batch::default();
    for node in nodes {
        batch.read(node);
    }
    session.forward(&batch)?;
    Ok(began.elapsed().as_secs_f64())
}

fn read_rate(pool: &Pool, file: &Gguf) -> f64 {
    let began = Instant::now();
    let tensors = file.tensors().iter().map(|tensor| tensor.data());
    kernels::touch(pool, tensors.clone());
    tensors.map(|data| data.len() as f64).sum::<f64>() / began.elapsed().as_secs_f64()
}

impl Workload {
    pub(crate) fn measure(
        &self,
        session: &mut Session,
        pool: &Pool,
        file: &Gguf,
        chosen: &Chosen,
    ) -> Result<Speeds, Error> {
        if [self.prompt_tokens, self.passes, self.repetitions].contains(&0) || self.widths.iter().min() < Some(&1) {
            return Err(Error::Argument("a benchmark needs a prompt, passes, widths and repetitions".into()));
        }
        let has_adapters = chosen.adapters != Adapters::default();
        let mut all: Vec<_> =
            self.widths.iter().map(|&width| Series { width, has_adapters, seconds: Vec::new() }).collect();
        if has_adapters {
            all.push(Series { width: self.widths[0], has_adapters: false, seconds: Vec::new() });
        }
        let vocabulary = session.model().vocabulary_size() as u64;
        let tokens: Vec<_> =
            (0..self.prompt_tokens).map(|index| (u64::from(index) * 7919 % vocabulary) as u32).collect();
        let mut prompt_times = Vec::new();
        let mut read_rates = Vec::new();
        // This brings the weights to the layout of a long run, and maps them.
        pool.repack_eagerly();
        let first = session.prompt(&Adapters::default(), &tokens[..1]);
        time(session, &[first])?;
        read_rate(pool, file);
        for _ in 0..self.repetitions {
            let model = &chosen.variant.model;
            let adapted = match model.decoder_start() {
                Some(start) => session.begin_on(model, &chosen.adapters, &tokens).child(start),
                None => session.begin_on(model, &chosen.adapters, &[]).extend(&tokens),
            };
            // Without adapters, and with them.
            let mut tips = [session.prompt(&Adapters::default(), &tokens), adapted];
            prompt_times.push(time(session, &[tips[usize::from(has_adapters)].clone()])?);
            if has_adapters {
                time(session, &tips[..1])?;
            }
            for (pass, &token) in (0..self.passes as usize).zip(tokens.iter().cycle()) {
                let mut next_tips = tips.clone();
                // The pass that follows the reading loop is slower, so each series takes its turn there.
                let first = pass % all.len();
                let (later, sooner) = all.split_at_mut(first);
                for series in sooner.iter_mut().chain(later) {
                    let side = usize::from(series.has_adapters);
                    let nodes = std::iter::successors(Some(tips[side].child(token)), |node| Some(node.child(token)));
                    let chain: Vec<_> = nodes.take(series.width).collect();
                    series.seconds.push(time(session, &chain)?);
                    next_tips[side] = chain[0].clone();
                }
                tips = next_tips;
                // The CPU's rate is no yardstick for a GPU, which would only wait while it is taken.
                if read_rates.is_empty() || session.offload().is_none() {
                    read_rates.push(read_rate(pool, file));
                }
            }
        }
        let summary =
            |Series { width, has_adapters, seconds }| PassTime { width, has_adapters, seconds: median(seconds) };
        Ok(Speeds {
            prompt_seconds: median(prompt_times),
            passes: all.into_iter().map(summary).collect(),
            weight_bytes: chosen.variant.model.weight_bytes(),
            memory_bytes_per_second: median(read_rates),
            threads: pool.threads(),
        })
    }
}
