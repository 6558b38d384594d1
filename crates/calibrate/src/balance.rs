//! Finds the inputs of the output matrix that are so large that rounding beside them drowns the others.
//!
//! GPT-2 has a few. Their factor can move from the final norm into the matrix, as in SmoothQuant (arXiv 2211.10438).

use gguf::Gguf;
use gguf::names::{EMBEDDING, UNSCALED};
use graph::{Course, Model, Passage};
use kernels::Pool;

use crate::Error;
use crate::site::{SLAB_ROWS, Source};

const NORM: &str = "output_norm.weight";
const TOKENS: usize = 128;
/// A model is balanced if an input is so many times the median, and its inputs are then brought down to the second.
const WORST_BEARABLE: f32 = 64.0;
const AIM: f32 = 16.0;

/// A column of the output matrix whose values are to lie `factor` times as far from their `centre`.
#[allow(missing_docs, reason = "the summary names them")]
pub struct Outlier {
    pub column: usize,
    pub centre: f32,
    pub factor: f32,
}

fn median(values: &[f32]) -> f32 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f32::total_cmp);
    sorted[sorted.len() / 2]
}

/// The mean and the deviation of each column.
fn statistics(matrix: &Source) -> [Vec<f32>; 2] {
    let width = matrix.exact.shape[0];
    let mut sums = vec![[0.0f64; 2]; width];
    for first in matrix.rows.clone().step_by(SLAB_ROWS) {
        for row in matrix.decode(first..matrix.rows.end.min(first + SLAB_ROWS)).chunks(width) {
            for ([sum, squares], &value) in sums.iter_mut().zip(row) {
                *sum += f64::from(value);
                *squares += f64::from(value * value);
            }
        }
    }
    let moments = sums.iter().map(|sums| sums.map(|sum| sum / matrix.rows.len() as f64));
    let (means, deviations) =
        moments.map(|[mean, square]| (mean as f32, (square - mean * mean).max(0.0).sqrt() as f32)).unzip();
    [means, deviations]
}

/// Those of `exact` on the start of `passage`, if `plain` has its output matrix quantised. Most models have none.
pub fn outliers(exact: &Gguf, plain: &Gguf, passage: &Passage, pool: &Pool) -> Result<Vec<Outlier>, Error> {
    let model = Model::load(exact, &[])?;
    let is_rescaled = exact.metadata.iter().any(|(key, _)| key.strip_prefix(UNSCALED) == Some(NORM));
    if !model.can_be_balanced() || exact.tensor(NORM).is_none() || is_rescaled {
        return Ok(Vec::new());
    }
    let tokens = passage.prompt.iter().chain(&passage.answer).copied().take(TOKENS).collect();
    let course = Course::new(&model, &[&[Passage::new(tokens, Vec::new())]])?;
    let mut walk = course.walk(pool);
    (0..walk.work().len()).try_for_each(|_| walk.advance(&|| true))?;
    let (inputs, head) = (walk.inputs(0), walk.matrices()[0]);
    let size_of = |column: usize| (0..inputs.count()).map(|row| inputs.row(row)[column].powi(2)).sum::<f32>().sqrt();
    let sizes: Vec<_> = (0..inputs.width()).map(size_of).collect();
    let usual = median(&sizes);
    let is_quantized = plain.tensor(&head.name).is_some_and(|tensor| tensor.kind.is_quantized());
    if !is_quantized || !sizes.iter().any(|&size| size > WORST_BEARABLE * usual) || usual == 0.0 {
        return Ok(Vec::new());
    }
    let [centres, deviations] = statistics(&Source { exact: head, rows: 0..head.shape[1], kind: head.kind });
    // If the matrix is the embeddings too, a column may change them only as much as a usual one holds.
    let room = if head.name == EMBEDDING { median(&deviations) } else { f32::MAX };
    let outlier = |column: usize| {
        let factor = (sizes[column] / (AIM * usual)).min(room / deviations[column]);
        (factor > 1.0).then_some(Outlier { column, centre: centres[column], factor })
    };
    Ok((0..sizes.len()).filter_map(outlier).collect())
}
