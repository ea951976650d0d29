//! Moves, and conversions of numbers and addresses.

use super::float::Mode;
use super::names::Meaning;
use super::{Decoder, Result};
use crate::code::{Op, Register, Source, Special, Storage, lanewise};
use crate::float::{Format, Rounding};
use crate::ptx::{Operand, Type};

fn special_register(name: &str) -> Option<Special> {
    let (name, suffix) = name.strip_prefix('%').map(|name| name.split_once('.').unwrap_or((name, "")))?;
    let axis = ["x", "y", "z"].iter().position(|&axis| axis == suffix);
    Some(match name {
        "tid" => Special::Thread(axis?),
        "ntid" => Special::BlockSize(axis?),
        "ctaid" => Special::Block(axis?),
        "nctaid" => Special::GridSize(axis?),
        "laneid" => Special::Lane,
        "warpid" => Special::Warp,
        "lanemask_lt" => Special::LaneMask([true, false, false]),
        "lanemask_le" => Special::LaneMask([true, true, false]),
        "lanemask_eq" => Special::LaneMask([false, true, false]),
        "lanemask_ge" => Special::LaneMask([false, true, true]),
        "lanemask_gt" => Special::LaneMask([false, false, true]),
        "dynamic_smem_size" => Special::DynamicSharedSize,
        "clock" | "clock64" | "globaltimer" | "globaltimer_lo" => Special::Clock(0),
        "clock_hi" | "globaltimer_hi" => Special::Clock(32),
        _ => return None,
    })
}

/// Copies a value, which may be a special register or any variable's address, and adds `addend`.
fn copy_scalar<'a>(
    d: &mut Decoder<'_, 'a>,
    to: Register,
    from: &Operand<'a>,
    ty: Type,
    addend: u64,
) -> Result<Op> {
    if let &Operand::Name(name, offset) = from {
        if let Some(special) = special_register(name) {
            return Ok(Op::ReadSpecial(to, special));
        }
        if let Ok(Meaning::InFrame(slot)) = d.names.find(name) {
            return Ok(Op::FrameAddress(to, (slot.offset as u64).wrapping_add(offset).wrapping_add(addend)));
        }
    }
    Ok(lanewise([to], [d.value(from, ty)?], move |[value]| [value.wrapping_add(addend)]))
}

pub fn copy(d: &mut Decoder) -> Result<Op> {
    let ty = d.ty()?;
    let (to, from) = (d.elements()?, d.elements()?);
    let part = |count: usize| Type { bits: ty.bits / count as u32, ..Type::U64 };
    match (to.len(), from.len()) {
        (1, 1) => copy_scalar(d, d.register(&to[0])?, &from[0], ty, 0),
        (1, count @ (2 | 4)) if ty.bits >= 16 => {
            let (part, mut sources) = (part(count), [Source::Constant(0); 4]);
            for (source, operand) in sources.iter_mut().zip(from) {
                *source = d.value(operand, part)?;
            }
            Ok(lanewise([d.register(&to[0])?], sources, move |parts| {
                [parts.iter().rfold(0, |whole, &next| whole << part.bits | part.truncate(next))]
            }))
        }
        (count @ (2 | 4), 1) if ty.bits >= 16 => {
            let (part, mut targets) = (part(count), [Register::SINK; 4]);
            for (target, operand) in targets.iter_mut().zip(to) {
                *target = d.register(operand)?;
            }
            Ok(lanewise(targets, [d.value(&from[0], ty)?], move |[whole]| {
                std::array::from_fn(|index| whole.unbounded_shr(index as u32 * part.bits))
            }))
        }
        _ => d.misused(),
    }
}

pub fn address(d: &mut Decoder) -> Result<Op> {
    let (window, ty) = (d.storage().window(), d.ty()?);
    let addend = if d.flag("to") { window.wrapping_neg() } else { window };
    let (to, from) = (d.target()?, d.operand()?);
    copy_scalar(d, to, from, ty, addend)
}

pub fn test_space(d: &mut Decoder) -> Result<Op> {
    // Constants cannot be told from other global memory.
    if d.flag("const") {
        return d.unsupported();
    }
    let storage = d.storage();
    d.compute(Type::U64, move |[address]| (Storage::of(address) == storage).into())
}

pub fn number(d: &mut Decoder) -> Result<Op> {
    let (to, from) = (d.ty()?, d.ty()?);
    let (flush, saturate) = (d.flag("ftz"), d.flag("sat"));
    let (integral, rounding) = (d.rounding("i"), d.rounding("").unwrap_or(Rounding::Nearest));
    let mode =
        |format| Mode { format, rounding, flush_subnormals: flush && format == Format::Single, saturate };
    let read = move |input: Mode, bits| {
        let value = input.read(bits);
        integral.map_or(value, |rounding| rounding.to_integer(value))
    };
    match (Format::of(to).map(mode), Format::of(from).map(mode)) {
        (None, None) if saturate => d.compute(from, move |[a]| to.saturate(from.value(a))),
        (None, None) => d.compute(from, move |[a]| to.extend(from.extend(a))),
        (Some(output), None) => d.compute(from, move |[a]| {
            let nearest = if from.is_signed() { from.extend(a) as i64 as f64 } else { from.extend(a) as f64 };
            output.write(nearest, || (from.value(a) - nearest as i128) as f64)
        }),
        (None, Some(input)) => {
            let for_nan = if from.bits == 64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
            d.compute(from, move |[a]| match read(input, a) {
                value if value.is_nan() => for_nan,
                value => to.saturate(value as i128),
            })
        }
        (Some(output), Some(input)) => d.compute(from, move |[a]| output.write(read(input, a), || 0.0)),
    }
}
