//! The head that an adapter was trained with.

use std::path::Path;

use graph::{HeadConfig, Purpose};

use super::base::BaseModel;
use super::part::{Part, Role};
use super::peft::PeftConfig;
use crate::json::Json;
use crate::{Error, config, head, tokenizer};

/// The head that the model has with the adapter in `folder`. `None` if it keeps its own.
///
/// The `parts` for layers which that head never reads are left out.
pub(super) fn read(
    folder: &Path,
    config: &PeftConfig,
    base: &BaseModel,
    parts: &mut Vec<Part>,
) -> Result<Option<HeadConfig>, Error> {
    let of_base = base.head()?;
    let mapping = config.json.section("auto_mapping")?;
    let purpose = match config.json.get("task_type")? {
        Some("SEQ_CLS") => Some(Purpose::Classify),
        Some("TOKEN_CLS") => Some(Purpose::Tag),
        Some("FEATURE_EXTRACTION") => Some(Purpose::Embed),
        Some("QUESTION_ANS") => return Err(config.json.unsupported("task_type")),
        _ => mapping.get("base_model_class")?.and_then(head::purpose_of_class),
    };
    let mut of_modules = head::of_modules(folder)?;
    if !tokenizer::is_in(folder) {
        of_modules.max_tokens = of_modules.max_tokens.or(of_base.max_tokens);
    }
    let head = match purpose.or(of_base.purpose) {
        _ if of_modules.purpose.is_some() => Some(of_modules),
        _ if head::is_cross_encoder(folder)? => {
            let HeadConfig { purpose, labels, is_multi_label, is_regression, padding, .. } =
                classifier(folder, Purpose::Classify, base, &of_base, parts)?;
            let mut head = of_modules;
            (head.purpose, head.labels, head.padding) = (purpose, labels, padding);
            (head.is_multi_label, head.is_regression) = (is_multi_label, is_regression);
            Some(head)
        }
        Some(Purpose::Embed) if of_base.purpose != Some(Purpose::Embed) => {
            Some(HeadConfig::embedder(Vec::new(), false))
        }
        Some(purpose @ (Purpose::Classify | Purpose::Tag)) => Some(classifier(folder, purpose, base, &of_base, parts)?),
        _ => None,
    };
    let purpose = head.as_ref().unwrap_or(&of_base).purpose;
    if !matches!(purpose, Some(Purpose::Classify | Purpose::Tag)) && parts.iter().any(|part| part.name == "cls.output")
    {
        return Err(config
            .json
            .error("the adapter has a classifier's head, but task_type is not SEQ_CLS or TOKEN_CLS"));
    }
    // Only ModernBERT's head for tokens has a dense layer.
    let tags_through_dense = purpose == Some(Purpose::Tag) && base.family.architecture() == "modern-bert";
    if purpose != Some(Purpose::Classify) && !tags_through_dense {
        parts.retain(|part| part.name != "cls" && part.name != "cls.norm");
    }
    Ok(head)
}

fn classifier(
    folder: &Path,
    purpose: Purpose,
    base: &BaseModel,
    of_base: &HeadConfig,
    parts: &[Part],
) -> Result<HeadConfig, Error> {
    let own =
        parts.iter().find(|part| part.role == Role::Whole && part.name == "cls.output" && part.ending == ".weight");
    let count = own.map(|part| part.tensor.shape.get(1).copied().unwrap_or(1));
    let mut head = HeadConfig::default();
    if of_base.purpose == Some(purpose) && count.is_none_or(|count| count == of_base.labels.len()) {
        head = of_base.clone();
    } else if of_base.purpose.is_some() {
        head.padding = of_base.padding;
    } else {
        head.padding = base.tokenizer()?.and_then(|tokenizer| tokenizer.padding());
    }
    head.purpose = Some(purpose);
    // PEFT saves no labels, so people save the model's configuration beside the adapter.
    let json = Json::optional(folder, "config.json")?;
    if !json.fields.is_empty() {
        head::read_labels(&json, &mut head)?;
        check_form(&json, base)?;
    }
    if head.labels.is_empty() {
        head.labels = HeadConfig::numbered_labels(count.unwrap_or(0));
    }
    Ok(head)
}

/// The base decides how a head pools and what its activation is, so an adapter that was trained otherwise cannot run.
fn check_form(json: &Json, base: &BaseModel) -> Result<(), Error> {
    // The file may hold only the labels.
    let Ok((_, own)) = config::read(json) else { return Ok(()) };
    let of_classifier = own.metadata.iter().filter(|(key, _)| key.contains(".classifier."));
    let of_base =
        |key: &str| base.layout().settings.iter().find(|(known, _)| *known == key).map(|(_, value)| value.to_string());
    if of_classifier.into_iter().any(|(key, value)| of_base(key).is_some_and(|known| known != value.to_string())) {
        let keys = "classifier_pooling, classifier_activation or pooler_hidden_act";
        return Err(json.error(format!("its {keys} differs from the base's; set it so in the base's config.json")));
    }
    Ok(())
}

/// A generator has no token for padding until it is tuned, and only the tokenizer beside the adapter may say which it got.
pub(super) fn take_padding(
    folder: &Path,
    own: &text::Tokenizer,
    base: &BaseModel,
    head: &mut HeadConfig,
) -> Result<(), Error> {
    if head.purpose == Some(Purpose::Classify) && !folder.join("config.json").exists() && base.head()?.padding.is_none()
    {
        head.padding = own.padding().or(head.padding);
    }
    Ok(())
}
