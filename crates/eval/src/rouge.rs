//! ROUGE-L (Lin, 2004), without stemming. On ASCII text it is rouge-score's, which drops every other letter.

use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

/// Runs of letters and digits. In a script without spaces, such as Chinese, each character is a word.
fn words(text: &str) -> Vec<String> {
    let lowercase = text.to_lowercase();
    let runs = lowercase.split(|character: char| !character.is_alphanumeric() && !is_combining_mark(character));
    runs.flat_map(str::unicode_words).map(String::from).collect()
}

/// The F-measure of the longest common subsequence of words. `None` if `expected` has no words.
pub(crate) fn rouge_l(given: &str, expected: &str) -> Option<f64> {
    let given = words(given);
    let expected = Some(words(expected)).filter(|words| !words.is_empty())?;
    // For each beginning of `expected`, the longest subsequence that it shares with the given words so far.
    let mut lengths = vec![0usize; expected.len() + 1];
    for word in &given {
        let mut diagonal = 0;
        for (index, other) in expected.iter().enumerate() {
            let above = lengths[index + 1];
            lengths[index + 1] = if word == other { diagonal + 1 } else { above.max(lengths[index]) };
            diagonal = above;
        }
    }
    Some(2.0 * lengths[expected.len()] as f64 / (given.len() + expected.len()) as f64)
}
