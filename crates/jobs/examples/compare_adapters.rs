//! Evaluates two adapters on a CSV with the columns `sentence` and `split`.

use runner_jobs::{Contender, Evaluation, PartialSettings, Setup};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [data, model, first, second] = &arguments[..] else {
        return Err("give a CSV file, a model and two adapters".into());
    };

    let mut evaluation = Evaluation::new(data);
    evaluation.expect = Some("split".into());
    let mut settings = PartialSettings::default();
    settings.special = Some(true);
    for adapter in [first, second] {
        let mut setup = Setup::new(model).adapter(adapter);
        setup.settings = settings.clone().into();
        evaluation.contenders.push(Contender::new(setup, Some("{{ sentence }}")));
    }
    println!("{}", evaluation.run()?.table());
    Ok(())
}
