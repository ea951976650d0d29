//! Comparison and selection.

use std::cmp::Ordering;

use super::float::Mode;
use super::{Decoder, Result};
use crate::code::{Op, Source, lanewise};
use crate::float::Format;
use crate::ptx::Type;

// The outcomes of a comparison. A relation is the set of outcomes for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

fn relation(name: &str) -> Option<u8> {
    Some(match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        _ => relation(name.strip_suffix('u').filter(|ordered| ordered.len() == 2)?)? | UNORDERED,
    })
}

/// Gives the outcome of comparing two values of type `ty`.
fn comparison(d: &mut Decoder, ty: Type) -> impl Fn(u64, u64) -> u8 + use<> {
    let mode = Format::of(ty).map(|format| Mode { flush_subnormals: d.flag("ftz"), ..Mode::plain(format) });
    move |a, b| {
        let ordering = match mode {
            Some(mode) => mode.read(a).partial_cmp(&mode.read(b)),
            None => Some(ty.value(a).cmp(&ty.value(b))),
        };
        match ordering {
            Some(Ordering::Less) => LESS,
            Some(Ordering::Equal) => EQUAL,
            Some(Ordering::Greater) => GREATER,
            None => UNORDERED,
        }
    }
}

pub fn compare(d: &mut Decoder) -> Result<Op> {
    let Some(relation) = d.modifier(relation) else { return d.unsupported() };
    let truth =
        if d.name == "set" { Format::of(d.ty()?).map_or(u64::MAX, |format| format.encode(1.0)) } else { 1 };
    let ty = d.ty()?;
    let outcome = comparison(d, ty);
    // Bit `2 * result + other` of this says how the result combines with the last operand.
    let table = match d.one_of(&["and", "or", "xor"]) {
        Some("or") => 0b1110,
        Some("xor") => 0b0110,
        _ => 0b1000,
    };
    let (targets, [a, b]) = (d.target_pair()?, d.sources(ty)?);
    let other = d.optional_source(Type::PREDICATE)?.unwrap_or(Source::Constant(1));
    Ok(lanewise(targets, [a, b, other], move |[a, b, other]| {
        let holds = outcome(a, b) & relation != 0;
        let combined = |result: bool| truth * (table >> (2 * u64::from(result) + (other & 1)) & 1);
        [combined(holds), combined(!holds)]
    }))
}

pub fn select(d: &mut Decoder) -> Result<Op> {
    let ty = d.ty()?;
    if d.name == "selp" {
        return d.compute(ty, |[a, b, condition]| if condition & 1 != 0 { a } else { b });
    }
    let sign_type = d.ty()?;
    let outcome = comparison(d, sign_type);
    let (target, [a, b], sign) = (d.target()?, d.sources(ty)?, d.source(sign_type)?);
    Ok(lanewise([target], [a, b, sign], move |[a, b, sign]| {
        [if outcome(sign, 0) & (GREATER | EQUAL) != 0 { a } else { b }]
    }))
}
