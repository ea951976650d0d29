//! Logic, shifts and bit fields.

use super::{Decoder, Result};
use crate::code::Op;
use crate::ptx::Type;

pub fn decode(d: &mut Decoder) -> Result<Op> {
    let ty = d.ty()?;
    let spare = 64 - ty.bits;
    match d.name {
        "and" => d.compute(ty, |[a, b]| a & b),
        "or" => d.compute(ty, |[a, b]| a | b),
        "xor" => d.compute(ty, |[a, b]| a ^ b),
        "not" => d.compute(ty, |[a]| !a),
        "cnot" => d.compute(ty, move |[a]| (ty.truncate(a) == 0).into()),
        "lop3" => d.compute(ty, truth_table),
        "shl" => d.compute(ty, |[a, count]| a.unbounded_shl(count as u32)),
        "shr" => d.compute(ty, move |[a, count]| (ty.value(a) >> (count as u32).min(64)) as u64),
        "shf" => funnel_shift(d, ty),
        "popc" => d.compute(ty, move |[a]| ty.truncate(a).count_ones().into()),
        "clz" => d.compute(ty, move |[a]| (ty.truncate(a).leading_zeros() - spare).into()),
        "brev" => d.compute(ty, move |[a]| a.reverse_bits() >> spare),
        "bfind" => {
            let as_shift = d.flag("shiftamt");
            d.compute(ty, move |[a]| {
                let magnitude = ty.value(a).max(!ty.value(a));
                let found =
                    magnitude.checked_ilog2().map(|bit| if as_shift { ty.bits - 1 - bit } else { bit });
                found.unwrap_or(u32::MAX).into()
            })
        }
        "bfe" => d.compute(ty, move |[a, start, length]| {
            let shifted = (ty.value(a) >> (start & 0xFF).min(64)) as u64;
            match (length & 0xFF).min(64) as u32 {
                0 => 0,
                bits => Type { bits, ..ty }.extend(shifted),
            }
        }),
        "bfi" => d.compute(ty, |[field, base, start, length]| {
            let (start, length) = (start as u32 & 0xFF, length as u32 & 0xFF);
            let mask = (!u64::MAX.unbounded_shl(length)).unbounded_shl(start);
            base & !mask | field.unbounded_shl(start) & mask
        }),
        "prmt" => d.compute(ty, permute_bytes),
        _ => d.unsupported(),
    }
}

fn joined(low: u64, high: u64) -> u64 {
    high << 32 | Type::U32.truncate(low)
}

fn truth_table([a, b, c, table]: [u64; 4]) -> u64 {
    let matching = |input: u64, bit: u64| if bit != 0 { input } else { !input };
    let true_rows = (0..8).filter(|row| table >> row & 1 != 0);
    true_rows
        .fold(0, |result, row| result | matching(a, row & 4) & matching(b, row & 2) & matching(c, row & 1))
}

fn funnel_shift(d: &mut Decoder, ty: Type) -> Result<Op> {
    let (Some(direction), Some(mode)) = (d.one_of(&["l", "r"]), d.one_of(&["clamp", "wrap"])) else {
        return d.unsupported();
    };
    let (left, clamp) = (direction == "l", mode == "clamp");
    d.compute(ty, move |[low, high, count]| {
        let count = if clamp { (count as u32).min(32) } else { count as u32 % 32 };
        if left { joined(low, high) << count >> 32 } else { joined(low, high) >> count }
    })
}

fn permute_bytes([low, high, selectors]: [u64; 3]) -> u64 {
    let bytes = joined(low, high).to_le_bytes();
    let pick = |position: usize| {
        let selector = (selectors >> (4 * position)) as usize;
        let byte = bytes[selector & 7];
        if selector & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte }
    };
    u32::from_le_bytes(std::array::from_fn(pick)).into()
}
