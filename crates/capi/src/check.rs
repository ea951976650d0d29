use crate::Setup;

pub fn install(_: &mut Setup) {}
