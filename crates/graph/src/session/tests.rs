use ggml::Device;
use gguf::{Gguf, Metadata, TensorInfo, TensorType, Writer};
use kernels::Isa;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const WIDTH: usize = 32;
const INNER: usize = 48;
const VOCABULARY: usize = 40;

fn random_llama(window: u32) -> Arc<Model> {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "llama");
    metadata.set("llama.attention.sliding_window", window);
    let sizes = [("embedding_length", WIDTH), ("feed_forward_length", INNER), ("attention.head_count", 2)];
    for (key, size) in sizes.into_iter().chain([("block_count", 1), ("context_length", 16)]) {
        metadata.set(format!("llama.{key}"), size as u32);
    }
    let kinds: [(&[&str], &[usize]); 5] = [
        (&["token_embd"], &[WIDTH, VOCABULARY]),
        (&["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], &[WIDTH]),
        (&["blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v", "blk.0.attn_output"], &[WIDTH, WIDTH]),
        (&["blk.0.ffn_gate", "blk.0.ffn_up"], &[WIDTH, INNER]),
        (&["blk.0.ffn_down"], &[INNER, WIDTH]),
    ];
    let info = |name, shape: &[usize]| TensorInfo { name, shape: shape.into(), kind: TensorType::F32 };
    let infos = kinds.iter().flat_map(|(names, shape)| names.iter().map(|name| info(format!("{name}.weight"), shape)));
    let infos = infos.collect::<Vec<_>>();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut writer = Writer::new(tempfile::tempfile().unwrap(), &metadata, &infos).unwrap();
    for info in &infos {
        let values: Vec<f32> = (0..info.shape.iter().product()).map(|_| random.random_range(-0.5..0.5)).collect();
        writer.tensor(bytemuck::cast_slice(&values)).unwrap();
    }
    Arc::new(Model::load(&Gguf::from_file(&writer.finish().unwrap()).unwrap(), &[]).unwrap())
}

/// Of a prompt and of one more token.
fn logits(session: &mut Session) -> Vec<f32> {
    let prompt = session.prompt(&Adapters::default(), &[3, 1, 4]);
    let mut logits = Vec::new();
    for node in [prompt.clone(), prompt.child(5)] {
        let mut batch = Batch::default();
        let ticket = batch.read(&node);
        logits.extend(session.forward(&batch).unwrap().logits(ticket).unwrap());
    }
    logits
}

/// ggml's CPU back end takes every matrix, so the refusals are planted.
#[test]
fn a_refused_matrix_stays_on_the_cpu_and_a_refused_stack_goes_in_parts() {
    let model = random_llama(0);
    let pool = Rc::new(Pool::new(1, Isa::best()).unwrap());
    let session = |offload| Session::new(model.clone(), pool.clone(), Options { offload, ..Options::default() });
    let expected = logits(&mut session(None).unwrap());
    let offload = Offload { device: *Device::all().last().unwrap(), layers: 2 };
    assert!(model.refused_matrices(offload).is_empty());
    // The rows of the refused matrices, and of those that the device then holds. Both stacks have 96.
    let cases: [(&[usize], &[usize]); 5] = [
        (&[], &[32, 32, 40, 96, 96]),
        (&[96], &[32, 32, 32, 32, 32, 40, 48, 48]),
        (&[VOCABULARY], &[32, 32, 96, 96]),
        (&[INNER], &[32, 32, 40, 96]),
        (&[WIDTH], &[32, 40, 96]),
    ];
    for (refused, held) in cases {
        let mut session = session(Some(offload)).unwrap();
        let refusals = refused.iter().map(|&rows| ((TensorType::F32, [WIDTH, rows]), false));
        session.device.as_mut().unwrap().multipliable.extend(refusals);
        let logits = logits(&mut session);
        assert!(logits.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() < 1e-5), "{refused:?}");
        assert_eq!(session.device.unwrap().rows_of_matrices(), held, "{refused:?}");
    }
}

#[test]
fn a_window_frees_what_is_out_of_sight_and_computes_it_again_if_it_is_needed() {
    let pool = Rc::new(Pool::new(1, Isa::best()).unwrap());
    let options = Options { rows_per_graph: 16, ..Options::default() };
    let mut session = Session::new(random_llama(8), pool, options).unwrap();
    let read = |session: &mut Session, node: &Node| {
        let mut batch = Batch::default();
        let ticket = batch.read(node);
        session.forward(&batch).unwrap().logits(ticket).unwrap().to_vec()
    };
    let tokens: Vec<_> = (0..2000).map(|index| index * 7 % VOCABULARY as u32).collect();
    let mut tip = session.prompt(&Adapters::default(), &tokens[..1000]);
    let halfway = read(&mut session, &tip);
    for &token in &tokens[1000..] {
        tip = tip.child(token);
        read(&mut session, &tip);
    }
    assert_eq!(session.rows_computed(), 2000);
    assert_eq!(read(&mut session, &tip.truncated(1000)), halfway);
    assert!(session.storage.windowed_tokens.peak() < 100, "{}", session.storage.windowed_tokens.peak());
}
