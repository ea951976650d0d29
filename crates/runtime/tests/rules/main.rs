//! The runtime on a device whose memory is elsewhere and whose work finishes late.

mod direct;
mod distant;
mod model;
mod start;
