//! A graph as ggml holds it: made once, and run for as long as passes describe the same steps.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ggml_sys as sys;

use crate::context::{Context, Raw};
use crate::graph::{Custom, Step};
use crate::{Graph, Tensor};

/// Where a custom operation finds the `Custom` of the pass that is running.
type Socket = Cell<*const c_void>;

pub(crate) struct Plan {
    pub raw: *mut sys::ggml_cgraph,
    steps: Vec<Step>,
    output: Option<Tensor>,
    tensors: Vec<Raw>,
    inputs: Vec<Raw>,
    sockets: Vec<Socket>,
    _context: Context,
}

impl Plan {
    /// Takes the steps out of `graph`.
    pub fn new(graph: &mut Graph, output: Option<Tensor>) -> Self {
        let steps = std::mem::take(&mut graph.steps);
        let (context, raw) = Context::with_graph(steps.len());
        let sockets = vec![Socket::default(); graph.customs.len()];
        let (mut tensors, mut inputs) = (Vec::with_capacity(steps.len()), Vec::new());
        let (mut residents, mut free_sockets) = (graph.residents.iter(), sockets.iter());
        // SAFETY: the context and the ggml graph have room for a tensor a step, and `graph` keeps its residents alive.
        // The sockets stay where they are for the life of the plan.
        unsafe {
            for step in &steps {
                let tensor = match step {
                    Step::Input(kind, shape) => {
                        let input = context.tensor(*kind, shape);
                        sys::ggml_set_input(input);
                        inputs.push(input);
                        input
                    }
                    Step::Resident(_) => residents.next().expect("one for each step").tensor,
                    Step::Custom(shape, sources) => {
                        let sources = sources.iter().map(|source| tensors[source.0]).collect();
                        custom(&context, *shape, sources, free_sockets.next().expect("one for each step"))
                    }
                    Step::Op(op) => op.make(&context, &tensors),
                };
                sys::ggml_build_forward_expand(raw, tensor);
                tensors.push(tensor);
            }
            output.inspect(|output| sys::ggml_set_output(tensors[output.0]));
        }
        Self { raw, steps, output, tensors, inputs, sockets, _context: context }
    }

    pub fn serves(&self, graph: &Graph, output: Option<Tensor>) -> bool {
        self.output == output && self.steps == graph.steps
    }

    /// Gives the plan the inputs and closures of `graph`.
    ///
    /// # Safety
    /// The plan must serve `graph` and have its memory. It may then run only while `graph` lives.
    pub unsafe fn load(&self, graph: &Graph) {
        self.sockets.iter().zip(&graph.customs).for_each(|(socket, custom)| socket.set((&raw const *custom).cast()));
        for (&input, data) in self.inputs.iter().zip(&graph.inputs) {
            // SAFETY: the input has memory, and of the data's size.
            unsafe {
                assert_eq!(sys::ggml_nbytes(input), data.len());
                sys::ggml_backend_tensor_set(input, data.as_ptr().cast(), 0, data.len());
            }
        }
    }

    /// # Safety
    /// The plan must have run, and still have its memory.
    pub unsafe fn read_output(&self) -> Vec<f32> {
        let Some(output) = self.output.map(|output| self.tensors[output.0]) else { return Vec::new() };
        // SAFETY: the caller's promise. The vector has room for the tensor, which fills it.
        unsafe {
            assert!(is_plain_f32(output));
            let length = sys::ggml_nelements(output) as usize;
            let mut values = Vec::<f32>::with_capacity(length);
            sys::ggml_backend_tensor_get(output, values.as_mut_ptr().cast(), 0, 4 * length);
            values.set_len(length);
            values
        }
    }
}

/// # Safety
/// `tensor` must be live.
unsafe fn is_plain_f32(tensor: Raw) -> bool {
    // SAFETY: the caller's promise.
    unsafe { (*tensor).type_ == sys::GGML_TYPE_F32 && sys::ggml_is_contiguous(tensor) }
}

/// # Safety
/// The sources must be live, `context` must have room, and `socket` must outlive the result.
unsafe fn custom(context: &Context, [width, rows]: [usize; 2], mut sources: Vec<Raw>, socket: &Socket) -> Raw {
    let (kind, count, data) = (sys::GGML_TYPE_F32, sources.len() as c_int, (&raw const *socket).cast_mut().cast());
    // SAFETY: the caller's promise.
    unsafe {
        assert!(sources.iter().all(|&source| is_plain_f32(source)));
        let list = sources.as_mut_ptr();
        sys::ggml_custom_4d(context.0, kind, width as i64, rows as i64, 1, 1, list, count, Some(run_custom), 1, data)
    }
}

unsafe extern "C" fn run_custom(tensor: Raw, _thread: c_int, _threads: c_int, socket: *mut c_void) {
    // SAFETY: `Plan::load` put a live `Custom` in the socket. The executor gives ggml one thread, the caller's.
    // The tensor and its sources are contiguous F32 in host memory, and ggml never lets a custom op work in place.
    let (custom, sources, out) = unsafe {
        let length = |tensor| sys::ggml_nelements(tensor) as usize;
        let sources = (*tensor).src.into_iter().take_while(|source| !source.is_null());
        let sources: Vec<&[f32]> =
            sources.map(|source| std::slice::from_raw_parts((*source).data.cast(), length(source))).collect();
        let custom = &*(*socket.cast::<Socket>()).get().cast::<Custom>();
        (custom, sources, std::slice::from_raw_parts_mut((*tensor).data.cast(), length(tensor)))
    };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (custom.body)(&sources, out))) {
        custom.panic.set(Some(panic));
    }
}
