//! Turns right recursion into repetition or left recursion.
//!
//! An Earley parser keeps every unfinished rule, so each character of `a ::= "x" a | ""` costs more than the last.
//! The same texts match `a ::= "x"*`. Where several rules end in each other, a new rule for each one matches all that
//! can come before it is reached, and those rules recurse on the left.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use super::parse::Term;

/// A cycle costs its size squared in new rules, so a longer one is left as it is.
const MAX_CYCLE: usize = 64;

type Rules = Vec<(String, Term)>;

/// One way through a term: `before`, and then the cycle's rule with this index, if any.
struct Path {
    before: Term,
    callee: Option<usize>,
}

/// Rewrites `rules`, whose names are distinct, without changing what any of them matches.
pub(super) fn remove(rules: &mut Rules) {
    for cycle in cycles(rules) {
        rewrite(rules, &cycle);
    }
}

/// The groups of rules that can end in each other.
fn cycles(rules: &Rules) -> Vec<Vec<usize>> {
    let mut graph = DiGraph::<(), ()>::default();
    let nodes: FxHashMap<&str, NodeIndex> = rules.iter().map(|(name, _)| (name.as_str(), graph.add_node(()))).collect();
    for (name, term) in rules {
        for callee in tail_calls(term).into_iter().filter_map(|callee| nodes.get(callee)) {
            graph.add_edge(nodes[name.as_str()], *callee, ());
        }
    }
    let mut groups = kosaraju_scc(&graph);
    groups.retain(|group| group.len() <= MAX_CYCLE && (group.len() > 1 || graph.contains_edge(group[0], group[0])));
    groups.into_iter().map(|group| group.into_iter().map(NodeIndex::index).collect()).collect()
}

fn tail_calls(term: &Term) -> Vec<&str> {
    match term {
        Term::Rule(name) => vec![name],
        Term::Choice(terms) => terms.iter().flat_map(tail_calls).collect(),
        Term::Sequence(terms) => terms.last().map_or(Vec::new(), tail_calls),
        Term::Repeat(term, _, Some(1)) => tail_calls(term),
        Term::Repeat(..) | Term::Class { .. } | Term::Token(_) => Vec::new(),
    }
}

fn rewrite(rules: &mut Rules, cycle: &[usize]) {
    let names: Vec<String> = cycle.iter().map(|&rule| rules[rule].0.clone()).collect();
    let mut paths = Vec::new();
    for &rule in cycle {
        let body = rules[rule].1.clone();
        paths.push(split(body, &names, rules));
    }
    // The paths of one rule to one callee become a rule, so that each entry to the cycle can share them.
    let mut steps = FxHashMap::default();
    for (caller, paths) in paths.into_iter().enumerate() {
        for callee in (0..cycle.len()).map(Some).chain([None]) {
            let options: Vec<_> =
                paths.iter().filter(|path| path.callee == callee).map(|path| path.before.clone()).collect();
            if !options.is_empty() {
                steps.insert((caller, callee), define(rules, Term::Choice(options)));
            }
        }
    }
    // A cycle with no way out matches no whole text, but may be meant to run to the length limit.
    if steps.keys().all(|(_, callee)| callee.is_some()) {
        return;
    }
    for (entry, &rule) in cycle.iter().enumerate() {
        // No name in GBNF has a space.
        let way_to = |member: usize| format!("{} to {member}", names[entry]);
        let ways_into = |callee: Option<usize>| {
            let step_from = |caller: usize| {
                let step = steps.get(&(caller, callee)).filter(|_| Some(caller) != callee)?;
                Some(Term::Sequence(vec![Term::Rule(way_to(caller)), step.clone()]))
            };
            (0..cycle.len()).filter_map(step_from).collect::<Vec<_>>()
        };
        for member in 0..cycle.len() {
            let mut arrivals = ways_into(Some(member));
            if member == entry {
                arrivals.push(Term::Sequence(Vec::new()));
            }
            let mut way = vec![Term::Choice(arrivals)];
            way.extend(steps.get(&(member, Some(member))).map(|step| Term::Repeat(step.clone().into(), 0, None)));
            rules.push((way_to(member), Term::Sequence(way)));
        }
        rules[rule].1 = Term::Choice(ways_into(None));
    }
}

/// The ways through `term`, told apart by which rule of `cycle` they end in.
fn split(term: Term, cycle: &[String], rules: &mut Rules) -> Vec<Path> {
    let index_of = |name: &str| cycle.iter().position(|member| member == name);
    if tail_calls(&term).into_iter().all(|name| index_of(name).is_none()) {
        return vec![Path { before: term, callee: None }];
    }
    let empty = Term::Sequence(Vec::new());
    match term {
        Term::Rule(name) => vec![Path { before: empty, callee: index_of(&name) }],
        Term::Choice(terms) => terms.into_iter().flat_map(|term| split(term, cycle, rules)).collect(),
        Term::Repeat(term, least, _) => {
            let mut paths = split(*term, cycle, rules);
            if least == 0 {
                paths.push(Path { before: empty, callee: None });
            }
            paths
        }
        Term::Sequence(mut terms) => {
            let last = terms.pop().expect("it ends in a call");
            let start = define(rules, Term::Sequence(terms));
            let prefixed = |path: Path| Path { before: Term::Sequence(vec![start.clone(), path.before]), ..path };
            split(last, cycle, rules).into_iter().map(prefixed).collect()
        }
        Term::Class { .. } | Term::Token(_) => unreachable!("it ends in a call"),
    }
}

/// Adds a rule, and returns a reference to it.
fn define(rules: &mut Rules, body: Term) -> Term {
    let name = format!("part {}", rules.len());
    rules.push((name.clone(), body));
    Term::Rule(name)
}
