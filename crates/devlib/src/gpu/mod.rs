//! OpenMP on a GPU, where a team is a block of threads.
//!
//! In an SPMD kernel all threads run the team's sequential code alike. In a generic one the main thread
//! runs it, in a warp of its own, and wakes the others for each parallel region. Only the outermost
//! region has more than one thread.

mod allocators;
mod bare;
mod barrier;
mod broadcast;
mod c_library;
pub mod common;
mod kernel;
mod locks;
mod loops;
mod outlined;
mod parallel;
mod reduction;
mod routines;
mod state;
mod tasks;
