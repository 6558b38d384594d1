//! The recurrent kernels follow their formulas, and give the same bits however their rows are cut into runs.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use runner_kernels::{Convolution, DeltaRule, Isa, Pool, Rows, Run, Snapshots};

const TOKENS: usize = 23;

fn numbers(seed: u64, count: usize) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-1.5..1.5)).collect()
}

/// The output of `kernel`, which must be the same in one run and in many, on one thread and three, with and without SIMD.
fn the_one_output(width: usize, kernel: impl Fn(&Pool, &mut Snapshots, &[Run], &mut [f32])) -> Vec<f32> {
    let whole = vec![Run { from: None, rows: 0..TOKENS, to: None }];
    let piece = |(index, first): (u32, usize)| Run {
        from: index.checked_sub(1).map(|previous| previous % 2),
        rows: first..TOKENS.min(first + 2),
        to: Some(index % 2),
    };
    let pieces = (0..).zip((0..TOKENS).step_by(2)).map(piece).collect();
    let outputs = [(1, Isa::Portable, &whole), (3, Isa::best(), &whole), (3, Isa::best(), &pieces)].map(
        |(threads, isa, runs)| {
            let mut out = vec![f32::NAN; TOKENS * width];
            kernel(&Pool::new(threads, isa).unwrap(), &mut Snapshots::default(), runs, &mut out);
            out
        },
    );
    assert_eq!(outputs[0], outputs[1]);
    assert_eq!(outputs[0], outputs[2]);
    outputs[0].clone()
}

#[test]
fn a_convolution_mixes_each_channel_s_latest_inputs() {
    for (width, length) in [(5, 2), (1100, 4)] {
        let input = numbers(1, TOKENS * width);
        let taps = numbers(2, length * width);
        let out = the_one_output(width, |pool, snapshots, runs, out| {
            let [input, taps] = [&input, &taps].map(|values| Rows::new(values, width));
            Convolution { input, taps, has_silu: false, runs }.run(pool, snapshots, out);
        });
        for (index, got) in out.iter().enumerate() {
            let term = |back: usize| input[index - back * width] * taps[(length - 1 - back) * width + index % width];
            let expected: f32 = (0..length.min(index / width + 1)).map(term).sum();
            assert!((got - expected).abs() < 1e-5, "{index}");
        }
    }
}

#[test]
fn the_delta_rule_follows_its_paper() {
    for [key_heads, key_size, heads, size] in [[1, 3, 1, 5], [2, 20, 4, 72]] {
        let width = 2 * key_heads * key_size + heads * size;
        let input = numbers(1, TOKENS * width);
        let [strengths, steps] = [2, 3].map(|seed| numbers(seed, TOKENS * heads));
        let step_biases = numbers(4, heads);
        let rates: Vec<_> = numbers(5, heads).iter().map(|rate| -rate.abs()).collect();
        let out = the_one_output(heads * size, |pool, snapshots, runs, out| {
            let [strengths, steps] = [&strengths, &steps].map(|values| Rows::new(values, heads));
            let input = Rows::new(&input, width);
            let step_biases = &step_biases;
            DeltaRule { input, key_heads, key_size, strengths, steps, step_biases, rates: &rates, runs }
                .run(pool, snapshots, out);
        });
        let dot = |left: &[f32], right: &[f32]| left.iter().zip(right).map(|(a, b)| a * b).sum::<f32>();
        let unit = |vector: &[f32]| vector.iter().map(|x| x / (dot(vector, vector) + 1e-6).sqrt()).collect::<Vec<_>>();
        for column in 0..heads * size {
            let head = column / size;
            let mut state = vec![0.0; key_size];
            for (token, row) in input.chunks(width).enumerate() {
                let [query, key] =
                    [0, key_heads].map(|first| unit(&row[(first + head % key_heads) * key_size..][..key_size]));
                let decay = (rates[head] * (steps[token * heads + head] + step_biases[head]).exp().ln_1p()).exp();
                state.iter_mut().for_each(|held| *held *= decay);
                let error = row[2 * key_heads * key_size + column] - dot(&state, &key);
                let change = error / (1.0 + (-strengths[token * heads + head]).exp());
                state.iter_mut().zip(&key).for_each(|(held, key)| *held += key * change);
                let expected = dot(&state, &query) / (key_size as f32).sqrt();
                assert!((out[token * heads * size + column] - expected).abs() < 1e-5, "{token} {column}");
            }
        }
    }
}
