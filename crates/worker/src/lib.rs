//! Devices in another process, behind a message protocol.
//!
//! A [`Connection`] sends requests over a [`Transport`], and [`serve`] carries them out on any devices.
//! A batch is one message each way unless it moves more than a megabyte. The worker takes requests in
//! the order in which they were sent, and goes on to the next while a kernel runs, so each of the
//! program's threads can have one in flight.

mod batches;
mod connection;
mod crew;
mod device;
mod protocol;
mod serve;
mod transport;

pub use connection::Connection;
pub use device::RemoteDevice;
pub use serve::{Extension, serve};
pub use transport::{Socket, Transport};
