//! A mixture of experts. It has no lowering for a GPU.
//!
//! Tokens are grouped by expert for speed only: each token's results are added in the order of the router's choice.

use kernels::{Pool, Rows};

use super::activation::Activation;
use super::feed_forward::Mlp;
use super::linear::{Linear, project};
use super::norm::Norm;
use crate::loader::Loader;
use crate::matrix::{ExpertRows, Floats};
use crate::pass::{Pass, Routing, RowAdapters, Site, Value};
use crate::{Adapters, Error};

/// The most tokens in one task, so that a busy expert is shared between threads.
const GROUP_TOKENS: usize = 96;

pub(crate) struct Experts {
    router: Linear,
    /// How many experts each token takes.
    used: usize,
    /// Whether the weights of those add up to one.
    is_normalized: bool,
    /// A factor on each expert's weight.
    scales: Option<Floats>,
    activation: Activation,
    gate: Linear,
    up: Linear,
    down: Linear,
    pub shared: Option<SharedExpert>,
    pub norms: Option<ExpertNorms>,
}

/// A dense layer that every token takes too.
pub(crate) struct SharedExpert {
    pub layer: Mlp,
    /// Its result is multiplied by the sigmoid of this one output.
    pub gate: Option<Linear>,
}

/// With these, the router and the experts read the block's state as it is before the block's own norm.
pub(crate) struct ExpertNorms {
    pub router_input: Norm,
    pub input: Norm,
    pub output: Norm,
    pub shared_output: Norm,
}

/// Some of the tokens that chose one expert.
struct Group<'a> {
    expert: usize,
    rows: Vec<usize>,
    weights: Vec<f32>,
    /// Where each one's result goes.
    results: Vec<&'a mut [f32]>,
}

impl Experts {
    /// Loads the router `PREFIX_gate_inp` and the stacks `PREFIX_gate_exps`, `PREFIX_up_exps` and `PREFIX_down_exps`.
    /// The file may hold the first two stacks as `PREFIX_gate_up_exps`.
    pub fn load(
        loader: &mut Loader,
        prefix: &str,
        [width, inner]: [usize; 2],
        activation: Activation,
    ) -> Result<Self, Error> {
        let experts = loader.size("expert_count", None)?;
        let used = loader.size("expert_used_count", None)?;
        if used > experts {
            return Err(loader.bad_setting("expert_used_count", format!("is {used}, but there are {experts} experts")));
        }
        let fused = loader.find(&format!("{prefix}_gate_up_exps.weight"));
        let mut stack = |part: &str, [inputs, rows]: [usize; 2], half_of_fused: Option<usize>| {
            let name = format!("{prefix}_{part}_exps");
            let layout = ExpertRows { experts, used, rows, skipped: 0 };
            match (loader.find(&format!("{name}.weight")), fused.as_ref().zip(half_of_fused)) {
                (Some(own), _) => Linear::of_experts(loader, &name, &own, [inputs, rows], layout),
                (None, Some((fused, half))) => {
                    let layout = ExpertRows { skipped: half * rows, ..layout };
                    Linear::of_experts(loader, &name, fused, [inputs, 2 * rows], layout)
                }
                (None, None) => Err(Error::MissingTensor(format!("{name}.weight"))),
            }
        };
        Ok(Self {
            gate: stack("gate", [width, inner], Some(0))?,
            up: stack("up", [width, inner], Some(1))?,
            down: stack("down", [inner, width], None)?,
            router: Linear::load(loader, &format!("{prefix}_gate_inp"), width, experts)?,
            is_normalized: loader.setting("expert_weights_norm")?.unwrap_or(true),
            scales: loader.floats(&format!("{prefix}_down_exps.scale"), [experts, 1])?,
            used,
            activation,
            shared: None,
            norms: None,
        })
    }

    /// `x` is the block's state, and `normed` is that after the block's norm.
    pub fn forward<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>, normed: &Value<'a>) -> Value<'a> {
        let norms = self.norms.as_ref();
        let [router_input, input] = match norms {
            Some(norms) => [pass.norm(x, &norms.router_input), pass.norm(x, &norms.input)],
            None => [normed.clone(), normed.clone()],
        };
        let logits = pass.linear(&router_input, &self.router);
        let routed = self.routed(pass, &input, &logits);
        let routed = pass.norm_if(&routed, norms.map(|norms| &norms.output));
        let Some(shared) = &self.shared else { return routed };
        let shared = shared.forward(pass, normed);
        let shared = pass.norm_if(&shared, norms.map(|norms| &norms.shared_output));
        pass.add(&routed, &shared)
    }

    fn routed<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>, logits: &Value<'a>) -> Value<'a> {
        let width = x.width();
        let owners = x.owners.clone();
        let results = pass.kernel([self.used * width, x.rows()], &[x, logits], move |pool, sources, out| {
            let owners = &*owners;
            let mut groups = self.groups(sources[1], out.chunks_mut(width));
            pool.for_each_with_loops(&mut groups, |pool, group| self.compute(pool, sources[0], owners, group));
        });
        if let Some(sites) = &mut pass.sites {
            let widen = move |pool: &Pool, expert, x: Rows| {
                self.widen(pool, x, expert, &RowAdapters::new(vec![Adapters::none(); x.count()]))
            };
            let routing = |widening| Some(Routing { logits: logits.clone(), used: self.used, widening });
            sites
                .push(Site { routing: routing(None), ..Site::new(results, x, [self.gate.target(), self.up.target()]) });
            sites.push(Site { routing: routing(Some(Box::new(widen))), ..Site::new(results, x, [self.down.target()]) });
        }
        let results = x.with(results, self.used * width);
        pass.map_rows(&[x, &results], move |sources, row, out| {
            out.fill(0.0);
            for result in sources[1].row(row).chunks(width) {
                for (sum, value) in out.iter_mut().zip(result) {
                    *sum += value;
                }
            }
        })
    }

    /// `results` has a place for each choice of each row.
    fn groups<'a>(&self, logits: Rows, mut results: impl Iterator<Item = &'a mut [f32]>) -> Vec<Group<'a>> {
        let mut groups: Vec<Group> = Vec::new();
        let mut open_group = vec![None; logits.width()];
        for row in 0..logits.count() {
            for (expert, weight) in kernels::choose_experts(logits.row(row), self.used, self.is_normalized) {
                let has_room = |&index: &usize| groups[index].rows.len() < GROUP_TOKENS;
                let index = open_group[expert].filter(has_room).unwrap_or(groups.len());
                if index == groups.len() {
                    groups.push(Group { expert, rows: Vec::new(), weights: Vec::new(), results: Vec::new() });
                    open_group[expert] = Some(index);
                }
                let group = &mut groups[index];
                group.rows.push(row);
                group.weights.push(weight * self.scales.as_ref().map_or(1.0, |scales| scales[expert]));
                group.results.extend(results.next());
            }
        }
        groups
    }

    /// What an expert's last matrix gets for the rows of `x`.
    fn widen(&self, pool: &Pool, x: Rows, expert: usize, owners: &RowAdapters) -> Vec<f32> {
        let inner = self.gate.outputs();
        let mut widened = vec![0.0; x.count() * 2 * inner];
        project(pool, x, [&self.gate, &self.up], expert, owners, &mut widened);
        let mut activated = vec![0.0; x.count() * inner];
        pool.for_chunks(&mut activated, inner, |row, out| {
            let (gate, up) = widened[row * 2 * inner..][..2 * inner].split_at(inner);
            self.activation.apply(gate, Some(up), out);
        });
        activated
    }

    fn compute(&self, pool: &Pool, x: Rows, owners: &RowAdapters, group: &mut Group) {
        let width = x.width();
        let inner = self.gate.outputs();
        let owners = owners.of(group.rows.iter().copied());
        let mut rows = group.rows.iter().map(|&row| x.row(row)).collect::<Vec<_>>().concat();
        let activated = self.widen(pool, Rows::new(&rows, width), group.expert, &owners);
        project(pool, Rows::new(&activated, inner), [&self.down], group.expert, &owners, &mut rows);

        for ((result, values), weight) in group.results.iter_mut().zip(rows.chunks(width)).zip(&group.weights) {
            for (result, value) in result.iter_mut().zip(values) {
                *result = value * weight;
            }
        }
    }
}

impl SharedExpert {
    fn forward<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>) -> Value<'a> {
        let result = self.layer.forward(pass, x);
        let Some(gate) = &self.gate else { return result };
        let gate = pass.linear(x, gate);
        pass.map_rows(&[&result, &gate], |sources, row, out| {
            let mut factor = [1.0];
            kernels::sigmoid_gate(&mut factor, sources[1].row(row));
            for (out, value) in out.iter_mut().zip(sources[0].row(row)) {
                *out = value * factor[0];
            }
        })
    }
}
