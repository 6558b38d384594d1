//! The requests that wait, and the choice of those that start and of those that have a place in the next pass.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::Request;
use crate::fairness::{self, Claim, Priority};
use crate::job::Job;

/// How much may run at once. No limit changes a result.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The places in a pass. Further requests wait.
    pub requests: usize,
    /// Bytes for the running requests' claims. The prefix tree gets what is left. One request always runs.
    pub memory: usize,
    /// The most tokens of prompts in one pass. A longer prompt is computed in pieces, while other requests decode.
    pub prompt_tokens_per_pass: usize,
    /// How many finished sequences the prefix tree keeps.
    pub kept_sequences: usize,
    /// Whether no caller may hold up another. Groups then share the places evenly, short requests go first, passes are
    /// kept short, and long sources are encoded beside them. Otherwise requests run in the order of their coming.
    pub is_shared: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            requests: usize::MAX,
            memory: usize::MAX,
            prompt_tokens_per_pass: usize::MAX,
            kept_sequences: 8,
            is_shared: false,
        }
    }
}

pub(crate) struct Waiting {
    pub id: usize,
    /// How many requests came before it.
    pub arrival: u64,
    pub request: Request,
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: VecDeque<Waiting>,
    arrivals: u64,
    /// Whether one waits that only memory keeps from running.
    pub is_short_of_memory: bool,
}

/// A request that runs or waits.
struct Contender {
    arrival: u64,
    claim: Claim,
    /// Its index among the jobs, if it has started.
    job: Option<usize>,
}

impl Queue {
    pub fn push(&mut self, id: usize, request: Request) {
        self.arrivals += 1;
        self.waiting.push_back(Waiting { id, arrival: self.arrivals, request });
    }

    /// Removes the requests whose ids `is_unwanted`, and gives those ids.
    pub fn remove_if(&mut self, is_unwanted: impl Fn(usize) -> bool) -> Vec<usize> {
        let ids = self.waiting.iter().map(|waiting| waiting.id).filter(|&id| is_unwanted(id)).collect();
        self.waiting.retain(|waiting| !is_unwanted(waiting.id));
        ids
    }

    /// Gives each job its place or takes it away, and removes the requests that can start, with their priorities.
    pub fn assign_places(&mut self, jobs: &mut [Job], limits: &Limits) -> Vec<(Waiting, Priority)> {
        let mut held = FxHashMap::<usize, usize>::default();
        for job in jobs.iter() {
            *held.entry(job.claim.group).or_default() += job.claim.bytes;
        }
        let mut all_held: usize = held.values().sum();
        let mut places = limits.requests.max(1);
        let mut starting = Vec::new();
        self.is_short_of_memory = false;
        for (priority, Contender { arrival, claim, job }) in self.contenders(jobs, limits) {
            if let Some(index) = job {
                jobs[index].place = (places > 0).then_some(priority);
                places = places.saturating_sub(1);
                continue;
            }
            let of_group = held.entry(claim.group).or_default();
            let is_greedy = limits.is_shared
                && *of_group > 0
                && of_group.saturating_add(claim.bytes) > fairness::group_share(limits.memory);
            // Nothing passes a request that waits for memory, or smaller ones could keep it waiting for ever.
            if places == 0 || is_greedy || self.is_short_of_memory {
                continue;
            }
            let is_ordinary = limits.is_shared && priority != Priority::Express;
            let memory = if is_ordinary { fairness::ordinary_share(limits.memory) } else { limits.memory };
            let is_alone = jobs.is_empty() && starting.is_empty();
            if all_held.saturating_add(claim.bytes) > memory && !is_alone {
                self.is_short_of_memory = true;
                continue;
            }
            *of_group += claim.bytes;
            all_held += claim.bytes;
            places -= 1;
            let index = self.waiting.partition_point(|waiting| waiting.arrival < arrival);
            starting.extend(self.waiting.remove(index).map(|waiting| (waiting, priority)));
        }
        starting
    }

    /// In the order in which they get places.
    fn contenders(&self, jobs: &[Job], limits: &Limits) -> Vec<(Priority, Contender)> {
        let started = jobs.iter().enumerate();
        let started =
            started.map(|(index, job)| Contender { arrival: job.arrival, claim: job.claim, job: Some(index) });
        let waiting = self.waiting.iter();
        let waiting = waiting.map(|one| Contender { arrival: one.arrival, claim: one.request.claim, job: None });
        if !limits.is_shared {
            // The queue can be long, and only its head can start.
            let contenders = started.chain(waiting.take(limits.requests.max(1)));
            return contenders.map(|contender| (Priority::Ordinary(0), contender)).collect();
        }
        let mut all: Vec<_> = started.chain(waiting).collect();
        all.sort_by_key(|contender| contender.arrival);
        let priorities = fairness::priorities(all.iter().map(|contender| contender.claim), limits.requests);
        let mut ranked: Vec<_> = priorities.into_iter().zip(all).collect();
        ranked.sort_by_key(|(priority, _)| *priority);
        ranked
    }
}
