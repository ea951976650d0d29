//! A device in another process, behind a message protocol.
