//! Holds every matrix kernel to the plain reference, to the bit, and the reference to ggml's reading of each type.

use ggml::Codec;
use gguf::TensorType;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use runner_kernels::{Isa, Pool, Projection, Repacking, Rows, Weights, matmul, reference};

#[derive(Clone, Copy, PartialEq)]
enum Values {
    /// Random bytes, which reach every field of a block.
    Random,
    /// Every weight and input at an end of its range, where byte multiply-adds would saturate.
    Extreme,
}

struct Matrix {
    kind: TensorType,
    width: usize,
    rows: usize,
    /// Words, so that the rows are aligned.
    words: Vec<u32>,
    decoded: Vec<f32>,
    limits_sums: bool,
}

impl Matrix {
    fn random(random: &mut ChaCha8Rng, kind: TensorType, [width, rows]: [usize; 2], values: Values) -> Self {
        let codec = Codec::of(kind).unwrap();
        let bytes = kind.row_bytes(width).unwrap() * rows;
        let mut words = vec![0u32; bytes.div_ceil(4)];
        let mut decoded = vec![0.0; width * rows];
        let blocks = bytemuck::cast_slice_mut(&mut words)[..bytes].chunks_mut(kind.block().1);
        for (block, decoded) in blocks.zip(decoded.chunks_mut(kind.block().0)) {
            // Draw until the scales are reasonable. They are at one end of a block or the other.
            loop {
                random.fill(block);
                if values == Values::Extreme && kind.is_quantized() {
                    let end = block.len() - 2;
                    block[4..end].fill([0x00, 0xFF, 0x80, 0x7F][random.random_range(0..4)]);
                }
                codec.decode(block, decoded);
                if decoded.iter().all(|value| value.abs() < 1e4) {
                    break;
                }
            }
        }
        Self { kind, width, rows, words, decoded, limits_sums: false }
    }

    fn data(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.kind.row_bytes(self.width).unwrap() * self.rows]
    }

    fn weights(&self) -> Weights<'_> {
        let weights = Weights::new(self.kind, self.data(), self.width);
        if self.limits_sums { weights.with_limited_sums() } else { weights }
    }

    fn times(&self, pool: &Pool, input: &[f32]) -> Vec<f32> {
        let input = Rows::new(input, self.width);
        let projection = Projection::new(self.weights(), 0);
        let mut out = vec![f32::NAN; input.count() * self.rows];
        matmul(pool, input, &(0..input.count()).collect::<Vec<_>>(), &[projection], &mut out);
        out
    }

    fn reference(&self, input: &[f32], is_precise: bool) -> Vec<f32> {
        let of_token =
            |input| (0..self.rows).map(move |row| reference::product(&self.weights(), row, input, is_precise));
        input.chunks(self.width).flat_map(of_token).collect()
    }
}

fn kinds() -> Vec<TensorType> {
    let kinds: Vec<_> = TensorType::ALL.iter().copied().filter(|&kind| Codec::of(kind).is_some()).collect();
    assert!(kinds.len() >= 27);
    kinds
}

fn pools(is_precise: bool) -> Vec<(Isa, Pool)> {
    Isa::available().into_iter().map(|isa| (isa, Pool::new(2, isa).unwrap().precise(is_precise))).collect()
}

fn random_input(random: &mut ChaCha8Rng, count: usize, values: Values) -> Vec<f32> {
    let sign = [1.0, -1.0][random.random_range(0..2)];
    (0..count).map(|_| if values == Values::Extreme { sign * 3.0 } else { random.random_range(-2.0..2.0) }).collect()
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn every_kernel_gives_the_bits_of_the_reference_at_every_batch_size() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for is_precise in [false, true] {
        let pools = pools(is_precise);
        for (kind, limits_sums) in kinds().into_iter().map(|kind| (kind, false)).chain([(TensorType::Q8_0, true)]) {
            for (tokens, values) in (1..=14).chain([27]).flat_map(|n| [(n, Values::Random), (n, Values::Extreme)]) {
                let most = if kind.is_quantized() { 1400 } else { 90 };
                let width = random.random_range(1..=most / kind.block().0) * kind.block().0;
                let rows = random.random_range(1..if tokens < 6 { 70 } else { 36 });
                let matrix = Matrix { limits_sums, ..Matrix::random(&mut random, kind, [width, rows], values) };
                let input = random_input(&mut random, tokens * width, values);
                let expected = bits(&matrix.reference(&input, is_precise));
                for (isa, pool) in &pools {
                    let found = bits(&matrix.times(pool, &input));
                    assert!(
                        found == expected,
                        "{kind} {width}x{rows}, {tokens} tokens, {isa:?}, precise: {is_precise}"
                    );
                }
            }
        }
    }
}

#[test]
fn the_reference_reads_every_weight_as_ggml_does() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for kind in kinds() {
        for values in [Values::Random, Values::Extreme] {
            let matrix = Matrix::random(&mut random, kind, [256, 12], values);
            for column in 0..256 {
                let input: Vec<_> = (0..256).map(|index| if index == column { 127.0 } else { 0.0 }).collect();
                for (result, row) in matrix.reference(&input, false).into_iter().zip(matrix.decoded.chunks(256)) {
                    let largest = row[column / 32 * 32..][..32].iter().fold(1e-30f32, |top, w| top.max(w.abs()));
                    let expected = row[column];
                    assert!(
                        (result / 127.0 - expected).abs() <= 1e-5 * largest,
                        "{kind}, {column}: {result}, {expected}"
                    );
                }
            }
        }
    }
}

#[test]
fn activations_keep_eight_bits_or_with_a_precise_pool_sixteen() {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    for kind in kinds().into_iter().filter(|kind| kind.is_quantized()) {
        let matrix = Matrix::random(&mut random, kind, [512, 40], Values::Random);
        let input = random_input(&mut random, 512, Values::Random);
        for (is_precise, tolerance) in [(false, 2f64.powi(-8)), (true, 2f64.powi(-15))] {
            let pool = Pool::new(1, Isa::best()).unwrap().precise(is_precise);
            for (result, row) in matrix.times(&pool, &input).into_iter().zip(matrix.decoded.chunks(512)) {
                let exact: f64 = row.iter().zip(&input).map(|(&weight, &x)| f64::from(weight) * f64::from(x)).sum();
                let size: f64 = row.iter().map(|&weight| 2.0 * f64::from(weight.abs())).sum();
                assert!((f64::from(result) - exact).abs() <= tolerance * size, "{kind}: {result} and {exact}");
            }
        }
    }
}

#[test]
fn an_input_that_is_not_finite_reaches_the_result() {
    let mut random = ChaCha8Rng::seed_from_u64(4);
    for (isa, pool) in pools(false).into_iter().chain(pools(true)) {
        for (kind, bad) in kinds().into_iter().flat_map(|kind| [(kind, f32::NAN), (kind, f32::INFINITY)]) {
            let mut input = vec![1.0; 256];
            input[77] = bad;
            let out = Matrix::random(&mut random, kind, [256, 3], Values::Random).times(&pool, &input);
            assert!(out.iter().all(|value| !value.is_finite()), "{kind}, {isa:?}");
        }
    }
}

#[test]
#[should_panic(expected = "do not fit in the output")]
fn an_output_column_cannot_wrap_around() {
    let weights = Weights::new(TensorType::F32, bytemuck::cast_slice(&[0f32; 16]), 4);
    let projection = Projection::new(weights, usize::MAX - 1);
    matmul(&Pool::new(1, Isa::best()).unwrap(), Rows::new(&[0.0; 8], 4), &[1], &[projection], &mut [0.0; 8]);
}

#[test]
fn repacking_between_two_uses_changes_no_bit() {
    use TensorType::{IQ4_NL, Q4_0, Q8_0};
    let mut random = ChaCha8Rng::seed_from_u64(9);
    for kind in kinds().into_iter().filter(|kind| kind.is_quantized()) {
        for (isa, is_precise) in Isa::available().into_iter().flat_map(|isa| [(isa, false), (isa, true)]) {
            let pool = Pool::new(2, isa).unwrap().precise(is_precise).repacking(true);
            let shape = [256 * random.random_range(1..6), random.random_range(100..250)];
            let matrix = Matrix::random(&mut random, kind, shape, Values::Random);
            let repacking = Repacking::after(1, drop);
            let weights = Weights::new(kind, matrix.data(), matrix.width).with_repacking(&repacking);
            let has_copy = [Q8_0, Q4_0, IQ4_NL].contains(&kind) || kind.block().0 == 256;
            let is_repacked = isa != Isa::Portable && has_copy;
            for (uses, tokens) in [1, 1, 2, 3, 4, 5, 13].into_iter().enumerate() {
                let input = random_input(&mut random, tokens * matrix.width, Values::Random);
                let mut out = vec![f32::NAN; tokens * matrix.rows];
                matmul(
                    &pool,
                    Rows::new(&input, matrix.width),
                    &Vec::from_iter(0..tokens),
                    &[Projection::new(weights, 0)],
                    &mut out,
                );
                assert!(bits(&out) == bits(&matrix.reference(&input, is_precise)), "{kind}, {tokens} tokens, {isa:?}");
                assert_eq!(repacking.is_done(), is_repacked && uses > 0, "{kind}, {isa:?}");
            }
        }
    }
}
