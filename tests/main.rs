//! End-to-end tests of the `runner` binary. The real models of models.txt are fetched on the first run.

mod batch;
mod chat;
mod check;
mod common;
mod constraints;
mod convert;
mod damaged;
mod devices;
mod diff;
mod every_flag;
mod faults;
mod flags;
mod folders;
mod generate;
mod golden;
mod hub;
mod layout;
mod library;
mod preset;
mod reference;
mod released;
mod repeatable;
mod speculation;
mod stock;
mod text_files;
