//! Floating-point formats and rounding.
//!
//! Every operation is done in `f64`, along with the sign of what that lost. Those two are enough to
//! round correctly to any format in any direction, without touching the host's rounding mode.

use half::{bf16, f16};

use crate::ptx::{Class, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Whether values of this sign move towards zero.
    fn shrinks(self, value: f64) -> bool {
        self == Self::Zero || self == if value > 0.0 { Self::Down } else { Self::Up }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Half,
    Brain,
    Single,
    Double,
}

impl Format {
    pub fn of(ty: Type) -> Option<Self> {
        match (ty.class, ty.bits) {
            (Class::BrainFloat, _) => Some(Self::Brain),
            (Class::Float, 16) => Some(Self::Half),
            (Class::Float, 32) => Some(Self::Single),
            (Class::Float, _) => Some(Self::Double),
            _ => None,
        }
    }

    /// The gap above 1, the least normal number and the greatest finite one.
    fn limits(self) -> (f64, f64, f64) {
        match self {
            Self::Half => (f16::EPSILON.into(), f16::MIN_POSITIVE.into(), f16::MAX.into()),
            Self::Brain => (bf16::EPSILON.into(), bf16::MIN_POSITIVE.into(), bf16::MAX.into()),
            Self::Single => (f32::EPSILON.into(), f32::MIN_POSITIVE.into(), f32::MAX.into()),
            Self::Double => (f64::EPSILON, f64::MIN_POSITIVE, f64::MAX),
        }
    }

    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::Half => f16::from_bits(bits as u16).into(),
            Self::Brain => bf16::from_bits(bits as u16).into(),
            Self::Single => f32::from_bits(bits as u32).into(),
            Self::Double => f64::from_bits(bits),
        }
    }

    /// The bits of a value that the format can hold.
    #[inline]
    pub fn encode(self, value: f64) -> u64 {
        match self {
            Self::Half => f16::from_f64(value).to_bits().into(),
            Self::Brain => bf16::from_f64(value).to_bits().into(),
            Self::Single => (value as f32).to_bits().into(),
            Self::Double => value.to_bits(),
        }
    }

    pub fn is_subnormal(self, value: f64) -> bool {
        value != 0.0 && value.abs() < self.limits().1
    }

    /// Rounds a real number, given the nearest `f64` and the sign of the number's excess over that.
    #[inline]
    pub fn round(self, rounding: Rounding, nearest: f64, excess: impl FnOnce() -> f64) -> f64 {
        if (self, rounding) == (Self::Double, Rounding::Nearest) {
            return nearest;
        }
        let excess = excess();
        let neighbour = match excess {
            _ if excess > 0.0 => nearest.next_up(),
            _ if excess < 0.0 => nearest.next_down(),
            _ => nearest,
        };
        match (self, rounding) {
            (Self::Double, Rounding::Down) if excess < 0.0 => neighbour,
            (Self::Double, Rounding::Up) if excess > 0.0 => neighbour,
            (Self::Double, Rounding::Zero) if neighbour.abs() < nearest.abs() => neighbour,
            (Self::Double, _) => nearest,
            // An odd last bit records that something was lost, so rounding twice does no harm.
            _ => self.narrow(rounding, if nearest.to_bits() & 1 == 0 { neighbour } else { nearest }),
        }
    }

    #[inline]
    fn narrow(self, rounding: Rounding, value: f64) -> f64 {
        if !value.is_finite() || (self, rounding) == (Self::Single, Rounding::Nearest) {
            return (value as f32).into();
        }
        let (epsilon, least_normal, greatest) = self.limits();
        let leading_power = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
        let step = leading_power.max(least_normal) * epsilon;
        let rounded = rounding.to_integer(value / step) * step;
        match rounded.abs() > greatest {
            true if rounding.shrinks(value) => greatest.copysign(value),
            true => f64::INFINITY.copysign(value),
            false => rounded,
        }
    }
}

/// By how much `a + b` exceeds `sum`, its nearest `f64`.
pub fn sum_excess(a: f64, b: f64, sum: f64) -> f64 {
    let b_part = sum - a;
    (a - (sum - b_part)) + (b - b_part)
}

/// By about how much `a * b + c` exceeds `fused`, its nearest `f64`.
pub fn fused_excess(a: f64, b: f64, c: f64, fused: f64) -> f64 {
    let product = a * b;
    let product_excess = a.mul_add(b, -product);
    let low = c + product_excess;
    let high = product + low;
    ((high - fused) + sum_excess(product, low, high)) + sum_excess(c, product_excess, low)
}

#[cfg(test)]
mod tests {
    use super::Rounding::*;
    use super::*;

    #[test]
    fn a_tiny_excess_decides_directed_rounding() {
        for (format, gap) in [(Format::Double, f64::EPSILON), (Format::Single, f32::EPSILON.into())] {
            let round = |rounding, excess: f64| format.round(rounding, 1.0, || excess);
            assert_eq!([Nearest, Zero, Down, Up].map(|r| round(r, 1e-300)), [1.0, 1.0, 1.0, 1.0 + gap]);
            let below = 1.0 - gap / 2.0;
            assert_eq!([Nearest, Zero, Down, Up].map(|r| round(r, -1e-300)), [1.0, below, below, 1.0]);
        }
    }

    #[test]
    fn a_tie_is_broken_by_the_excess() {
        let tie = 1.0 + f64::from(f32::EPSILON) / 2.0;
        assert_eq!(Format::Single.round(Nearest, tie, || 0.0), 1.0);
        assert_eq!(Format::Single.round(Nearest, tie, || 1e-300), 1.0 + f64::from(f32::EPSILON));
    }

    #[test]
    fn overflow_stops_at_the_greatest_number_when_rounding_inwards() {
        let round = |rounding| Format::Half.round(rounding, -1e6, || 0.0);
        assert_eq!(
            [Nearest, Zero, Down, Up].map(round),
            [-f64::INFINITY, -65504.0, -f64::INFINITY, -65504.0]
        );
    }

    #[test]
    fn a_fused_product_keeps_what_its_rounding_lost() {
        let a = 1.0 + f64::EPSILON;
        assert!(fused_excess(a, a, 1.0, a.mul_add(a, 1.0)) > 0.0);
        assert_eq!(fused_excess(2.0, 3.0, 4.0, 10.0), 0.0);
    }
}
