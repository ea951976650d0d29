//! Finds mapping bugs in a running program.
