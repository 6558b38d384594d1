//! Products of F32 matrices, held to one chain of multiply-adds.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use runner_kernels::{Dense, Isa, Pool, Product};

#[test]
fn every_result_is_one_chain_whatever_the_shape_the_threads_and_the_cpu() {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    for case in 0..24 {
        let [rows, depth, columns] = [210, 600, 210].map(|most| random.random_range(1..most));
        let stride = columns + case % 3;
        let [left, right, before] = [depth * rows, depth * columns, rows * stride]
            .map(|count| (0..count).map(|_| random.random_range(-1.0f32..1.0)).collect::<Vec<_>>());
        let is_upper = case % 4 == 3;
        let product = Product::new(Dense::new(&left, rows).transposed(), Dense::new(&right, columns)).negated();
        for isa in Isa::available() {
            let mut out = before.clone();
            let product = if is_upper { product.upper_triangle() } else { product };
            product.add_to(&Pool::new(1 + case % 3, isa).unwrap(), &mut out, stride);
            for (index, found) in out.iter().enumerate().filter(|(at, _)| !is_upper || at % stride >= at / stride) {
                let (row, column) = (index / stride, index % stride);
                let terms = 0..if column < columns { depth } else { 0 };
                let add = |sum, term: usize| (-left[term * rows + row]).mul_add(right[term * columns + column], sum);
                assert_eq!(found.to_bits(), terms.fold(before[index], add).to_bits(), "{row}, {column}, {isa:?}");
            }
        }
    }
}
