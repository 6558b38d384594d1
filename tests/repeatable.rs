//! The same bits, however a token is computed.

use decode::Speculation;
use graph::Options;

use crate::common::library::Loaded;
use crate::common::*;

fn same_bits_every_way(name: &str) {
    for kind in ["f32", "q8_0", "q4_k_m"] {
        let loaded = Loaded::tiny(name, kind);
        for (adapted, temperature) in [(false, 0.0), (false, 1.0), (true, 0.0), (true, 1.0)] {
            let run = |(threads, rows_per_graph, keep_cache)| {
                let mut options = Options::default();
                let mut request = loaded.request(&article(), 5, adapted, temperature);
                options.rows_per_graph = rows_per_graph;
                options.keep_cache = keep_cache;
                request.task = library::sampling_with(Speculation::None);
                assert!(request.prompt.len() > 600);
                // The whole article takes many times as long, so only the last case has it.
                if !adapted || temperature == 0.0 {
                    request.prompt.truncate(601);
                }
                loaded.scheduler(threads, options).complete(request).unwrap().outputs
            };
            let expected = run((1, 512, true));
            assert_eq!(expected[0].logprobs.as_ref().map(Vec::len), Some(5));
            for way in [(2, 512, true), (3, 512, true), (1, 1, true), (3, 7, true), (2, 512, false)] {
                assert_eq!(run(way), expected, "{kind}, adapted: {adapted}, temperature {temperature}, {way:?}");
            }
        }
    }
}

#[test]
fn llama_across_threads_graph_sizes_and_the_cache() {
    same_bits_every_way("llama");
}

#[test]
fn t5_across_threads_graph_sizes_and_the_cache() {
    same_bits_every_way("t5");
}

#[test]
#[ignore = "scripts/check-slow.sh runs it"]
fn real_models_from_the_command_line() {
    for (model, adapter) in [(real(SMOL, "q4_k_m"), "adapters/llama-all"), (real(FLAN, "q8_0"), "adapters/t5-all")] {
        let run = |way: &str| {
            on(&model, "-n 3 -s 1 --ignore-eos")
                .words(way)
                .flag("--lora", reference(adapter))
                .flag("-p", article())
                .record()
        };
        let expected = run("-t 1");
        assert!(length(&expected["prompt_tokens"]) > 600);
        for way in ["-t 2 -ub 7", "-ub 1", "--no-kv-cache"] {
            assert_eq!(bits(&run(way)), bits(&expected), "{way}");
        }
    }
}

#[test]
fn weights_that_are_repacked_in_the_middle_of_a_generation_give_the_same_bits() {
    for kind in ["q4_k_m", "q4_0"] {
        let run = |flags| on(real(SMOL, kind), "-p Once -n 150 -s 1 --ignore-eos --spec none").words(flags).record();
        assert_eq!(bits(&run("")), bits(&run("--no-repack")), "{kind}");
    }
}

#[test]
fn every_family_keeps_its_bits_through_the_latest_repacking() {
    for name in ["llama", "t5", "family-granite-moe", "family-qwen35-moe"] {
        for kind in ["q8_0", "q4_0", "iq4_nl"] {
            let model = converted(tiny::folder(name), kind, None);
            let run = |flags| on(&model, "-p Once -n 900 -c 1000 -s 1 --ignore-eos --spec none").words(flags).record();
            assert_eq!(bits(&run("")), bits(&run("--no-repack")), "{name} {kind}");
        }
    }
}
