//! The list of operations that one construct hands to a device.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{DeviceAddress, KernelInfo, Milestone, Shape};

/// Which memories the two addresses of a copy belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    HostToDevice,
    DeviceToHost,
    /// Within this device, or to it from another on the same fabric.
    DeviceToDevice,
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Copy {
        route: Route,
        to: u64,
        from: u64,
        bytes: usize,
    },
    /// `shape` indexes [`Batch::shapes`].
    StridedCopy {
        route: Route,
        to: u64,
        from: u64,
        shape: usize,
    },
    Fill {
        to: DeviceAddress,
        value: u8,
        bytes: usize,
    },
    /// Stores a pointer, which may be unaligned.
    Write {
        to: DeviceAddress,
        value: u64,
    },
    /// Reaches the milestone once any later batch would see the effects of the operations before it.
    /// It must not wait for the operations after it: other threads may be held up meanwhile.
    Signal(Milestone),
    /// Runs [`Batch::launch`].
    Launch,
}

/// How a kernel that runs on a CPU takes its argument words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arguments {
    #[default]
    Direct,
    /// As one array of pointers to the words.
    ByPointer,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: KernelInfo,
    pub words: Vec<u64>,
    /// How many bytes at the end of the words the kernel does not take.
    pub padding: usize,
    pub arguments: Arguments,
    /// The grid, on a GPU.
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
    pub is_cooperative: bool,
    /// Whether the program goes on meanwhile, as with `nowait`.
    pub is_deferred: bool,
    /// The number of iterations of the kernel's loop, or 0 if that is not known.
    pub trip_count: u64,
}

/// Reused from construct to construct, so that building one allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub ops: Vec<Op>,
    pub shapes: Vec<Shape>,
    /// Device memory with no contents yet. A copy may spill into it, to be merged with another.
    pub unset: Vec<Range<DeviceAddress>>,
    pub launch: Launch,
    /// The fabric of the device that a copy between devices reads, or 0 for this device.
    pub source_fabric: u32,
}

impl Batch {
    #[inline]
    pub fn clear(&mut self) {
        self.ops.clear();
        self.shapes.clear();
        self.unset.clear();
    }

    #[inline]
    pub fn copy(&mut self, route: Route, to: u64, from: u64, bytes: usize) {
        if bytes > 0 {
            self.ops.push(Op::Copy { route, to, from, bytes });
        }
    }

    pub fn strided_copy(&mut self, route: Route, to: u64, from: u64, shape: Shape) {
        if shape.dimensions().is_empty() {
            self.copy(route, to, from, shape.run());
        } else {
            self.ops.push(Op::StridedCopy { route, to, from, shape: self.shapes.len() });
            self.shapes.push(shape);
        }
    }
}
