#![no_main]

use engine::{JsonRow, PartialSettings, SettingLayers, parse_object};

libfuzzer_sys::fuzz_target!(|line: &str| {
    for line in [line.into(), format!("{{\"lora\": {line}}}"), format!("{{\"messages\": [{{{line}}}]}}")] {
        let row = parse_object(&line).and_then(JsonRow::new);
        let settings = row.and_then(|row| PartialSettings::from_json(&row.settings));
        let _ = settings.and_then(|settings| SettingLayers::default().resolve(&settings));
    }
});
