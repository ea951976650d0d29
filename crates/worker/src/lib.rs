//! Devices in another process, behind a message protocol.
//!
//! A [`Connection`] sends requests over a [`Transport`], and [`serve`] carries them out on any devices.
//! A batch is one message each way unless it moves more than a megabyte. The worker takes requests in
//! the order in which they were sent, and goes on to the next while a kernel runs, so each of the
//! program's threads can have one in flight. On a [`Network`], large copies go beside the messages, and
//! from worker to worker.

mod batches;
mod connection;
mod crew;
mod device;
mod protocol;
mod requests;
mod serve;
mod socket;
mod stream;
mod transport;

pub use connection::Connection;
pub use crew::Crew;
pub use device::RemoteDevice;
pub use protocol::{PIECE, VERSION};
pub use requests::Extension;
pub use serve::serve;
pub use socket::Socket;
pub use transport::{Channel, Network, Transport, make_room};
