//! Records kernels, and replays them.
