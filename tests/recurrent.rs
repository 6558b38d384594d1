//! Recurrent layers reuse, fork and roll back sequences without computing them again.

use decode::{Request, Speculation};
use graph::Options;

use crate::common::library::Loaded;
use crate::common::*;

const MODELS: [&str; 2] = ["family-qwen35", "family-lfm2"];

fn request(loaded: &Loaded, prompt: Vec<u32>, tokens: usize) -> Request {
    let mut request = loaded.request("a", tokens, false, 1.0);
    request.prompt = prompt;
    request.task = library::sampling_with(Speculation::None);
    request
}

#[test]
fn a_longer_prompt_goes_on_from_the_end_and_a_fork_from_the_nearest_snapshot() {
    for name in MODELS {
        let loaded = Loaded::tiny(name, "f32");
        let prompt = loaded.request(&article(), 1, false, 0.0).prompt;
        assert!(prompt.len() > 1000);
        let mut scheduler = loaded.scheduler(2, Options::default());
        let mut run = |prompt: &[u32]| {
            let before = scheduler.session().rows_computed();
            let output = scheduler.complete(request(&loaded, prompt.into(), 5)).unwrap().outputs.remove(0);
            let fresh = loaded.scheduler(1, Options::default()).complete(request(&loaded, prompt.into(), 5));
            assert_eq!(output, fresh.unwrap().outputs[0]);
            (output.tokens, scheduler.session().rows_computed() - before)
        };
        let (output, rows) = run(&prompt);
        assert_eq!(rows, prompt.len() + 4);
        // The last token of the output, two more of the prompt, and four of the new output.
        assert_eq!(run(&[&prompt[..], &output, &[7, 8]].concat()).1, 7);
        let first_fork = run(&[&prompt[..900], &[7, 8]].concat()).1;
        assert!((6..6 + 128).contains(&first_fork), "{name}: {first_fork}");
        assert_eq!(run(&[&prompt[..900], &[9, 8]].concat()).1, 6);
    }
}

#[test]
fn beams_and_guesses_compute_no_token_twice() {
    for name in MODELS {
        let loaded = Loaded::tiny(name, "f32");
        let rows_for = |change: &dyn Fn(&mut Request)| {
            let mut request = loaded.request("ab ab ab ab ab ab ab ab ab ab ab ab", 40, false, 0.0);
            let prompt = request.prompt.len();
            change(&mut request);
            let mut scheduler = loaded.scheduler(1, Options::default());
            let passes = scheduler.complete(request).unwrap().timings.forward_passes;
            (scheduler.session().rows_computed() - prompt, passes)
        };
        let beams = decode::Beams {
            count: 3,
            groups: 1,
            diversity_penalty: 0.0,
            length_penalty: 1.0,
            early_stopping: decode::EarlyStopping::Never,
            returned: 1,
        };
        assert_eq!(rows_for(&|request| request.task = decode::Task::Search(beams)), (3 * 39, 40));
        let (rows, passes) = rows_for(&|request| {
            request.task = library::sampling_with(Speculation::Custom(std::sync::Arc::new(|| Box::new(Guesser))))
        });
        assert!(rows <= 4 * passes, "{name}: {rows} rows in {passes} passes");
    }
}

/// Always guesses three tokens.
struct Guesser;

impl decode::Drafter for Guesser {
    fn propose(&mut self, history: &[u32], draft: &mut decode::Draft) -> Result<(), decode::Error> {
        draft.add_chain(&[history[history.len() - 1]; 3]);
        Ok(())
    }
}
