//! Lifts single kernel launches out of a program's run, and runs them again without the program.
//!
//! The [`recorder`] runs inside the program, as a device that wraps a device. `replay` is part of the
//! command. They share only the [`format`], and how an image and a heap are looked at.

pub mod format;
mod heap;
mod image;
mod memory;
pub mod recorder;
#[cfg(feature = "command")]
pub mod replay;
