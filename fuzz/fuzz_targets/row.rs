#![no_main]

#[allow(dead_code)]
#[path = "../../crates/cli/row.rs"]
mod row;

libfuzzer_sys::fuzz_target!(|line: &str| {
    let names =
        [("temp", "temp"), ("temperature", "temp"), ("n_predict", "n_predict")].map(|(a, b)| (a.into(), b.into()));
    for line in [line.into(), format!("{{\"lora\": {line}}}"), format!("{{\"messages\": [{{{line}}}]}}")] {
        let _ = row::parse_object(&line).and_then(|object| row::Row::from_object(object, &names));
    }
});
