//! Holds the matrix kernels to their plain reference, to the bit, and both to ggml's reading of each type.

use gguf::{Gguf, Metadata, TensorInfo, Writer};
use kernels::{Isa, Pool, Product, Rows, multiply, reference};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Values {
    Ordinary,
    /// Every weight and input at an end of its range, where byte multiply-adds would saturate.
    Extreme,
}

fn random_matrix(random: &mut ChaCha8Rng, kind: TensorType, shape: [usize; 2], values: Values) -> Matrix {
    let info = TensorInfo { name: "w".into(), shape: shape.into(), kind };
    let codec = Codec::of(kind).unwrap();
    let mut data = vec![0u8; info.byte_size().unwrap()];
    if codec.can_encode() && (values == Values::Ordinary || !kind.is_quantized()) {
        codec.encode(&(0..shape[0] * shape[1]).map(|_| random.random_range(-1.0..1.0)).collect::<Vec<_>>(), &mut data);
    } else {
        let mut decoded = vec![f32::NAN; kind.block().0];
        for block in data.chunks_mut(kind.block().1) {
            let filler = [0x00, 0xFF, 0x80, 0x7F][random.random_range(0..4)];
            // Scales are at one end of a block or the other; draw them until they are reasonable.
            loop {
                block.fill(filler);
                let end = block.len() - 1;
                for at in [0, 1, 2, 3, end - 1, end] {
                    block[at] = random.random();
                }
                codec.decode(block, &mut decoded);
                if decoded.iter().all(|value| value.abs() < 1e4) {
                    break;
                }
            }
        }
    }
    let mut writer = Writer::new(tempfile::tempfile().unwrap(), &Metadata::default(), &[info]).unwrap();
    writer.tensor(&data).unwrap();
    Matrix::new(&Gguf::from_file(&writer.finish().unwrap()).unwrap().tensors()[0], shape).unwrap()
}

fn product(pool: &Pool, matrix: &Matrix, input: &[f32]) -> Vec<f32> {
    let input = Rows::new(input, matrix.width());
    let product = Product::new(matrix.for_kernels(), 0);
    let mut out = vec![f32::NAN; input.count() * matrix.rows()];
    multiply(pool, input, &(0..input.count()).collect::<Vec<_>>(), &[product], &mut out);
    out
}

fn check(pool: &Pool, random: &mut ChaCha8Rng, kind: TensorType, values: Values) {
    let most = if kind.is_quantized() { 1400 } else { 90 };
    let width = random.random_range(1..=most / kind.block().0) * kind.block().0;
    // Quantising to the IQ types is slow.
    let most_rows = if format!("{kind}").starts_with("IQ") { 4 } else { 70 };
    let rows = random.random_range(1..most_rows);
    let tokens = random.random_range(1..14);
    let matrix = random_matrix(random, kind, [width, rows], values);
    let sign = [1.0, -1.0][random.random_range(0..2)];
    let draw = |_| if values == Values::Extreme { sign * 3.0 } else { random.random_range(-2.0..2.0) };
    let input: Vec<f32> = (0..tokens * width).map(draw).collect();

    let together = product(pool, &matrix, &input);
    let decoded = matrix.to_floats();
    let format = matrix.for_kernels().format.filter(|_| !kind.is_quantized() || Isa::best() != Isa::Portable);
    for (input, results) in input.chunks(width).zip(together.chunks(rows)) {
        assert_eq!(product(pool, &matrix, input), results, "{kind}: alone and in a batch");
        let stored = matrix.tensor.data().chunks(kind.row_bytes(width).unwrap());
        for ((&result, stored), weights) in results.iter().zip(stored).zip(decoded.chunks(width)) {
            if let Some(format) = format {
                assert_eq!(result, reference::dot(format, stored, input), "{kind} {width}x{rows}: the reference");
            }
            let terms = weights.iter().zip(input).map(|(&weight, &value)| f64::from(weight) * f64::from(value));
            let exact: f64 = terms.clone().sum();
            let size: f64 = terms.map(f64::abs).sum();
            let exact_inputs = values == Values::Extreme && format.is_some_and(|format| format != Format::Q8_0);
            let tolerance = if kind.is_quantized() && !exact_inputs { 1e-2 } else { 1e-4 };
            assert!(
                (f64::from(result) - exact).abs() <= tolerance * size + 1e-9,
                "{kind}: {result} and ggml's {exact}"
            );
        }
    }
}

#[test]
fn every_type_that_ggml_computes_is_right_at_every_batch_size() {
    let pool = Pool::new(2, Isa::best()).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let kinds: Vec<_> = TensorType::ALL.iter().copied().filter(|&kind| Codec::of(kind).is_some()).collect();
    assert!(kinds.len() >= 27);
    for kind in kinds {
        let tuned = random_matrix(&mut random, kind, [256, 1], Values::Ordinary).for_kernels().format.is_some();
        for round in 0..if tuned { 40 } else { 2 } {
            check(&pool, &mut random, kind, if round % 2 == 0 || !tuned { Values::Ordinary } else { Values::Extreme });
        }
    }
}

/// Panels, with AVX-512 where the CPU has it and without, against single tokens.
#[test]
fn panels_give_the_bits_of_single_tokens_with_and_without_avx512() {
    use TensorType::*;
    let [wide, narrow] = [Isa::best(), Isa::best().without_avx512()].map(|isa| Pool::new(2, isa).unwrap());
    let mut random = ChaCha8Rng::seed_from_u64(4);
    for kind in [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K] {
        for (tokens, values) in (9..=14).flat_map(|tokens| [(tokens, Values::Ordinary), (tokens, Values::Extreme)]) {
            let matrix = random_matrix(&mut random, kind, [768, 6 * tokens - 2], values);
            let draw = |_| if values == Values::Extreme { -3.0 } else { random.random_range(-2.0..2.0) };
            let input: Vec<f32> = (0..tokens * 768).map(draw).collect();
            let bits = |pool, input| product(pool, &matrix, input).into_iter().map(f32::to_bits);
            let alone: Vec<_> = input.chunks(768).flat_map(|input| bits(&narrow, input)).collect();
            for pool in [&wide, &narrow] {
                assert_eq!(bits(pool, &input).collect::<Vec<_>>(), alone, "{kind}, {tokens} tokens");
            }
        }
    }
}

#[test]
fn portable_float_kernels_give_the_same_bits() {
    let pool = Pool::new(1, Isa::Portable).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for kind in [TensorType::F32, TensorType::F16, TensorType::BF16].repeat(10) {
        check(&pool, &mut random, kind, Values::Ordinary);
    }
}

#[test]
fn an_input_that_is_not_finite_reaches_the_result() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(3);
    for kind in [TensorType::Q8_0, TensorType::Q4_K, TensorType::Q3_K, TensorType::IQ4_NL] {
        for bad in [f32::NAN, f32::INFINITY] {
            let mut input = vec![1.0; 256];
            input[77] = bad;
            let out = product(&pool, &random_matrix(&mut random, kind, [256, 3], Values::Ordinary), &input);
            assert!(out.iter().all(|value| !value.is_finite()), "{kind}");
        }
    }
}

#[test]
#[should_panic(expected = "do not fit in the output")]
fn an_output_column_cannot_wrap_around() {
    let mut random = ChaCha8Rng::seed_from_u64(5);
    let matrix = random_matrix(&mut random, TensorType::F32, [4, 4], Values::Ordinary);
    let product = Product::new(matrix.for_kernels(), usize::MAX - 1);
    multiply(&Pool::new(1, Isa::best()).unwrap(), Rows::new(&[0.0; 8], 4), &[1], &[product], &mut [0.0; 8]);
}
