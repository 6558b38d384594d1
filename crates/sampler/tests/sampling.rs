//! Each rule of sampling, on logits that are known.

use std::collections::BTreeSet;
use std::rc::Rc;

use runner_sampler::{DolaLayers, Dry, Mirostat, Sampler, Settings, Stage};

const PROBABILITIES: [f32; 5] = [0.4, 0.25, 0.2, 0.1, 0.05];

fn sampler(history: &[u32], change: &dyn Fn(&mut Settings)) -> Sampler {
    let mut settings = Settings::default();
    change(&mut settings);
    Sampler::new(settings, history, None, Rc::new(|token| if token == 4 { "x\n" } else { "x" }.into()))
}

fn draws(probabilities: [f32; 5], change: &dyn Fn(&mut Settings)) -> Vec<u32> {
    let mut sampler = sampler(&[], &|settings| {
        settings.temperature = 1.0;
        change(settings);
    });
    let draw = |_| {
        let token = sampler.choose(&probabilities.map(f32::ln), &[]).unwrap();
        sampler.accept(token).unwrap();
        token
    };
    (0..20_000).map(draw).collect()
}

fn survivors(change: &dyn Fn(&mut Settings)) -> Vec<u32> {
    BTreeSet::from_iter(draws(PROBABILITIES, change)).into_iter().collect()
}

/// Every token's score after the penalties.
fn scores(history: &[u32], mut logits: [f32; 5], change: &dyn Fn(&mut Settings)) -> Vec<f32> {
    let mut scores = vec![f32::NEG_INFINITY; 5];
    for (token, score, _) in sampler(history, change).continuations(&mut logits, 5, 0).unwrap() {
        scores[token as usize] = score;
    }
    scores
}

#[test]
fn draws_follow_the_tempered_distribution() {
    let tokens = draws(PROBABILITIES, &|settings| settings.temperature = 0.5);
    let total = PROBABILITIES.iter().map(|p| p * p).sum::<f32>();
    for (token, probability) in (0..).zip(PROBABILITIES) {
        let share = tokens.iter().filter(|&&drawn| drawn == token).count() as f32 / tokens.len() as f32;
        assert!((share - probability * probability / total).abs() < 0.01);
    }
}

/// Stored suites hold sampled outputs, so no release may draw differently.
#[test]
fn a_seed_keeps_its_meaning() {
    assert_eq!(draws(PROBABILITIES, &|settings| settings.seed = 42)[..12], [0, 2, 0, 4, 1, 1, 3, 0, 2, 3, 1, 0]);
}

#[test]
fn each_rule_keeps_the_tokens_that_it_should() {
    assert_eq!(survivors(&|settings| settings.truncation.top_k = 2), [0, 1]);
    assert_eq!(survivors(&|settings| settings.truncation.top_p = 0.7), [0, 1, 2]);
    assert_eq!(survivors(&|settings| settings.truncation.top_p = 0.0), [0]);
    assert_eq!(survivors(&|settings| settings.truncation.min_p = 0.2), [0, 1, 2, 3]);
    // The entropy is 1.42 nats, nearest to the surprises of 0.25 and 0.2.
    assert_eq!(survivors(&|settings| settings.truncation.typical = 0.4), [1, 2]);
    // The logits have a deviation of 0.73, and ln(0.4 / 0.2) is 0.69.
    assert_eq!(survivors(&|settings| settings.truncation.top_n_sigma = 1.0), [0, 1, 2]);
    assert_eq!(
        survivors(&|settings| (settings.truncation.xtc_probability, settings.truncation.xtc_threshold) = (1.0, 0.15)),
        [2, 3, 4]
    );
}

#[test]
fn transformers_tempers_first_and_keeps_ties() {
    assert_eq!(survivors(&|settings| (settings.temperature, settings.truncation.top_p) = (0.5, 0.7)), [0, 1, 2]);
    assert_eq!(
        survivors(&|settings| (settings.temperature, settings.truncation.top_p, settings.stages) =
            (0.5, 0.7, Stage::TRANSFORMERS.into())),
        [0, 1]
    );
    let kept = |ties| {
        BTreeSet::from_iter(draws([0.3, 0.2, 0.2, 0.2, 0.1], &|settings| {
            (settings.truncation.top_k, settings.truncation.keep_ties) = (2, ties)
        }))
        .len()
    };
    assert_eq!((kept(false), kept(true)), (2, 4));
}

#[test]
fn mirostat_steers_the_surprise() {
    for version in [1, 2] {
        let distinct = |target| {
            let tokens = draws(PROBABILITIES, &|settings| {
                settings.mirostat = Some(Mirostat { version, target, learning_rate: 0.1 })
            });
            tokens.iter().filter(|&&token| token > 0).count() as f32 / tokens.len() as f32
        };
        assert!(distinct(0.1) < 0.1 && distinct(5.0) > 0.55, "{version}");
    }
}

#[test]
fn penalties_cover_their_window() {
    let all = |settings: &mut Settings| {
        settings.repeat_penalty = 2.0;
        settings.frequency_penalty = 0.25;
        settings.presence_penalty = 1.0;
        settings.penalty_window = 3;
    };
    assert_eq!(scores(&[2, 0, 1, 0], [4.0, -1.0, 3.0, 0.0, 0.0], &all), [0.5, -3.25, 3.0, 0.0, 0.0]);
    assert_eq!(
        scores(&[1, 2, 3, 1], [0.0; 5], &|settings| settings.no_repeat_ngram = 2)[1..4],
        [0.0, f32::NEG_INFINITY, 0.0]
    );
}

#[test]
fn dry_grows_with_the_run_and_stops_at_a_breaker() {
    let dry = |settings: &mut Settings| {
        settings.dry =
            Some(Dry { multiplier: 1.0, base: 2.0, allowed_length: 2, window: 64, breakers: vec!["\n".into()] });
    };
    assert_eq!(scores(&[0, 1, 2, 3, 0, 1, 2], [0.0; 5], &dry), [0.0, 0.0, 0.0, -2.0, 0.0]);
    assert_eq!(scores(&[0, 4, 1, 2, 3, 0, 4, 1, 2], [0.0; 5], &dry), [0.0, 0.0, 0.0, -1.0, 0.0]);
    assert_eq!(scores(&[1, 4, 2, 3, 1, 4, 2], [0.0; 5], &dry), [0.0; 5]);
}

#[test]
fn dola_chooses_again_when_its_only_survivor_is_banned() {
    let mut sampler = sampler(&[], &|settings| (settings.end_tokens, settings.min_new_tokens) = (vec![1], 1));
    assert_eq!(sampler.choose(&[-9.0, 20.0, 1.0, 0.5, -9.0], &[&[0.0, 0.0, 2.0, 0.0, -50.0]]).unwrap(), 3);
}

#[test]
fn dola_layers_are_those_of_transformers() {
    let layers = |choice: &str, blocks, tied| choice.parse::<DolaLayers>().unwrap().resolve(blocks, tied).unwrap();
    assert_eq!(layers("low", 30, true), [2, 4, 6, 8, 10, 12, 14]);
    assert_eq!(layers("high", 30, true), [15, 17, 19, 21, 23, 25, 27, 29]);
    assert_eq!((layers("low", 80, false).last(), layers("high", 80, false)[0]), (Some(&18), 60));
    assert_eq!(layers("20,6,99", 30, false), [20, 6]);
    assert!(DolaLayers::Low.resolve(3, true).is_err());
}
