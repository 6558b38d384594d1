//! Finds out whether a grammar can be one lexeme: it has no recursion, and is cheap enough to follow as a regex.

use rustc_hash::FxHashMap;

use super::parse::Term;

/// Rules nested deeper than this are not folded into one lexeme, which keeps recursion shallow.
const MAX_DEPTH: usize = 200;
/// For each optional part, llguidance lists all that may follow it, which takes four bytes an entry and has no limit.
const MAX_FOLLOWERS: usize = 16 << 20;

/// How a term can begin.
#[derive(Clone, Copy)]
struct Start {
    may_be_empty: bool,
    /// How many of its characters can come first.
    width: usize,
}

struct Search<'a> {
    rules: &'a [(String, Term)],
    numbers: &'a FxHashMap<&'a str, usize>,
    /// The rules visited so far. One that is still being visited counts as recursive.
    visited: FxHashMap<usize, Option<Start>>,
    followers: usize,
}

/// The numbers of the rules that `root` uses, if it can be one lexeme.
pub(super) fn rules_of_lexeme(
    root: &Term,
    rules: &[(String, Term)],
    numbers: &FxHashMap<&str, usize>,
) -> Option<Vec<usize>> {
    let mut search = Search { rules, numbers, visited: FxHashMap::default(), followers: 0 };
    search.start_of(root, 0).filter(|_| search.followers <= MAX_FOLLOWERS)?;
    let mut used: Vec<_> = search.visited.into_keys().collect();
    used.sort_unstable();
    Some(used)
}

impl Search<'_> {
    /// `None` if `term` is not regular.
    fn start_of(&mut self, term: &Term, depth: usize) -> Option<Start> {
        match term {
            _ if depth > MAX_DEPTH => None,
            Term::Token(_) => None,
            Term::Class { .. } => Some(Start { may_be_empty: false, width: 1 }),
            Term::Repeat(term, least, _) => {
                let start = self.start_of(term, depth + 1)?;
                Some(Start { may_be_empty: start.may_be_empty || *least == 0, ..start })
            }
            Term::Choice(terms) => {
                let mut all = Start { may_be_empty: false, width: 0 };
                for term in terms {
                    let start = self.start_of(term, depth + 1)?;
                    all.may_be_empty |= start.may_be_empty;
                    all.width = all.width.saturating_add(start.width);
                }
                Some(all)
            }
            Term::Sequence(terms) => self.start_of_sequence(terms, depth),
            Term::Rule(name) => {
                let number = *self.numbers.get(name.as_str())?;
                if let Some(known) = self.visited.get(&number) {
                    return *known;
                }
                self.visited.insert(number, None);
                let start = self.start_of(&self.rules[number].1, depth + 1);
                self.visited.insert(number, start);
                start
            }
        }
    }

    fn start_of_sequence(&mut self, terms: &[Term], depth: usize) -> Option<Start> {
        let mut rest = Start { may_be_empty: true, width: 0 };
        for term in terms.iter().rev() {
            let start = self.start_of(term, depth + 1)?;
            if start.may_be_empty {
                self.followers = self.followers.saturating_add(start.width.saturating_mul(rest.width));
                rest.width = rest.width.saturating_add(start.width);
            } else {
                rest = start;
            }
        }
        Some(rest)
    }
}
