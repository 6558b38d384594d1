//! What must be known of the rows before any runs: their number, their columns and the labels.

use anyhow::{Result, anyhow, bail};
use eval::Labels;

use super::args::Args;
use crate::data_file::DataFile;
use crate::exit::usage;

pub struct Survey {
    pub rows: u64,
    pub columns: Vec<String>,
    pub labels: Option<Vec<String>>,
}

impl Survey {
    pub fn new(args: &Args) -> Result<Self> {
        let recipe = args.recipe()?;
        let file = DataFile::new(&args.data, &recipe);
        if args.data.exists() && !file.is_file() || args.data.as_os_str() == "-" {
            return Err(usage("eval reads its rows more than once, so they must be in a file"));
        }
        let finds_labels = args.labels.as_deref() == Some("auto");
        let listed = args.labels.as_deref().filter(|_| !finds_labels).map(listed_labels).transpose()?;
        let mut found = Labels::default();
        let mut rows = 0;
        let mut has_answers = false;
        let mut all_begin_with_space = true;
        let mut first_problem = None;
        let columns = file.survey(|entry| {
            rows += 1;
            if has_answers && args.labels.is_none() {
                return Ok(());
            }
            let made = recipe.make(entry, false);
            if let (None, Err(error)) = (&first_problem, made.row) {
                first_problem = Some(format!("{}: {error}", entry.place()));
            }
            let Some(answer) = made.answer else { return Ok(()) };
            has_answers = true;
            all_begin_with_space &= answer.starts_with(' ');
            if finds_labels {
                found.add(&answer).map_err(|problem| anyhow!("--labels auto: {}: {problem}", entry.place()))?;
            }
            Ok(())
        })?;
        if !has_answers {
            let Some(problem) = first_problem else { bail!("{} has no rows", args.data.display()) };
            let advice = if args.expect.is_none() { "; --expect names the column of right answers" } else { "" };
            bail!("no row of {} has a right answer: {problem}{advice}", args.data.display());
        }
        let mut labels = listed.or(finds_labels.then(|| found.into_list()));
        if labels.as_ref().is_some_and(|labels| labels.len() < 2) {
            bail!("all right answers are the same, so there is nothing to choose from; list the labels in --labels");
        }
        // That is how the labels followed the prompt in training.
        for label in labels.iter_mut().flatten().filter(|label| all_begin_with_space && !label.starts_with(' ')) {
            label.insert(0, ' ');
        }
        Ok(Self { rows, columns, labels })
    }
}

fn listed_labels(text: &str) -> Result<Vec<String>> {
    // In `a, b` the space belongs to the comma, and in ` a, b` to the labels.
    let tidy = |label: &str| if text.starts_with(' ') { label } else { label.trim() }.to_owned();
    let labels: Vec<String> = serde_json::from_str(text).unwrap_or_else(|_| text.split(',').map(tidy).collect());
    let mut distinct: Vec<_> =
        labels.iter().map(|label| eval::comparable(label)).filter(|label| !label.is_empty()).collect();
    distinct.sort_unstable();
    distinct.dedup();
    if distinct.len() != labels.len() || !(2..=Labels::MAX).contains(&labels.len()) {
        return Err(usage(format!(
            "--labels must be auto, or from 2 to {} different labels between commas",
            Labels::MAX
        )));
    }
    Ok(labels)
}
