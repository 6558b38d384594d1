use ggml::Codec;
use gguf::TensorType;
use kernels::Isa;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const WIDTH: usize = 512;
const ROWS: usize = 37;

fn bell(random: &mut ChaCha8Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| (0..4).map(|_| random.random_range(-0.05..0.05)).sum()).collect()
}

/// Inputs that mostly lie in a few directions, as a model's do.
fn moments(pool: &Pool, random: &mut ChaCha8Rng) -> Vec<f32> {
    let mut inputs: Vec<f32> = bell(random, 2000 * WIDTH).iter().map(|noise| noise / 20.0).collect();
    let (shares, directions) = (bell(random, 2000 * 40), bell(random, 40 * WIDTH));
    Product::new(Dense::new(&shares, 40), Dense::new(&directions, WIDTH)).add_to(pool, &mut inputs, WIDTH);
    let mut moments = vec![0.0; WIDTH * WIDTH];
    Product::new(Dense::new(&inputs, WIDTH).transposed(), Dense::new(&inputs, WIDTH)).add_to(pool, &mut moments, WIDTH);
    moments
}

/// What the stored rows' errors cost, as ggml decodes them.
fn cost(kind: TensorType, stored: &[u8], weights: &[f32], moments: &[f32]) -> f32 {
    let mut errors = vec![0.0; weights.len()];
    Codec::of(kind).unwrap().decode(stored, &mut errors);
    errors.iter_mut().zip(weights).for_each(|(error, weight)| *error -= weight);
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    errors.chunks(WIDTH).map(|row| dot(row, &Vec::from_iter(moments.chunks(WIDTH).map(|line| dot(line, row))))).sum()
}

#[test]
fn every_grid_beats_plain_rounding_with_the_same_bytes_everywhere() {
    let pool = &Pool::new(2, Isa::best()).unwrap();
    let random = &mut ChaCha8Rng::seed_from_u64(1);
    let mut weights = bell(random, ROWS * WIDTH);
    weights[..300].fill(0.0);
    let identity: Vec<_> = (0..WIDTH * WIDTH).map(|at| f32::from(at % (WIDTH + 1) == 0)).collect();
    for (moments, share) in [(moments(pool, random), 0.35), (identity, 1.03)] {
        for grid in TensorType::ALL.iter().filter_map(|&kind| Grid::of(kind)) {
            let factor = |pool: &Pool| Factor::new(pool, &moments, &[1e-3; WIDTH], grid.group);
            let run = |pool: &Pool| round(pool, grid, &factor(pool), &weights);
            let stored = run(pool);
            let mut plain = vec![0; stored.len()];
            Codec::of(grid.kind).unwrap().encode(&weights, &mut plain);
            let [ours, theirs] = [&stored, &plain].map(|bytes| cost(grid.kind, bytes, &weights, &moments));
            assert!(ours < share * theirs, "{}: {ours} beside {theirs}", grid.kind);
            for isa in Isa::available() {
                assert!(run(&Pool::new(3, isa).unwrap()) == stored, "{} on {isa:?}", grid.kind);
            }
        }
    }
}

#[test]
fn solving_undoes_a_product_with_the_moments() {
    let pool = &Pool::new(2, Isa::best()).unwrap();
    let random = &mut ChaCha8Rng::seed_from_u64(2);
    let (moments, wanted) = (moments(pool, random), bell(random, WIDTH * 5));
    let mut product = vec![0.0; wanted.len()];
    Product::new(Dense::new(&moments, WIDTH), Dense::new(&wanted, 5)).add_to(pool, &mut product, 5);
    let factor = Factor::new(pool, &moments, &[1e-9; WIDTH], 32);
    let ordered = |values: &[f32]| Vec::from_iter(factor.order.iter().flat_map(|at| &values[at * 5..][..5]).copied());
    let mut solved = ordered(&product);
    factor.solve(pool, &mut solved, 5);
    assert!(solved.iter().zip(ordered(&wanted)).all(|(found, wanted)| (found - wanted).abs() < 1e-3));
}
