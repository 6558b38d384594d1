//! A graph as ggml holds it: made once, and run for as long as passes describe the same steps.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ggml_sys as sys;

use crate::context::{Context, Raw, check_shape};
use crate::graph::{Custom, Step};
use crate::{Graph, Tensor};

/// Where a custom operation finds the `Custom` of the pass that is running.
type Socket = Cell<*const c_void>;

struct Input {
    tensor: Raw,
    /// If its values pick rows of other tensors, the fewest rows that one of those has.
    index_limit: Option<i64>,
}

pub(crate) struct Plan {
    pub raw: *mut sys::ggml_cgraph,
    steps: Vec<Step>,
    output: Option<Tensor>,
    tensors: Vec<Raw>,
    inputs: Vec<Input>,
    sockets: Vec<Socket>,
    _context: Context,
}

impl Plan {
    /// Takes the steps out of `graph`.
    pub fn new(graph: &mut Graph, output: Option<Tensor>) -> Self {
        let steps = std::mem::take(&mut graph.steps);
        let (context, raw) = Context::with_graph(steps.len());
        let sockets = vec![Socket::default(); graph.customs.len()];
        let mut tensors: Vec<Raw> = Vec::with_capacity(steps.len());
        let mut inputs: Vec<Input> = Vec::new();
        let mut residents = graph.residents.iter();
        let mut free_sockets = sockets.iter();
        // SAFETY: the context and the ggml graph have room for a tensor a step, and `graph` keeps its residents alive.
        // The sockets stay where they are for the life of the plan.
        unsafe {
            for step in &steps {
                let tensor = match step {
                    Step::Input(kind, shape) => {
                        let input = context.tensor(*kind, shape);
                        sys::ggml_set_input(input);
                        inputs.push(Input { tensor: input, index_limit: None });
                        input
                    }
                    Step::Resident(_) => residents.next().expect("one for each step").tensor,
                    Step::Custom(shape, sources) => {
                        let sources = sources.iter().map(|source| tensors[source.0]).collect();
                        custom(&context, *shape, sources, free_sockets.next().expect("one for each step"))
                    }
                    Step::Op(op) => {
                        if let Some((table, indices)) = op.indexing() {
                            let input = inputs.iter_mut().find(|input| input.tensor == tensors[indices.0]);
                            let limit = &mut input.expect("indices are an input").index_limit;
                            *limit = Some(limit.unwrap_or(i64::MAX).min((*tensors[table.0]).ne[1]));
                        }
                        op.make(&context, &tensors)
                    }
                };
                sys::ggml_build_forward_expand(raw, tensor);
                tensors.push(tensor);
            }
            if let Some(output) = output {
                sys::ggml_set_output(tensors[output.0]);
            }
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
        for (socket, custom) in self.sockets.iter().zip(&graph.customs) {
            socket.set((&raw const *custom).cast());
        }
        for (input, data) in self.inputs.iter().zip(&graph.inputs) {
            // SAFETY: the input is live and has memory, which is checked to be of the data's size.
            unsafe {
                assert_eq!(sys::ggml_nbytes(input.tensor), data.len());
                if let Some(limit) = input.index_limit {
                    check_indices((*input.tensor).type_, data, limit);
                }
                sys::ggml_backend_tensor_set(input.tensor, data.as_ptr().cast(), 0, data.len());
            }
        }
    }

    /// Zeroes the buffers that custom operations work in, so that they never see uninitialised memory.
    ///
    /// # Safety
    /// The plan must have its memory, and no input may be loaded yet.
    pub unsafe fn clear_host_memory(&self) {
        let mut cleared = Vec::new();
        for (step, &tensor) in self.steps.iter().zip(&self.tensors) {
            // SAFETY: the caller's promise.
            unsafe {
                if matches!(step, Step::Custom(..)) && !cleared.contains(&(*tensor).buffer) {
                    sys::ggml_backend_buffer_clear((*tensor).buffer, 0);
                    cleared.push((*tensor).buffer);
                }
            }
        }
    }

    pub fn has_custom_operations(&self) -> bool {
        !self.sockets.is_empty()
    }

    /// # Safety
    /// The plan must have run, and still have its memory.
    pub unsafe fn read_output(&self, mut values: Vec<f32>) -> Vec<f32> {
        let Some(output) = self.output.map(|output| self.tensors[output.0]) else { return Vec::new() };
        // SAFETY: the caller's promise. The vector has room for the tensor, which fills it.
        unsafe {
            assert!(is_plain_f32(output));
            let length = sys::ggml_nelements(output) as usize;
            if !(length..=2 * length).contains(&values.capacity()) {
                values = Vec::with_capacity(length);
            }
            sys::ggml_backend_tensor_get(output, values.as_mut_ptr().cast(), 0, 4 * length);
            values.set_len(length);
            values
        }
    }
}

fn check_indices(kind: sys::ggml_type, data: &[u8], limit: i64) {
    let is_row = |index: i64| (0..limit).contains(&index);
    let all_are_rows = match kind {
        sys::GGML_TYPE_I32 => data.as_chunks().0.iter().all(|&index| is_row(i32::from_ne_bytes(index).into())),
        sys::GGML_TYPE_I64 => data.as_chunks().0.iter().all(|&index| is_row(i64::from_ne_bytes(index))),
        _ => false,
    };
    assert!(all_are_rows, "an index is not one of the {limit} rows");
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
    check_shape(&[width, rows]);
    let kind = sys::GGML_TYPE_F32;
    let count = sources.len() as c_int;
    let data = (&raw const *socket).cast_mut().cast();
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
    // That memory was initialised by `Plan::clear_host_memory`.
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
