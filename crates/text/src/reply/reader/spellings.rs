//! Chooses the forms in which a constraint writes calls.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Options, Reader};
use crate::reply::format::Format;

impl Reader {
    /// From now on, reads only the calls that a constraint can spell, and gives those spellings. They are the model's own
    /// form, or the common ones if that is not known. With `is_told_json`, its prompt has asked for plain JSON.
    pub fn hold_calls_to_spellings(&mut self, is_told_json: bool) -> Vec<Value> {
        let format = self.rules.format.clone();
        let mut chosen = Vec::new();
        for (index, form) in format.call_forms().iter().enumerate() {
            let is_chosen = match format.own_calls {
                _ if !form.region.is_own => {
                    let spelling =
                        format.candidate_spellings(&form.region).into_iter().find(|one| reads_back(&format, one));
                    chosen.extend(spelling.map(|spelling| (form.region.clone(), spelling)));
                    continue;
                }
                _ if is_told_json => form.is_common && form.region.is_at_start_only,
                Some(own) => index == own,
                None => form.is_common,
            };
            chosen.extend(is_chosen.then(|| (form.region.clone(), form.spelling.clone())));
        }
        let (regions, spellings): (Vec<_>, _) = chosen.into_iter().unzip();
        Arc::make_mut(&mut self.rules).regions = format.regions.iter().cloned().chain(regions).collect();
        spellings
    }
}

/// Whether a call that is written by `spelling` is read by `format` as that call.
fn reads_back(format: &Arc<Format>, spelling: &Value) -> bool {
    let part = |key: &str| spelling[key].as_str().unwrap_or_default();
    let tag = |index: usize| spelling["arguments"]["tags"][index].as_str().unwrap_or_default();
    let arguments = match &spelling["arguments"] {
        syntax if syntax == "python" => "a=1".into(),
        syntax if syntax.get("bare_keys").is_some() => "{a:1}".into(),
        syntax if syntax.get("tags").is_some() => [tag(0), "a", tag(1), "1", tag(2)].concat(),
        _ => r#"{"a": 1}"#.to_owned(),
    };
    let text =
        [part("before_all"), part("before"), "f", part("after_name"), &arguments, part("after"), part("after_all")]
            .concat();
    let tools = vec![json!({"name": "f", "parameters": {"properties": {"a": {"type": "integer"}}}})];
    let reply = Reader::new(format, Options { reads_calls: true, tools, ..Options::default() }).read(&text);
    matches!(&reply.calls[..], [call] if call.name == "f" && call.arguments == r#"{"a":1}"#) && reply.content.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_reads_what_its_spelling_writes() {
        let every_sign = include_str!("../forms.json").replace("\\\"", "\"");
        let format = Arc::new(Format::new(&every_sign, None, None).unwrap());
        let spellings: Vec<_> =
            format.call_forms().iter().map(|form| &form.spelling).filter(|one| !one.is_null()).collect();
        assert_eq!(spellings.len(), 17);
        for spelling in spellings {
            assert!(reads_back(&format, spelling), "{spelling}");
        }
    }
}
