//! Plans a graph's memory, splits it between a device and the CPU, and runs it.

use std::collections::HashMap;
use std::ptr::null_mut;

use ggml_sys as sys;
use gguf::TensorType;

use crate::context::Context;
use crate::plan::Plan;
use crate::{Device, Error, Graph, Tensor};

/// Keeps its buffers and plans from one graph to the next.
pub struct Executor {
    /// The device's, if any, then the CPU's.
    backends: Vec<sys::ggml_backend_t>,
    lanes: HashMap<usize, Lane>,
}

impl Executor {
    /// An executor for the CPU, and for `device` if there is one.
    pub fn new(device: Option<Device>) -> Result<Self, Error> {
        crate::system::initialize();
        let mut executor = Self { backends: Vec::new(), lanes: HashMap::new() };
        // SAFETY: the device is live, and a back end is kept only if it is not null.
        unsafe {
            if let Some(device) = device.filter(|device| !device.is_cpu()) {
                match sys::ggml_backend_dev_init(device.0, std::ptr::null()) {
                    backend if backend.is_null() => return Err(Error::DeviceStart(device.name())),
                    backend => executor.backends.push(backend),
                }
            }
            let cpu = sys::ggml_backend_cpu_init();
            // Custom operations bring their own threads, and rely on being entered by this one only.
            sys::ggml_backend_cpu_set_n_threads(cpu, 1);
            executor.backends.push(cpu);
        }
        Ok(executor)
    }

    /// Runs every operation of `graph`, and returns the contents of `output`, a contiguous F32 tensor.
    ///
    /// Each `lane` has memory of its own and remembers its last graph. One with the same steps runs without being
    /// planned again, and CUDA replays it in a single launch.
    /// The result takes the memory of `spare` if its size suits.
    pub fn compute(
        &mut self,
        lane: usize,
        mut graph: Graph,
        output: Option<Tensor>,
        spare: Vec<f32>,
    ) -> Result<Vec<f32>, Error> {
        let lane = self.lanes.entry(lane).or_default();
        if !lane.plan.as_ref().is_some_and(|plan| plan.serves(&graph, output)) {
            lane.replan(&mut self.backends, &mut graph, output)?;
        }
        let plan = lane.plan.as_ref().expect("just planned");
        // SAFETY: the plan serves `graph`, which keeps the residents and closures alive, and the lane's scheduler
        // has given memory to no other graph since this plan.
        let values = unsafe {
            plan.load(&graph);
            match sys::ggml_backend_sched_graph_compute(lane.scheduler, plan.raw) {
                sys::GGML_STATUS_SUCCESS => plan.read_output(spare),
                status => return Err(Error::Compute(status)),
            }
        };
        match graph.customs.iter().find_map(|custom| custom.panic.take()) {
            Some(panic) => std::panic::resume_unwind(panic),
            None => Ok(values),
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.lanes.clear();
        for &backend in &self.backends {
            // SAFETY: this is the only owner, and the schedulers that used the back ends are gone.
            unsafe { sys::ggml_backend_free(backend) };
        }
    }
}

#[derive(Default)]
struct Lane {
    scheduler: sys::ggml_backend_sched_t,
    /// The tensors that the scheduler has room for.
    capacity: usize,
    /// The size that the CPU's buffer had when it was last zeroed. ggml replaces it only by a larger one.
    cleared_bytes: usize,
    plan: Option<Plan>,
}

impl Lane {
    fn replan(
        &mut self,
        backends: &mut [sys::ggml_backend_t],
        graph: &mut Graph,
        output: Option<Tensor>,
    ) -> Result<(), Error> {
        self.plan = None;
        if graph.steps.len() >= self.capacity {
            self.capacity = 2 * graph.steps.len() + 2;
            self.cleared_bytes = 0;
            let list = backends.as_mut_ptr();
            let count = backends.len() as i32;
            // SAFETY: freeing accepts null, and the back ends are live with the CPU's last, as ggml requires.
            unsafe {
                sys::ggml_backend_sched_free(self.scheduler);
                self.scheduler = sys::ggml_backend_sched_new(list, null_mut(), count, self.capacity, false, false);
            }
        }
        let plan = Plan::new(graph, output);
        let (context, tiny) = Context::with_graph(2);
        // SAFETY: the scheduler has room for either graph, and their tensors are live.
        let is_allocated = unsafe {
            // ggml keeps the last layout for any graph of as many nodes that fit it, although its tensors may be
            // needed for longer. A tiny graph in between makes it lay this one out afresh.
            let input = context.tensor(TensorType::F32, &[1]);
            sys::ggml_set_input(input);
            sys::ggml_build_forward_expand(tiny, sys::ggml_relu(context.0, input));
            [tiny, plan.raw].into_iter().all(|graph| {
                sys::ggml_backend_sched_reset(self.scheduler);
                sys::ggml_backend_sched_alloc_graph(self.scheduler, graph)
            })
        };
        if !is_allocated {
            // The old buffer is gone, and the next may be of its size.
            self.cleared_bytes = 0;
            return Err(Error::GraphMemory);
        }
        // SAFETY: the scheduler and the CPU's back end are live, and the plan has just been given its memory.
        unsafe {
            let bytes = sys::ggml_backend_sched_get_buffer_size(self.scheduler, backends[backends.len() - 1]);
            if bytes != self.cleared_bytes && plan.has_custom_operations() {
                plan.clear_host_memory();
                self.cleared_bytes = bytes;
            }
        }
        self.plan = Some(plan);
        Ok(())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and freeing accepts null.
        unsafe { sys::ggml_backend_sched_free(self.scheduler) }
    }
}

#[cfg(test)]
mod tests;
