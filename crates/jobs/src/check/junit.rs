//! Results as JUnit XML.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::outcome::{Outcome, Verdict};

/// XML 1.0 cannot hold most control characters, even escaped.
fn legal(text: &str) -> String {
    let is_illegal = |character: char| {
        character.is_control() && !"\n\t".contains(character) || matches!(character, '\u{fffe}' | '\u{ffff}')
    };
    text.chars()
        .map(|character| if is_illegal(character) { character.escape_default().to_string() } else { character.into() })
        .collect()
}

pub fn write(out: &mut dyn Write, suite: &str, outcomes: &[Outcome]) -> io::Result<()> {
    let count = |wanted| outcomes.iter().filter(|outcome| outcome.verdict == wanted).count().to_string();
    let suite = legal(suite);
    let total = outcomes.len().to_string();
    let totals = [
        ("name", &*suite),
        ("tests", &total),
        ("failures", &count(Verdict::Failed)),
        ("errors", &count(Verdict::Error)),
    ];
    let case = |xml: &mut Writer<_>, outcome: &Outcome| {
        let name = legal(&outcome.name);
        let time = format!("{:.3}", outcome.seconds);
        let details = legal(&outcome.details);
        let case =
            xml.create_element("testcase").with_attributes([("name", &*name), ("classname", &suite), ("time", &time)]);
        let element = match outcome.verdict {
            Verdict::Passed => return case.write_empty().map(drop),
            Verdict::Failed => "failure",
            Verdict::Error => "error",
        };
        let message = ("message", details.lines().next().unwrap_or_default());
        case.write_inner_content(|xml| {
            xml.create_element(element).with_attribute(message).write_text_content(BytesText::new(&details)).map(drop)
        })
        .map(drop)
    };
    let mut xml = Writer::new_with_indent(out, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        let cases = |xml: &mut Writer<_>| outcomes.iter().try_for_each(|outcome| case(xml, outcome));
        xml.create_element("testsuite").with_attributes(totals).write_inner_content(cases).map(drop)
    })?;
    xml.into_inner().write_all(b"\n")
}
