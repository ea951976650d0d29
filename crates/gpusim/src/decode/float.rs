//! Floating-point arithmetic. The approximate instructions give the host's accurate results.

use super::{Decoder, Result};
use crate::code::Op;
use crate::float::{Format, Rounding, fused_excess, sum_excess};
use crate::ptx::Type;

/// How an instruction reads and writes numbers of one format.
#[derive(Clone, Copy)]
pub struct Mode {
    pub format: Format,
    pub rounding: Rounding,
    pub flush_subnormals: bool,
    /// Results are kept between 0 and 1.
    pub saturate: bool,
}

impl Mode {
    pub fn plain(format: Format) -> Self {
        Self { format, rounding: Rounding::Nearest, flush_subnormals: false, saturate: false }
    }

    #[inline]
    fn flushed(self, value: f64) -> f64 {
        if self.flush_subnormals && self.format.is_subnormal(value) { 0f64.copysign(value) } else { value }
    }

    #[inline]
    pub fn read(self, bits: u64) -> f64 {
        self.flushed(self.format.decode(bits))
    }

    /// See [`Format::round`] for the arguments.
    #[inline]
    pub fn write(self, nearest: f64, excess: impl FnOnce() -> f64) -> u64 {
        let value = self.flushed(self.format.round(self.rounding, nearest, excess));
        self.format.encode(match self.saturate {
            true if value > 0.0 => value.min(1.0),
            true => 0.0,
            false => value,
        })
    }
}

struct Arithmetic<'r, 'd, 'a> {
    decoder: &'r mut Decoder<'d, 'a>,
    ty: Type,
    mode: Mode,
}

impl Arithmetic<'_, '_, '_> {
    /// `excess` takes the inputs and the result of `nearest`.
    fn rounded<const N: usize>(
        self,
        nearest: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
        excess: impl Fn([f64; N], f64) -> f64 + Send + Sync + 'static,
    ) -> Result<Op> {
        let mode = self.mode;
        self.decoder.compute(self.ty, move |inputs: [u64; N]| {
            let inputs = std::array::from_fn(|index| mode.read(inputs[index]));
            let result = nearest(inputs);
            let overflowed = || result.is_infinite() && inputs.iter().all(|x| x.is_finite() && *x != 0.0);
            mode.write(result, || if overflowed() { -result } else { excess(inputs, result) })
        })
    }

    fn plain<const N: usize>(self, function: impl Fn([f64; N]) -> f64 + Send + Sync + 'static) -> Result<Op> {
        self.rounded(function, |_, _| 0.0)
    }
}

pub fn decode(d: &mut Decoder) -> Result<Op> {
    let ty = d.ty()?;
    let Some(format) = Format::of(ty) else { return d.unsupported() };
    let rounding = d.rounding("").unwrap_or(Rounding::Nearest);
    let mode = Mode { format, rounding, flush_subnormals: d.flag("ftz"), saturate: d.flag("sat") };
    d.ignore(&["approx", "full"]);
    let sign = 1 << (ty.bits - 1);
    match d.name {
        "copysign" => return d.compute(ty, move |[from, to]| from & sign | to & !sign),
        "testp" => return classify(d, ty, format),
        _ => {}
    }
    let name = d.name;
    let keeps_nan = matches!(name, "min" | "max") && d.flag("NaN");
    let op = Arithmetic { decoder: d, ty, mode };
    match name {
        "add" => op.rounded(|[a, b]| a + b, |[a, b], sum| sum_excess(a, b, sum)),
        "sub" => op.rounded(|[a, b]| a - b, |[a, b], sum| sum_excess(a, -b, sum)),
        "mul" => op.rounded(|[a, b]| a * b, |[a, b], product| a.mul_add(b, -product)),
        "fma" | "mad" => op.rounded(|[a, b, c]| a.mul_add(b, c), |[a, b, c], r| fused_excess(a, b, c, r)),
        "div" => op.rounded(|[a, b]| a / b, |[a, b], quotient| quotient.mul_add(-b, a) * b.signum()),
        "rcp" => op.rounded(|[a]| a.recip(), |[a], quotient| quotient.mul_add(-a, 1.0) * a.signum()),
        "sqrt" => op.rounded(|[a]| a.sqrt(), |[a], root| root.mul_add(-root, a)),
        "rsqrt" => op.plain(|[a]| a.sqrt().recip()),
        "sin" => op.plain(|[a]| a.sin()),
        "cos" => op.plain(|[a]| a.cos()),
        "tanh" => op.plain(|[a]| a.tanh()),
        "lg2" => op.plain(|[a]| a.log2()),
        "ex2" => op.plain(|[a]| a.exp2()),
        "abs" => op.plain(|[a]| a.abs()),
        "neg" => op.plain(|[a]| -a),
        "min" | "max" => {
            let wanted = if name == "min" { std::cmp::Ordering::Less } else { std::cmp::Ordering::Greater };
            op.plain(move |[a, b]| match (a.is_nan(), b.is_nan()) {
                (false, false) if a.total_cmp(&b) == wanted => a,
                (false, true) if !keeps_nan => a,
                (true, _) if keeps_nan => a,
                _ => b,
            })
        }
        _ => op.decoder.unsupported(),
    }
}

fn classify(d: &mut Decoder, ty: Type, format: Format) -> Result<Op> {
    let test = d.modifier(|name| -> Option<fn(Format, f64) -> bool> {
        Some(match name {
            "finite" => |_, x| x.is_finite(),
            "infinite" => |_, x| x.is_infinite(),
            "number" => |_, x| !x.is_nan(),
            "notanumber" => |_, x| x.is_nan(),
            "normal" => |format, x| x.is_finite() && !format.is_subnormal(x),
            "subnormal" => Format::is_subnormal,
            _ => return None,
        })
    });
    let Some(test) = test else { return d.unsupported() };
    d.compute(ty, move |[a]| test(format, format.decode(a)).into())
}
