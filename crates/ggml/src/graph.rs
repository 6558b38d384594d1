//! A graph under construction, with Rust closures as custom operations.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use ggml_sys as sys;
use gguf::TensorType;

use crate::Resident;
use crate::context::Context;

const TENSORS_PER_CONTEXT: usize = 256;

/// A tensor of the [`Graph`] that made it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tensor(usize);

type Body<'a> = dyn Fn(&[&[f32]], &mut [f32]) + 'a;

pub(crate) struct Custom<'a> {
    body: Box<Body<'a>>,
    /// No panic may unwind through ggml, so it waits here until the graph is done.
    pub panic: Cell<Option<Box<dyn Any + Send>>>,
}

/// Operations run in the order in which they were added, so one may rely on another's side effect.
#[derive(Default)]
pub struct Graph<'a> {
    contexts: Vec<Context>,
    room: usize,
    pub(crate) tensors: Vec<*mut sys::ggml_tensor>,
    pub(crate) inputs: Vec<(Tensor, Vec<u8>)>,
    pub(crate) customs: Vec<Rc<Custom<'a>>>,
    residents: Vec<Rc<Resident>>,
}

impl<'a> Graph<'a> {
    pub(crate) fn raw(&self, tensor: Tensor) -> *mut sys::ggml_tensor {
        self.tensors[tensor.0]
    }

    /// A context with room for one more tensor.
    pub(crate) fn context(&mut self) -> &Context {
        if self.room == 0 {
            self.contexts.push(Context::for_tensors(TENSORS_PER_CONTEXT));
            self.room = TENSORS_PER_CONTEXT;
        }
        self.room -= 1;
        self.contexts.last().expect("one was just added")
    }

    pub(crate) fn adopt(&mut self, raw: *mut sys::ggml_tensor) -> Tensor {
        self.tensors.push(raw);
        Tensor(self.tensors.len() - 1)
    }

    pub fn shape(&self, tensor: Tensor) -> [usize; 4] {
        // SAFETY: the graph keeps each of its tensors alive.
        unsafe { (*self.raw(tensor)).ne.map(|length| length as usize) }
    }

    /// A tensor that is filled with `data` when the graph runs.
    pub fn input<T: bytemuck::Pod>(&mut self, kind: TensorType, shape: &[usize], data: &[T]) -> Tensor {
        let raw = self.context().tensor(kind, shape);
        // SAFETY: the tensor was just made.
        unsafe {
            assert_eq!(sys::ggml_nbytes(raw), size_of_val(data));
            sys::ggml_set_input(raw);
        }
        let tensor = self.adopt(raw);
        self.inputs.push((tensor, bytemuck::cast_slice(data).to_vec()));
        tensor
    }

    /// Stands in for a tensor that could not be had, in a graph that will not run.
    pub fn placeholder(&mut self, kind: TensorType, shape: [usize; 2]) -> Tensor {
        let raw = self.context().tensor(kind, &shape);
        self.adopt(raw)
    }

    pub fn resident(&mut self, resident: &Rc<Resident>) -> Tensor {
        self.residents.push(resident.clone());
        self.adopt(resident.tensor)
    }

    /// An F32 matrix that `body` fills from the contents of `sources`, which must be contiguous F32.
    /// It runs on the thread that runs the graph.
    pub fn custom(
        &mut self,
        [width, rows]: [usize; 2],
        sources: &[Tensor],
        body: impl Fn(&[&[f32]], &mut [f32]) + 'a,
    ) -> Tensor {
        let custom = Rc::new(Custom { body: Box::new(body), panic: Cell::new(None) });
        let data = Rc::as_ptr(&custom).cast_mut().cast();
        self.customs.push(custom);
        let mut sources: Vec<_> = sources.iter().map(|&source| self.raw(source)).collect();
        // SAFETY: the sources are this graph's, and `data` lives as long as the graph.
        let raw = unsafe {
            assert!(
                sources.iter().all(|&source| (*source).type_ == sys::GGML_TYPE_F32 && sys::ggml_is_contiguous(source))
            );
            let (list, count) = (sources.as_mut_ptr(), sources.len() as c_int);
            let (context, kind) = (self.context().0, sys::GGML_TYPE_F32);
            sys::ggml_custom_4d(context, kind, width as i64, rows as i64, 1, 1, list, count, Some(run_custom), 1, data)
        };
        self.adopt(raw)
    }
}

unsafe extern "C" fn run_custom(tensor: *mut sys::ggml_tensor, _thread: c_int, _threads: c_int, data: *mut c_void) {
    // SAFETY: `data` is the `Custom` that `Graph::custom` stored. The executor gives ggml one thread, the caller's.
    // The tensor and its sources are contiguous F32 in host memory, and ggml never lets a custom op work in place.
    let (custom, sources, out) = unsafe {
        let length = |tensor| sys::ggml_nelements(tensor) as usize;
        let sources = (*tensor).src.into_iter().take_while(|source| !source.is_null());
        let sources: Vec<&[f32]> =
            sources.map(|source| std::slice::from_raw_parts((*source).data.cast(), length(source))).collect();
        (&*data.cast::<Custom>(), sources, std::slice::from_raw_parts_mut((*tensor).data.cast(), length(tensor)))
    };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (custom.body)(&sources, out))) {
        custom.panic.set(Some(panic));
    }
}
