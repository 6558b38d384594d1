//! Changes to the scores that depend on the tokens so far.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Dry, Settings, SourcePenalties, Token};

fn last(history: &[Token], window: usize) -> &[Token] {
    &history[history.len().saturating_sub(window)..]
}

pub(crate) fn repetition(settings: &Settings, history: &[Token], scores: &mut [f32]) {
    let &Settings { repeat_penalty, presence_penalty, frequency_penalty, .. } = settings;
    if (repeat_penalty, presence_penalty, frequency_penalty) == (1.0, 0.0, 0.0) {
        return;
    }
    let mut counts = FxHashMap::<Token, f32>::default();
    for &token in last(history, settings.penalty_window).iter() {
        *counts.entry(token).or_default() += 1.0;
    }
    for (token, count) in counts {
        let score = &mut scores[token as usize];
        *score = penalised(*score, repeat_penalty) - (count * frequency_penalty + presence_penalty);
    }
}

fn penalised(score: f32, penalty: f32) -> f32 {
    if score < 0.0 { score * penalty } else { score / penalty }
}

/// Bans the tokens with which `history` would end in a run of `size` tokens that `seen` holds.
pub(crate) fn ban_ngrams(size: usize, seen: &[Token], history: &[Token], scores: &mut [f32]) {
    if size == 0 {
        return;
    }
    for ngram in seen.windows(size) {
        if history.ends_with(&ngram[..size - 1]) {
            scores[ngram[size - 1] as usize] = f32::NEG_INFINITY;
        }
    }
}

pub(crate) fn bias_sequences(biases: &[(Vec<Token>, f32)], history: &[Token], scores: &mut [f32]) {
    for (sequence, bias) in biases {
        if let Some((&last, before)) = sequence.split_last()
            && history.ends_with(before)
        {
            scores[last as usize] += bias;
        }
    }
}

pub(crate) fn source(penalties: &SourcePenalties, history: &[Token], scores: &mut [f32]) {
    let distinct: FxHashSet<Token> = penalties.source.iter().copied().collect();
    for token in distinct {
        scores[token as usize] = penalised(scores[token as usize], penalties.reward.recip());
    }
    ban_ngrams(penalties.no_repeat_ngram, &penalties.source, history, scores);
}

pub(crate) fn dry(dry: &Dry, history: &[Token], text_of: &dyn Fn(Token) -> Vec<u8>, scores: &mut [f32]) {
    let newest_first: Vec<_> = last(history, dry.window).iter().rev().copied().collect();
    let mut longest = FxHashMap::<Token, usize>::default();
    for (age, run) in
        repeat_lengths(&newest_first).into_iter().enumerate().filter(|&(age, run)| age > 0 && run >= dry.allowed_length)
    {
        let entry = longest.entry(newest_first[age - 1]).or_default();
        *entry = run.max(*entry);
    }
    let breakers = || dry.breakers.iter().map(String::as_bytes).filter(|breaker| !breaker.is_empty());
    // Counts tokens back until their text holds a breaker.
    let mut tail = Vec::new();
    let reach = breakers().map(<[u8]>::len).max().unwrap_or(0);
    let unbroken = newest_first.iter().take(longest.values().copied().max().unwrap_or(0)).take_while(|&&token| {
        tail = [&text_of(token), &tail[..tail.len().min(reach)]].concat();
        !breakers().any(|breaker| tail.windows(breaker.len()).any(|part| part == breaker))
    });
    let unbroken = unbroken.count();
    for (token, run) in longest {
        let text = text_of(token);
        let is_breaker = breakers().any(|breaker| text.windows(breaker.len()).any(|part| part == breaker));
        if let Some(excess) = run.min(unbroken).checked_sub(dry.allowed_length).filter(|_| !is_breaker) {
            scores[token as usize] -= (dry.multiplier * kernels::maths::pow(dry.base, excess as f32)).min(1e30);
        }
    }
}

/// For each offset, how many items from there on equal the items from the start (the Z algorithm).
fn repeat_lengths(items: &[Token]) -> Vec<usize> {
    let mut lengths = vec![0; items.len()];
    let mut known = 0..0;
    for at in 1..items.len() {
        let sure = if known.contains(&at) { lengths[at - known.start].min(known.end - at) } else { 0 };
        lengths[at] = sure + items[at + sure..].iter().zip(&items[sure..]).take_while(|(a, b)| a == b).count();
        if at + lengths[at] > known.end {
            known = at..at + lengths[at];
        }
    }
    lengths
}
