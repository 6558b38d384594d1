//! `runner._native`: JSON in and out of `engine` and `jobs`. The module that users see is in `python/runner`.

mod errors;
mod forks;
mod model;
mod requests;
mod stream;
mod waiting;
mod whole_jobs;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: engine::TemplateAllocator = engine::TemplateAllocator;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    // Some libraries panic on bad input and are caught. Any other panic becomes an exception.
    std::panic::set_hook(Box::new(|_| {}));
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<model::Engine>()?;
    module.add_class::<stream::Stream>()?;
    module.add_function(wrap_pyfunction!(whole_jobs::evaluate, module)?)?;
    module.add_function(wrap_pyfunction!(whole_jobs::convert, module)?)
}
