#![no_main]

use dataset::{Answers, Format, Recipe};
use engine::{PartialSettings, SettingLayers};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let recipe = Recipe::new(None, Answers::None).expect("there is no template to fail");
    let files = [
        (Format::Json, text.into()),
        (Format::Json, format!("{{\"lora\": {text}}}")),
        (Format::Json, format!("{{\"messages\": [{{{text}}}]}}")),
        (Format::Csv, format!("id,prompt{text}")),
    ];
    for (format, file) in files {
        let _ = dataset::read(file.as_bytes(), format, &recipe.needed_columns(), &Default::default(), |entry| {
            if let Ok(row) = recipe.make(&entry, true).row {
                let settings = PartialSettings::from_json(&row.settings);
                let _ = settings.and_then(|settings| SettingLayers::default().resolve(&settings));
            }
            true
        });
    }
});
