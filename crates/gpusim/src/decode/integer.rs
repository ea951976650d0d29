//! Integer arithmetic.

use super::{Decoder, Result};
use crate::code::{Op, Register, Source, lanewise};
use crate::ptx::Type;

pub fn decode(d: &mut Decoder) -> Result<Op> {
    let ty = d.ty()?;
    let value = move |raw| ty.value(raw);
    let name = d.name;
    match name {
        "add" | "sub" | "mad" if d.flag("cc") => with_carry(d, ty, false, true),
        "addc" | "subc" | "madc" => {
            let carry_out = d.flag("cc");
            with_carry(d, ty, true, carry_out)
        }
        "add" if d.flag("sat") => d.compute(ty, move |[a, b]| ty.saturate(value(a) + value(b))),
        "sub" if d.flag("sat") => d.compute(ty, move |[a, b]| ty.saturate(value(a) - value(b))),
        "add" => d.compute(ty, |[a, b]| a.wrapping_add(b)),
        "sub" => d.compute(ty, |[a, b]| a.wrapping_sub(b)),
        "mul" | "mul24" => {
            let product = product(d, ty)?;
            d.compute(ty, move |[a, b]| product(a, b))
        }
        "mad" | "mad24" => {
            let product = product(d, ty)?;
            d.compute(ty, move |[a, b, c]| product(a, b).wrapping_add(c))
        }
        // Division by zero gives an unspecified value, and no fault.
        "div" => d.compute(ty, move |[a, b]| value(a).checked_div(value(b)).unwrap_or(-1) as u64),
        "rem" => d.compute(ty, move |[a, b]| value(a).checked_rem(value(b)).unwrap_or(-1) as u64),
        "neg" => d.compute(ty, |[a]| a.wrapping_neg()),
        "abs" => d.compute(ty, move |[a]| value(a).unsigned_abs() as u64),
        "min" => d.compute(ty, move |[a, b]| value(a).min(value(b)) as u64),
        "max" => d.compute(ty, move |[a, b]| value(a).max(value(b)) as u64),
        "sad" => d.compute(ty, move |[a, b, c]| c.wrapping_add(value(a).abs_diff(value(b)) as u64)),
        _ => d.unsupported(),
    }
}

/// The part of a product that the modifiers ask for.
fn product(d: &mut Decoder, ty: Type) -> Result<impl Fn(u64, u64) -> u64 + use<>> {
    let (factor, high_shift) =
        if d.name.ends_with("24") { (Type { bits: 24, ..ty }, 16) } else { (ty, ty.bits) };
    let shift = match d.one_of(&["lo", "hi", "wide"]) {
        Some("hi") => high_shift,
        Some(_) => 0,
        None => return d.unsupported(),
    };
    Ok(move |a, b| (factor.value(a).wrapping_mul(factor.value(b)) >> shift) as u64)
}

/// One step of a sum or difference that spans several registers.
fn with_carry(d: &mut Decoder, ty: Type, carry_in: bool, carry_out: bool) -> Result<Op> {
    let targets = [d.target()?, if carry_out { Register::CARRY } else { Register::SINK }];
    let carry = if carry_in { Source::Register(Register::CARRY) } else { Source::Constant(0) };
    let sign = if d.name.starts_with("sub") { -1 } else { 1 };
    let step = move |a: u64, b: u64, carry: u64| {
        let total = i128::from(ty.truncate(a)) + sign * (i128::from(ty.truncate(b)) + i128::from(carry & 1));
        [total as u64, u64::from(total >> ty.bits != 0)]
    };
    let [a, b] = d.sources(ty)?;
    if !d.name.starts_with("mad") {
        return Ok(lanewise(targets, [a, b, carry], move |[a, b, carry]| step(a, b, carry)));
    }
    let product = product(d, ty)?;
    Ok(lanewise(targets, [a, b, d.source(ty)?, carry], move |[a, b, c, carry]| step(product(a, b), c, carry)))
}
