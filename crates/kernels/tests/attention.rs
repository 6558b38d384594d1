//! Attention gives the bits of its plain reference.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use runner_kernels::{Attention, Bias, CacheType, Isa, KvStore, Pool, PositionBias, Rows, View, reference};

/// Multiples of 1/64, which every type holds exactly: each fourth is the largest, which gives Q8_0 that step.
fn numbers(random: &mut ChaCha8Rng, count: usize) -> Vec<f32> {
    let number =
        |index| if index % 4 == 0 { [-127, 127][random.random_range(0..2)] } else { random.random_range(-127..=127) };
    (0..count).map(number).map(|number| number as f32 / 64.0).collect()
}

#[test]
fn attention_is_right_and_does_not_depend_on_neighbours_slots_threads_or_simd() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let pools: Vec<_> = Isa::available().into_iter().map(|isa| Pool::new(2, isa).unwrap()).collect();
    let plain = Pool::new(1, Isa::Portable).unwrap();
    for round in 0..300 {
        let fast = &pools[round % pools.len()];
        let size = [4, 8, 20, 64, 100, 128, 160][round % 7];
        let kv_heads = random.random_range(1..3);
        let group = random.random_range(1..6);
        let cells = random.random_range(1..90);
        let width = kv_heads * group * size;
        let kv_width = kv_heads * size;
        let keys = numbers(&mut random, cells * kv_width);
        let values = numbers(&mut random, cells * kv_width);
        let keys = Rows::new(&keys, kv_width);
        let values = Rows::new(&values, kv_width);
        let kinds = [CacheType::F32, CacheType::F16, CacheType::BF16, CacheType::Q8_0];
        let types = [0, 1].map(|_| kinds[random.random_range(0..4)]);
        let store = |slots: &[u32]| {
            let mut store = KvStore::new(kv_heads, size, types);
            store.write(fast, slots, keys, values);
            store
        };
        let in_order: Vec<_> = (0..cells as u32).collect();
        let mut shuffled = in_order.clone();
        shuffled.shuffle(&mut random);

        let view = |random: &mut ChaCha8Rng| {
            let start = random.random_range(0..cells.min(2));
            let length = random.random_range(1..=cells - start);
            View { start, length, position: random.random_range(0..length) }
        };
        let views: Vec<_> = (0..random.random_range(1..12)).map(|_| view(&mut random)).collect();
        let queries = numbers(&mut random, views.len() * width);
        let bias = PositionBias { table: numbers(&mut random, kv_heads * group * 19), reach: 9 };
        let bias = (round % 4 == 0).then_some(Bias::OfDistance(&bias));
        let scale = 0.3;
        let store_in_order = store(&in_order);
        let all = Attention {
            queries: Rows::new(&queries, width),
            store: &store_in_order,
            slots: &in_order,
            views: &views,
            scale,
            bias,
        };
        let mut together = vec![0.0; queries.len()];
        all.run(fast, &mut together);

        for (found, expected) in together.iter().zip(reference::attend(&all, keys, values)) {
            assert!((f64::from(*found) - expected).abs() < 2e-5, "{found} {expected}");
        }
        let store = &store(&shuffled);
        for ((query, view), expected) in queries.chunks(width).zip(&views).zip(together.chunks(width)) {
            let mut alone = vec![0.0; width];
            Attention { queries: Rows::new(query, width), store, slots: &shuffled, views: &[*view], scale, bias }
                .run(&plain, &mut alone);
            assert_eq!(alone, expected);
        }
    }
}
