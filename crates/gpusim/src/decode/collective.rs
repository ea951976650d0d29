//! Instructions in which the lanes of a warp work together.

use super::{Decoder, Result, access};
use crate::code::{Collective, Mask, Meeting, Op, Register, Source, Special, lanes, lanes_where};
use crate::memory::POISON;
use crate::ptx::Type;

const UNUSED: Source = Source::Constant(0);

pub fn decode(d: &mut Decoder) -> Result<Op> {
    if d.name == "activemask" {
        d.ty()?;
        return Ok(Op::ReadSpecial(d.target()?, Special::ActiveLanes));
    }
    if !d.flag("sync") {
        return d.unsupported();
    }
    if d.name == "bar" {
        return meet(d, [Register::SINK; 2], UNUSED, [UNUSED; 2], |_| [0; 2]);
    }
    let ty = d.ty()?;
    let (targets, offer) = (d.target_pair()?, d.source(ty)?);
    if d.name == "shfl" {
        let Some(direction) = d.modifier(Direction::named) else { return d.unsupported() };
        let controls = d.sources(Type::U32)?;
        return meet(d, targets, offer, controls, move |meeting| shuffle(direction, meeting));
    }
    if d.name == "redux" {
        let Some(update) = d.modifier(|name| access::update(name, ty)) else { return d.unsupported() };
        return meet(d, targets, offer, [UNUSED; 2], move |meeting| {
            let values = lanes(meeting.present).map(|lane| meeting.offered[lane]);
            [values.reduce(|total, value| update(total, [value, 0])).unwrap_or(0), 0]
        });
    }
    // Each gives its result from the lanes present, those that offer true, and those that offer the same.
    let poll: fn(Mask, Mask, Mask) -> Mask = match (d.name, d.one_of(&["all", "any", "uni", "ballot"])) {
        ("vote", Some("all")) => |present, ayes, _| (ayes == present).into(),
        ("vote", Some("any")) => |_, ayes, _| (ayes != 0).into(),
        ("vote", Some("uni")) => |present, ayes, _| (ayes == present || ayes == 0).into(),
        ("vote", Some("ballot")) => |_, ayes, _| ayes,
        ("match", Some("any")) => |_, _, alike| alike,
        ("match", Some("all")) => |present, _, alike| if alike == present { present } else { 0 },
        _ => return d.unsupported(),
    };
    meet(d, targets, offer, [UNUSED; 2], move |Meeting { lane, present, offered, .. }| {
        let ayes = lanes_where(present, |other| offered[other] & 1 != 0);
        let alike = lanes_where(present, |other| ty.truncate(offered[other] ^ offered[lane]) == 0);
        [poll(present, ayes, alike).into(), (alike == present).into()]
    })
}

/// Reads the member mask, which is always the last operand.
fn meet(
    d: &mut Decoder,
    targets: [Register; 2],
    offer: Source,
    controls: [Source; 2],
    outcome: impl Fn(Meeting) -> [u64; 2] + Send + Sync + 'static,
) -> Result<Op> {
    let members = d.source(Type::U32)?;
    Ok(Op::Collective(Box::new(Collective { members, offer, controls, targets, outcome: Box::new(outcome) })))
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Up,
    Down,
    Butterfly,
    Index,
}

impl Direction {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "up" => Self::Up,
            "down" => Self::Down,
            "bfly" => Self::Butterfly,
            "idx" => Self::Index,
            _ => return None,
        })
    }
}

fn shuffle(direction: Direction, meeting: Meeting) -> [u64; 2] {
    let [operand, packed] = meeting.controls;
    let [lane, operand, clamp, segment] =
        [meeting.lane as u64, operand, packed, packed >> 8].map(|x| x as i32 & 31);
    let first = lane & segment;
    let bound = first | clamp & !segment;
    let wanted = match direction {
        Direction::Up => lane - operand,
        Direction::Down => lane + operand,
        Direction::Butterfly => lane ^ operand,
        Direction::Index => first | operand & !segment,
    };
    let in_range = if direction == Direction::Up { wanted >= bound } else { wanted <= bound };
    let source = if in_range { wanted } else { lane };
    // What an absent lane gives is undefined.
    let junk = u64::from_ne_bytes([POISON; 8]);
    [
        if meeting.present >> source & 1 != 0 { meeting.offered[source as usize] } else { junk },
        in_range.into(),
    ]
}
