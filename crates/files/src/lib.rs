//! The one way to write a file.
//!
//! A run notes what it reads in its [`Ledger`], and claims each [`Output`] there before it does any work. No file can be
//! both, whichever comes first. An output replaces only a file of its own [`Kind`].

mod audience;
mod error;
mod kind;
mod ledger;
mod paths;
mod whole;

pub use audience::Audience;
pub use error::Error;
pub use kind::Kind;
pub use ledger::{Ledger, Output};
pub use paths::folder_of;
pub use whole::WholeFile;
