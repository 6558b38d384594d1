//! Plans a graph's memory, splits it between a device and the CPU, and runs it.

use std::ptr::null_mut;

use ggml_sys as sys;

use crate::context::Context;
use crate::{Device, Error, Graph, Tensor};

/// Keeps its buffers from one graph to the next.
pub struct Executor {
    /// The device's, if any, then the CPU's.
    backends: Vec<sys::ggml_backend_t>,
    scheduler: sys::ggml_backend_sched_t,
    capacity: usize,
}

impl Executor {
    pub fn new(device: Option<Device>) -> Result<Self, Error> {
        crate::system::initialize();
        let mut executor = Self { backends: Vec::new(), scheduler: null_mut(), capacity: 0 };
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
    pub fn run(&mut self, graph: Graph, output: Option<Tensor>) -> Result<Vec<f32>, Error> {
        let size = graph.tensors.len();
        self.make_room(size);
        let output = output.map(|output| graph.raw(output));
        // SAFETY: `graph` keeps its tensors alive, and the ggml graph and the scheduler have room for all of them.
        // Data is copied only after allocation succeeded, and with the tensors' own sizes.
        let values = unsafe {
            let context = Context::new(sys::ggml_graph_overhead_custom(size, false));
            let raw = sys::ggml_new_graph_custom(context.0, size, false);
            output.inspect(|&output| sys::ggml_set_output(output));
            graph.tensors.iter().for_each(|&tensor| sys::ggml_build_forward_expand(raw, tensor));
            sys::ggml_backend_sched_reset(self.scheduler);
            if !sys::ggml_backend_sched_alloc_graph(self.scheduler, raw) {
                return Err(Error::GraphMemory);
            }
            for (tensor, data) in &graph.inputs {
                sys::ggml_backend_tensor_set(graph.raw(*tensor), data.as_ptr().cast(), 0, data.len());
            }
            match sys::ggml_backend_sched_graph_compute(self.scheduler, raw) {
                sys::GGML_STATUS_SUCCESS => {}
                status => return Err(Error::Compute(status)),
            }
            output.map_or_else(Vec::new, |output| {
                assert!((*output).type_ == sys::GGML_TYPE_F32 && sys::ggml_is_contiguous(output));
                let length = sys::ggml_nelements(output) as usize;
                let mut values = Vec::<f32>::with_capacity(length);
                sys::ggml_backend_tensor_get(output, values.as_mut_ptr().cast(), 0, 4 * length);
                values.set_len(length);
                values
            })
        };
        match graph.customs.iter().find_map(|custom| custom.panic.take()) {
            Some(panic) => std::panic::resume_unwind(panic),
            None => Ok(values),
        }
    }

    fn make_room(&mut self, tensors: usize) {
        if tensors > self.capacity {
            self.capacity = 2 * tensors;
            let (backends, count) = (self.backends.as_mut_ptr(), self.backends.len() as i32);
            // SAFETY: freeing accepts null, and the back ends are live with the CPU's last, as ggml requires.
            unsafe {
                sys::ggml_backend_sched_free(self.scheduler);
                self.scheduler = sys::ggml_backend_sched_new(backends, null_mut(), count, self.capacity, false, false);
            }
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and the scheduler goes before the back ends that it uses.
        unsafe {
            sys::ggml_backend_sched_free(self.scheduler);
            self.backends.iter().for_each(|&backend| sys::ggml_backend_free(backend));
        }
    }
}
