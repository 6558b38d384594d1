//! A pattern that opens or closes a part of a reply, in a text that may still grow.

use fancy_regex::{Captures, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::{Input, meta};
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

/// What stands for the tool's name in [`Delimiter::example`].
pub(super) const NAME: &str = "{name}";

pub(super) struct Delimiter {
    whole: Regex,
    /// `None` if it looks around, as the `regex` crate cannot.
    tree: Option<Hir>,
    /// Finds the end of a text that could grow into a match, or into a longer one.
    unfinished: Option<meta::Regex>,
}

impl Delimiter {
    /// As in transformers, a dot matches a line end too.
    pub fn of_pattern(pattern: &str) -> Result<Self, String> {
        let pattern = format!("(?s){}", pattern.replace(r"\Z", r"\z"));
        let whole = Regex::new(&pattern).map_err(|error| format!("the pattern {pattern:?} is not valid: {error}"))?;
        let tree = regex_syntax::parse(&pattern).ok();
        let unfinished = tree.as_ref().and_then(|tree| {
            let at_end = Hir::concat(vec![beginnings(tree), Hir::look(Look::End)]);
            let config = meta::Config::new().which_captures(WhichCaptures::Implicit).dfa(false).onepass(false);
            meta::Builder::new().configure(config).build_from_hir(&at_end).ok()
        });
        Ok(Self { whole, tree, unfinished })
    }

    pub fn of_literals(literals: &[String]) -> Result<Self, String> {
        if literals.is_empty() || literals.iter().any(String::is_empty) {
            return Err("a delimiter is empty".into());
        }
        let mut escaped: Vec<_> = literals.iter().map(|literal| regex_syntax::escape(literal)).collect();
        escaped.sort_by_key(|literal| std::cmp::Reverse(literal.len()));
        Self::of_pattern(&escaped.join("|").replace(r"\\Z", r"\\[Z]"))
    }

    /// The first match that begins at `from` or later.
    pub fn find<'t>(&self, text: &'t str, from: usize) -> Option<Captures<'t>> {
        self.whole.captures_from_pos(text, from).ok().flatten()
    }

    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        self.whole.capture_names().flatten()
    }

    /// The first place, from `from` on, at which more text could make a match or change one.
    pub fn unfinished_at(&self, text: &str, from: usize) -> usize {
        let Some(unfinished) = &self.unfinished else { return from };
        unfinished.find(Input::new(text).range(from..)).map_or(text.len(), |found| found.start())
    }

    /// Whether it prefers a shorter match to a longer one, so that one which has ended stays as it is.
    pub fn is_lazy(&self) -> bool {
        fn is_lazy(tree: &Hir) -> bool {
            matches!(tree.kind(), HirKind::Repetition(Repetition { greedy: false, .. }))
                || tree.kind().subs().iter().any(is_lazy)
        }
        self.tree.as_ref().is_some_and(is_lazy)
    }

    /// A short text that it matches.
    pub fn example(&self) -> Option<String> {
        self.tree.as_ref().map(example)
    }

    /// The text that each of its matches ends with, which may be empty.
    pub fn ending(&self) -> String {
        let last = self
            .tree
            .as_ref()
            .map(|tree| if let HirKind::Concat(parts) = tree.kind() { &parts[parts.len() - 1] } else { tree });
        last.filter(|last| matches!(last.kind(), HirKind::Literal(_))).map(example).unwrap_or_default()
    }
}

/// The texts that a match of `tree` can begin with and go on from.
fn beginnings(tree: &Hir) -> Hir {
    match tree.kind() {
        HirKind::Empty => Hir::fail(),
        HirKind::Class(_) | HirKind::Look(_) => Hir::empty(),
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            Hir::alternation(text.char_indices().map(|(end, _)| Hir::literal(text[..end].as_bytes())).collect())
        }
        HirKind::Capture(group) => beginnings(&group.sub),
        HirKind::Repetition(repeated) => {
            let max = repeated.max.map(|max| max.saturating_sub(1));
            let whole_ones = Hir::repetition(Repetition { min: 0, max, greedy: true, sub: repeated.sub.clone() });
            Hir::concat(vec![whole_ones, beginnings(&repeated.sub)])
        }
        HirKind::Alternation(options) => Hir::alternation(options.iter().map(beginnings).collect()),
        HirKind::Concat(parts) => parts.iter().rfold(Hir::fail(), |of_the_rest, part| {
            Hir::alternation(vec![beginnings(part), Hir::concat(vec![part.clone(), of_the_rest])])
        }),
    }
}

fn example(tree: &Hir) -> String {
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => String::new(),
        HirKind::Class(Class::Unicode(class)) => {
            let has = |wanted: &char| class.iter().any(|range| (range.start()..=range.end()).contains(wanted));
            ['\n', ' '].into_iter().find(has).or(class.iter().next().map(|range| range.start())).into_iter().collect()
        }
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into(),
        HirKind::Capture(group) if group.name.as_deref() == Some("name") => NAME.into(),
        HirKind::Capture(group) => example(&group.sub),
        HirKind::Repetition(repeated) => example(&repeated.sub).repeat(repeated.min as usize),
        HirKind::Alternation(options) => example(&options[0]),
        HirKind::Concat(parts) => parts.iter().map(example).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_end_that_can_still_grow_is_unfinished() {
        let call = Delimiter::of_pattern(r"\s*<call=(?P<name>[^>]+)>").unwrap();
        for (text, place) in [("a", 1), ("a \n<ca", 1), ("a<call=é", 1), ("a<call=f>", 9), ("<calm", 5), ("<c <", 2)] {
            assert_eq!(call.unfinished_at(text, 0), place, "{text}");
        }
        assert_eq!(call.example().unwrap(), "<call={name}>");
        let either = Delimiter::of_literals(&["<a>".into(), "<a>b".into()]).unwrap();
        assert_eq!([either.unfinished_at("x<a>", 0), either.unfinished_at("x<a>b", 0)], [1, 5]);
        assert_eq!(Delimiter::of_pattern("a(?=b)").unwrap().unfinished_at("xyz", 1), 1);
    }
}
