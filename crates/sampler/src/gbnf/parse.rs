//! Reads GBNF, the grammar format of llama.cpp.

use crate::Error;

const MAX_NESTING: usize = 64;
const MAX_REPEATS: u32 = 10_000;

#[derive(Clone)]
pub(super) enum Term {
    /// One character from these ranges, or with `negated` from outside them.
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    /// A token, as llguidance writes it too: `<name>` or `<[id]>`.
    Token(String),
    Rule(String),
    Sequence(Vec<Term>),
    Choice(Vec<Term>),
    Repeat(Box<Term>, u32, Option<u32>),
}

pub(super) fn parse(source: &str) -> Result<Vec<(String, Term)>, Error> {
    let mut parser = Parser { source, rest: source };
    let mut rules = Vec::new();
    while parser.peek().is_some() {
        let name = parser.name().ok_or_else(|| parser.expected("a rule's name"))?;
        parser.expect("::=")?;
        rules.push((name, parser.choice(0)?));
    }
    Ok(rules)
}

#[derive(Clone)]
struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> Error {
        let line = self.source[..self.source.len() - self.rest.len()].matches('\n').count() + 1;
        let found: String = self.rest.chars().take_while(|&character| character != '\n').take(20).collect();
        Error::Constraint(format!("line {line} of the grammar needs {what} at {found:?}"))
    }

    /// The next character that is not white space or a comment.
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.split_once('\n').map_or("", |(_, after)| after.trim_start());
        }
        self.rest.chars().next()
    }

    fn eat_here(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.peek();
        self.eat_here(text)
    }

    fn expect(&mut self, text: &str) -> Result<(), Error> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn run(&mut self, belongs: fn(char) -> bool) -> Option<String> {
        self.peek();
        let (run, rest) =
            self.rest.split_at(self.rest.find(|character| !belongs(character)).unwrap_or(self.rest.len()));
        self.rest = rest;
        (!run.is_empty()).then(|| run.into())
    }

    fn name(&mut self) -> Option<String> {
        self.run(|character| character.is_ascii_alphanumeric() || matches!(character, '-' | '_'))
    }

    fn count(&mut self) -> Result<Option<u32>, Error> {
        let Some(digits) = self.run(|character| character.is_ascii_digit()) else { return Ok(None) };
        let count = digits.parse().ok().filter(|&count| count <= MAX_REPEATS);
        count.map(Some).ok_or_else(|| self.expected(&format!("a count of at most {MAX_REPEATS}")))
    }

    fn choice(&mut self, depth: usize) -> Result<Term, Error> {
        let mut choices = vec![self.sequence(depth)?];
        while self.eat("|") {
            choices.push(self.sequence(depth)?);
        }
        Ok(Term::Choice(choices))
    }

    fn sequence(&mut self, depth: usize) -> Result<Term, Error> {
        let mut terms = Vec::new();
        loop {
            let mut ahead = self.clone();
            if matches!(self.peek(), None | Some('|' | ')')) || ahead.name().is_some() && ahead.eat("::=") {
                return Ok(Term::Sequence(terms));
            }
            let mut term = self.atom(depth)?;
            let mut depth = depth;
            while let Some((least, most)) = self.repeats()? {
                depth = self.deeper(depth)?;
                term = Term::Repeat(term.into(), least, most);
            }
            terms.push(term);
        }
    }

    fn deeper(&self, depth: usize) -> Result<usize, Error> {
        if depth < MAX_NESTING {
            Ok(depth + 1)
        } else {
            Err(self.expected(&format!("at most {MAX_NESTING} levels of nesting")))
        }
    }

    fn repeats(&mut self) -> Result<Option<(u32, Option<u32>)>, Error> {
        if !self.eat("{") {
            let signs = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
            return Ok(signs.into_iter().find(|(sign, _)| self.eat_here(sign)).map(|(_, bounds)| bounds));
        }
        let least = self.count()?;
        let most = if self.eat(",") { self.count()? } else { Some(least.ok_or_else(|| self.expected("a count"))?) };
        if most.is_some_and(|most| most < least.unwrap_or(0)) {
            return Err(self.expected("a maximum that is not below the minimum"));
        }
        self.expect("}")?;
        Ok(Some((least.unwrap_or(0), most)))
    }

    fn atom(&mut self, depth: usize) -> Result<Term, Error> {
        if self.eat("(") {
            let inner = self.choice(self.deeper(depth)?)?;
            self.expect(")").map(|()| inner)
        } else if self.eat_here("\"") {
            let mut characters = Vec::new();
            while !self.eat_here("\"") {
                let character = self.character()?;
                characters.push(Term::Class { negated: false, ranges: vec![(character, character)] });
            }
            Ok(Term::Sequence(characters))
        } else if self.eat_here("[") {
            self.class()
        } else if self.eat_here(".") {
            Ok(Term::Class { negated: true, ranges: Vec::new() })
        } else if self.rest.starts_with('<') || self.rest.starts_with("!<[") {
            let end = self.rest.find(|character: char| character == '>' || character.is_whitespace());
            let end = end
                .filter(|&end| self.rest[end..].starts_with('>'))
                .ok_or_else(|| self.expected("a token that ends in `>`"))?;
            let (token, rest) = self.rest.split_at(end + 1);
            self.rest = rest;
            Ok(Term::Token(token.replace("!<[", "<[^")))
        } else {
            self.name().map(Term::Rule).ok_or_else(|| self.expected("a string, a class, a rule's name or `(`"))
        }
    }

    fn class(&mut self) -> Result<Term, Error> {
        let negated = self.eat_here("^");
        let mut ranges = Vec::new();
        while !self.eat_here("]") {
            let first = self.character()?;
            let last = if !self.rest.starts_with("-]") && self.eat_here("-") { self.character()? } else { first };
            if last < first {
                return Err(self.expected("a range that ascends"));
            }
            ranges.push((first, last));
        }
        if ranges.is_empty() && !negated {
            Err(self.expected("a class that is not empty"))
        } else {
            Ok(Term::Class { negated, ranges })
        }
    }

    fn character(&mut self) -> Result<char, Error> {
        let mut characters = self.rest.chars();
        let character = match characters.next().ok_or_else(|| self.expected("a closing `\"` or `]`"))? {
            '\\' => match characters.next() {
                Some('n') => Some('\n'),
                Some('r') => Some('\r'),
                Some('t') => Some('\t'),
                Some(letter @ ('x' | 'u' | 'U')) => {
                    let digits = if letter == 'x' {
                        2
                    } else if letter == 'u' {
                        4
                    } else {
                        8
                    };
                    (0..digits)
                        .try_fold(0u32, |code, _| Some(code << 4 | characters.next()?.to_digit(16)?))
                        .and_then(char::from_u32)
                }
                other => other.filter(char::is_ascii_punctuation),
            },
            plain => Some(plain),
        };
        let character = character.ok_or_else(|| self.expected("a valid escape"))?;
        self.rest = characters.as_str();
        Ok(character)
    }
}
