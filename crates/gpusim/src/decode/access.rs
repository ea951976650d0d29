//! Loads, stores and atomics.

use super::float::Mode;
use super::{Decoder, Result};
use crate::code::{Op, Register, Source, Update};
use crate::float::Format;
use crate::ptx::{Operand, Type};

/// Every access is made at once and in order, which satisfies all of these.
const ORDERINGS: &[&str] = &[
    "weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "cluster", "gpu", "gl",
    "sys",
];
const CACHE_HINTS: &[&str] = &["nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"];

/// The element type and count of a load or store.
fn shape(d: &mut Decoder) -> Result<(Type, usize)> {
    d.ignore(ORDERINGS);
    d.ignore(CACHE_HINTS);
    let count = match d.one_of(&["v2", "v4"]) {
        Some("v2") => 2,
        Some(_) => 4,
        None => 1,
    };
    Ok((d.ty()?, count))
}

fn elements<'a>(d: &mut Decoder<'_, 'a>, count: usize) -> Result<&'a [Operand<'a>]> {
    let elements = d.elements()?;
    if elements.len() == count { Ok(elements) } else { d.misused() }
}

pub fn load(d: &mut Decoder) -> Result<Op> {
    let ((ty, count), storage) = (shape(d)?, d.storage());
    let targets = elements(d, count)?.iter().map(|operand| d.register(operand)).collect::<Result<_>>()?;
    Ok(Op::Load { address: d.address(storage)?, ty, targets })
}

pub fn store(d: &mut Decoder) -> Result<Op> {
    let ((ty, count), storage) = (shape(d)?, d.storage());
    let address = d.address(storage)?;
    let values = elements(d, count)?.iter().map(|operand| d.value(operand, ty)).collect::<Result<_>>()?;
    Ok(Op::Store { address, size: ty.size(), values })
}

/// The function that an atomic or a warp-wide reduction with this modifier applies.
pub fn update(name: &str, ty: Type) -> Option<Update> {
    let value = move |raw| ty.value(raw);
    Some(match (name, Format::of(ty).map(Mode::plain)) {
        ("exch", _) => Box::new(|_, [new, _]| new),
        ("add", Some(mode)) => Box::new(move |old, [b, _]| mode.write(mode.read(old) + mode.read(b), || 0.0)),
        (_, Some(_)) => return None,
        ("add", _) => Box::new(|old, [b, _]| old.wrapping_add(b)),
        ("and", _) => Box::new(|old, [b, _]| old & b),
        ("or", _) => Box::new(|old, [b, _]| old | b),
        ("xor", _) => Box::new(|old, [b, _]| old ^ b),
        ("min", _) => Box::new(move |old, [b, _]| value(old).min(value(b)) as u64),
        ("max", _) => Box::new(move |old, [b, _]| value(old).max(value(b)) as u64),
        ("inc", _) => {
            Box::new(move |old, [top, _]| if value(old) >= value(top) { 0 } else { old.wrapping_add(1) })
        }
        ("dec", _) => {
            Box::new(move |old, [top, _]| if old == 0 || value(old) > value(top) { top } else { old - 1 })
        }
        ("cas", _) => {
            Box::new(move |old, [expected, new]| if value(old) == value(expected) { new } else { old })
        }
        _ => return None,
    })
}

pub fn atomic(d: &mut Decoder) -> Result<Op> {
    d.ignore(ORDERINGS);
    d.ignore(&["noftz"]);
    let (ty, storage) = (d.ty()?, d.storage());
    let Some(update) = d.modifier(|name| update(name, ty)) else { return d.unsupported() };
    let target = if d.name == "red" { Register::SINK } else { d.target()? };
    let address = d.address(storage)?;
    let operands = [d.source(ty)?, d.optional_source(ty)?.unwrap_or(Source::Constant(0))];
    Ok(Op::Atomic { address, size: ty.size(), target, operands, update })
}

pub fn fence(d: &mut Decoder) -> Result<Op> {
    d.ignore(ORDERINGS);
    Ok(Op::Fence)
}

pub fn grow_stack(d: &mut Decoder) -> Result<Op> {
    let ty = d.ty()?;
    let (target, size) = (d.target()?, d.source(ty)?);
    match d.optional_source(ty)?.unwrap_or(Source::Constant(0)) {
        Source::Constant(align @ ..=0x80_0000) => Ok(Op::GrowStack { target, size, align: align.max(8) }),
        _ => d.misused(),
    }
}
