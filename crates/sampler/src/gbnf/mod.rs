//! Translates GBNF to the Lark dialect of llguidance.
//!
//! Lark splits text into lexemes greedily before it parses, and GBNF does not, so a lexeme for `[a-z]+` would change
//! what a grammar means. A grammar without recursion becomes one lexeme. Any other gets one for each character.

mod parse;
mod regular;
mod tail_calls;

use rustc_hash::{FxHashMap, FxHashSet};

use self::parse::{Term, parse};
use crate::Error;

/// llguidance numbers the symbols of a grammar with sixteen bits, and finds that out only after much work.
const MAX_RULES: usize = 20_000;

/// The Lark grammar that matches the same texts as the GBNF grammar `source`.
pub fn to_lark(source: &str) -> Result<String, Error> {
    let mut rules = parse(source)?;
    // A rule that is defined again replaces the first, as in llama.cpp.
    let mut defined = FxHashSet::default();
    rules.reverse();
    rules.retain(|(name, _)| defined.insert(name.clone()));
    tail_calls::remove(&mut rules);
    let numbers = rules.iter().enumerate().map(|(number, (name, _))| (name.as_str(), number)).collect();
    if rules.len() > MAX_RULES {
        return Err(Error::Constraint(format!("it has {} rules, above the limit of {MAX_RULES}", rules.len())));
    }
    let root = Term::Rule("root".into());
    let lexeme = regular::rules_of_lexeme(&root, &rules, &numbers);
    let writer = Writer { numbers, is_one_lexeme: lexeme.is_some() };
    let mut lark = format!("start: {}\n", writer.write(&root)?);
    for (number, (_, term)) in rules.iter().enumerate() {
        let body = writer.write(term)?;
        if lexeme.as_ref().is_none_or(|used| used.binary_search(&number).is_ok()) {
            lark += &format!("{}: {body}\n", writer.name_of(number));
        }
    }
    Ok(lark)
}

/// The character that `term` stands for, if it is one that Lark's strings hold as it is.
fn plain_character(term: &Term) -> Option<char> {
    let Term::Class { negated: false, ranges } = term else { return None };
    let [(first, last)] = ranges[..] else { return None };
    (first == last && !first.is_control() && !matches!(first, '"' | '\\')).then_some(first)
}

struct Writer<'a> {
    numbers: FxHashMap<&'a str, usize>,
    is_one_lexeme: bool,
}

impl Writer<'_> {
    /// Lark takes capitals for lexemes.
    fn name_of(&self, number: usize) -> String {
        format!("{}_{number}", if self.is_one_lexeme { "RULE" } else { "rule" })
    }

    fn write(&self, term: &Term) -> Result<String, Error> {
        // A string takes llguidance a small part of the memory that a regex for each character does.
        let text: Option<String> = match term {
            Term::Sequence(terms) if self.is_one_lexeme => terms.iter().map(plain_character).collect(),
            single => plain_character(single).map(String::from),
        };
        if let Some(text) = text {
            return Ok(format!("\"{text}\""));
        }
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
                Some(number) => self.name_of(*number),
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
