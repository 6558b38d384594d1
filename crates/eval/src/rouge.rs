//! ROUGE-L (Lin, 2004), with rouge-score's defaults: no stemming, and words of ASCII letters and digits only.

fn words(text: &str) -> Vec<String> {
    let lowercase = text.to_lowercase();
    let words = lowercase.split(|character: char| !character.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}

/// The F-measure of the longest common subsequence of words.
pub(crate) fn rouge_l(given: &str, expected: &str) -> f64 {
    let given = words(given);
    let expected = words(expected);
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
    2.0 * lengths[expected.len()] as f64 / (given.len() + expected.len()).max(1) as f64
}
