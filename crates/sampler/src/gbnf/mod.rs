//! Translates GBNF to the Lark dialect of llguidance.
//!
//! Lark splits text into lexemes greedily before it parses, and GBNF does not, so a lexeme for `[a-z]+` would change
//! what a grammar means. A grammar without recursion becomes one lexeme. Any other gets one for each character.

mod parse;
mod tail_calls;

use rustc_hash::{FxHashMap, FxHashSet};

use self::parse::{Term, parse};
use crate::Error;

/// Rules nested deeper than this are not folded into one lexeme, which keeps recursion shallow.
const MAX_REGULAR_DEPTH: usize = 200;

/// The Lark grammar that matches the same texts as the GBNF grammar `source`.
pub fn to_lark(source: &str) -> Result<String, Error> {
    let mut rules = parse(source)?;
    // A rule that is defined again replaces the first, as in llama.cpp.
    let mut defined = FxHashSet::default();
    rules.reverse();
    rules.retain(|(name, _)| defined.insert(name.clone()));
    tail_calls::remove(&mut rules);
    let numbers = rules.iter().enumerate().map(|(number, (name, _))| (name.as_str(), number)).collect();
    let mut writer = Writer { rules: &rules, numbers, regular: FxHashMap::default(), prefix: "rule" };
    let root = Term::Rule("root".into());
    if writer.is_regular(&root, 0) {
        writer.prefix = "RULE";
    }
    let mut lark = format!("start: {}\n", writer.write(&root)?);
    for (number, (_, term)) in rules.iter().enumerate() {
        let body = writer.write(term)?;
        if writer.prefix == "rule" || writer.regular.contains_key(&number) {
            lark += &format!("{}_{number}: {body}\n", writer.prefix);
        }
    }
    Ok(lark)
}

struct Writer<'a> {
    rules: &'a [(String, Term)],
    numbers: FxHashMap<&'a str, usize>,
    /// The rules visited so far. One that is still being visited counts as recursive.
    regular: FxHashMap<usize, bool>,
    /// Lark takes capitals for lexemes.
    prefix: &'static str,
}

impl Writer<'_> {
    fn is_regular(&mut self, term: &Term, depth: usize) -> bool {
        match term {
            _ if depth > MAX_REGULAR_DEPTH => false,
            Term::Class { .. } => true,
            Term::Token(_) => false,
            Term::Sequence(terms) | Term::Choice(terms) => terms.iter().all(|term| self.is_regular(term, depth + 1)),
            Term::Repeat(term, ..) => self.is_regular(term, depth + 1),
            Term::Rule(name) => {
                let Some(&number) = self.numbers.get(name.as_str()) else { return false };
                self.regular.get(&number).copied().unwrap_or_else(|| {
                    self.regular.insert(number, false);
                    let regular = self.is_regular(&self.rules[number].1, depth + 1);
                    self.regular.insert(number, regular);
                    regular
                })
            }
        }
    }

    fn write(&self, term: &Term) -> Result<String, Error> {
        let join = |terms: &[Term], separator| {
            let parts = terms.iter().map(|term| self.write(term)).collect::<Result<Vec<_>, _>>()?;
            Ok::<_, Error>(if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(separator)) })
        };
        Ok(match term {
            Term::Class { ranges, .. } if ranges.is_empty() => "/(?s:.)/".into(),
            Term::Class { negated, ranges } => {
                let range = |&(first, last): &(char, char)| {
                    format!("\\x{{{:x}}}-\\x{{{:x}}}", u32::from(first), u32::from(last))
                };
                format!("/[{}{}]/", if *negated { "^" } else { "" }, ranges.iter().map(range).collect::<String>())
            }
            Term::Token(token) => token.clone(),
            Term::Rule(name) => match self.numbers.get(name.as_str()) {
                Some(number) => format!("{}_{number}", self.prefix),
                None => return Err(Error::Constraint(format!("the grammar does not define the rule `{name}`"))),
            },
            Term::Sequence(terms) if terms.is_empty() => "\"\"".into(),
            Term::Sequence(terms) => join(terms, " ")?,
            Term::Choice(terms) => join(terms, " | ")?,
            Term::Repeat(_, _, Some(0)) => "\"\"".into(),
            Term::Repeat(term, least, most) => {
                format!("({}){{{least},{}}}", self.write(term)?, most.map(|most| most.to_string()).unwrap_or_default())
            }
        })
    }
}
