//! T5's relative position bias.

use kernels::PositionBias;

use crate::Error;
use crate::loader::Loader;

/// Spreads a table of buckets out to one entry for each distance. `None` if the file has no such table.
pub(crate) fn load_position_bias(
    loader: &mut Loader,
    name: &str,
    heads: usize,
    both_ways: bool,
) -> Result<Option<PositionBias>, Error> {
    let buckets = loader.size("attention.relative_buckets_count", None)?;
    let reach = loader.size("attention.relative_max_distance", Some(128))?;
    if buckets < 4 || !(buckets / 2 + 1..=1 << 14).contains(&reach) {
        return Err(loader.bad_setting(
            "attention.relative_buckets_count",
            format!("is {buckets}, which does not suit a maximum distance of {reach}"),
        ));
    }
    let Some(by_bucket) = loader.floats(name, [heads, buckets])? else { return Ok(None) };
    let of_distance: Vec<_> =
        (-(reach as isize)..=reach as isize).map(|distance| bucket(distance, buckets, reach, both_ways)).collect();
    let table = (0..heads).flat_map(|head| of_distance.iter().map(move |bucket| bucket * heads + head));
    Ok(Some(PositionBias { table: table.map(|index| by_bucket[index]).collect(), reach }))
}

/// The bucket of a key `distance` places after its query: one each for near keys, then logarithmically wider.
fn bucket(distance: isize, buckets: usize, reach: usize, both_ways: bool) -> usize {
    // Looking both ways, the upper half of the buckets is for keys after the query.
    let count = if both_ways { buckets / 2 } else { buckets };
    let first = if both_ways && distance > 0 { count } else { 0 };
    let apart = if both_ways { distance.unsigned_abs() } else { distance.min(0).unsigned_abs() };
    let exact = count / 2;
    if apart < exact {
        return first + apart;
    }
    let share = libm::log(apart as f64 / exact as f64) / libm::log(reach as f64 / exact as f64);
    // Some boundaries fall exactly on a whole distance, which belongs to the further bucket.
    let further = (share * (count - exact) as f64 + 1e-9) as usize;
    first + (exact + further).min(count - 1)
}

#[cfg(test)]
mod tests {
    use super::bucket;

    #[test]
    fn buckets_start_where_transformers_starts_them() {
        let first_in =
            |wanted, both_ways| (0..200).find(|&apart| bucket(-apart, 32, 128, both_ways) == wanted).unwrap();
        assert_eq!((8..16).map(|wanted| first_in(wanted, true)).collect::<Vec<_>>(), [8, 12, 16, 23, 32, 46, 64, 91]);
        let decoder = [16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113];
        assert_eq!((16..32).map(|wanted| first_in(wanted, false)).collect::<Vec<_>>(), decoder);
        assert_eq!((bucket(3, 32, 128, true), bucket(3, 32, 128, false)), (19, 0));
    }
}
