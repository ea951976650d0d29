//! The messages. No input makes reading one panic.
//!
//! A message is its payload of raw bytes, then its header, then the header's length. The payload comes
//! first so that it can be gathered, or written by a device, before the header is known.

use std::ffi::CString;
use std::ops::Range;

use outboard_device::image::Target;
use outboard_device::{
    DeviceAddress, DeviceError, DeviceInfo, Dimension, Kernel, Launch, MemoryKind, Module, Phase, Result,
    Route, Shape,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::stream::Stream;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The most bytes that one message of a batch copies in or out.
pub const PIECE: usize = 1 << 20;

/// Only an image comes near it.
pub const LONGEST_MESSAGE: usize = 16 << 30;

/// Room for most headers.
pub const USUAL_HEADER: usize = 256;

/// The number of a request that gets no reply.
pub const UNANSWERED: u64 = 0;

/// The header of a request. That of its reply is the number, and a `Result` of what the call gives.
#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    pub number: u64,
    pub request: Request,
    /// Whether the program has lately had only one request in flight at a time.
    pub is_alone: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// These two stay first in all versions.
    Version,
    Describe,
    /// The payload is for the worker's [`crate::Extension`].
    Extension,
    Device(usize, Call),
}

pub type Descriptions = Vec<(String, DeviceInfo)>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Suitability(Target),
    /// The payload is the image.
    Load {
        key: u64,
        device_number: i32,
    },
    RunPhase(Module, Phase),
    Unload(Module),
    Variables(Module, Vec<CString>),
    Kernel(Module, CString),
    ResidentTeams {
        kernel: Kernel,
        threads: u32,
        shared_bytes: u32,
    },
    Allocate(MemoryKind, usize),
    Free(MemoryKind, DeviceAddress, usize),
    AllocateAt(Range<DeviceAddress>),
    FreeAt(Range<DeviceAddress>),
    Discard(MemoryKind, DeviceAddress, usize),
    Trim,
    /// The payload holds the bytes that the steps copy in, and that of the reply those that they copy out.
    Run {
        steps: Vec<Step>,
        is_measured: bool,
    },
    Stream(Stream),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    /// The side that is the host's is packed, and its address is an offset into a payload.
    Copy {
        route: Route,
        to: u64,
        from: u64,
        layout: Layout,
    },
    Fill {
        to: DeviceAddress,
        value: u8,
        bytes: usize,
    },
    Write {
        to: DeviceAddress,
        value: u64,
    },
    Launch(Launch),
}

/// A [`Shape`] that has not been checked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Layout(usize, Vec<[usize; 3]>);

impl Layout {
    pub fn of(shape: &Shape) -> Self {
        let levels = shape.dimensions().iter().map(|level| [level.count, level.to_stride, level.from_stride]);
        Self(shape.run(), levels.collect())
    }

    pub fn shape(&self) -> Result<Shape> {
        let level =
            |&[count, to_stride, from_stride]: &[usize; 3]| Dimension { count, to_stride, from_stride };
        Shape::new(self.0, self.1.iter().map(level)).ok_or_else(|| damaged("a copy's extent overflows"))
    }
}

pub fn damaged(cause: impl std::fmt::Display) -> DeviceError {
    DeviceError::Failed(format!("a message between the program and its worker is damaged: {cause}"))
}

/// Turns a payload into a message.
pub fn seal(mut payload: Vec<u8>, header: &impl Serialize) -> Vec<u8> {
    payload.reserve_exact(USUAL_HEADER);
    let start = payload.len();
    let mut message = postcard::to_extend(header, payload).expect("a header is plain data");
    message.extend(((message.len() - start) as u32).to_le_bytes());
    message
}

/// Reads the header, or as much of its start as the type takes, and gives the payload beside it.
pub fn open<T: DeserializeOwned>(message: &[u8]) -> Result<(T, &[u8])> {
    let parts = message.split_last_chunk().and_then(|(rest, length)| {
        Some(rest.split_at(rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?))
    });
    let (payload, header) = parts.ok_or_else(|| damaged("it is cut short"))?;
    Ok((postcard::from_bytes(header).map_err(damaged)?, payload))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_message_is_read_back_and_no_damage_panics(
            payload: Vec<u8>,
            number: u64,
            edits: Vec<(prop::sample::Index, u8)>,
        ) {
            let steps = vec![Step::Launch(Launch::default()), Step::Write { to: number, value: 1 }];
            let request = Request::Device(1, Call::Run { steps, is_measured: true });
            let mut message = seal(payload.clone(), &Header { number, request, is_alone: true });
            let (header, carried) = open::<Header>(&message).unwrap();
            prop_assert_eq!((header.number, carried), (number, &payload[..]));
            for (at, byte) in edits {
                *at.get_mut(&mut message) = byte;
                let _ = open::<Header>(&message);
            }
        }
    }
}
