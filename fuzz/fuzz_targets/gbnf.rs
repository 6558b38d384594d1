#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = sampler::gbnf::to_lark(text);
    let _ = sampler::gbnf::to_lark(&format!("root ::= {text}"));
});
