//! When two numbers that differ count as a match. Memory has no types, so the user says which to assume.

/// The greatest relative difference that is let pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    pub relative: f64,
    /// Whether numbers are `float` even in a variable that could hold `double`.
    pub is_single: bool,
}

/// Small integers look like subnormal numbers, which are therefore not taken for numbers.
fn as_double(bytes: &[u8]) -> Option<f64> {
    Some(f64::from_le_bytes(bytes.try_into().ok()?)).filter(|number| number.is_normal() || *number == 0.0)
}

fn as_float(bytes: &[u8]) -> Option<f64> {
    Some(f32::from_le_bytes(bytes.try_into().ok()?))
        .filter(|number| number.is_normal() || *number == 0.0)
        .map(f64::from)
}

fn deviation(expected: f64, found: f64) -> f64 {
    (expected - found).abs() / expected.abs().max(found.abs()).max(f64::MIN_POSITIVE)
}

impl Tolerance {
    /// The relative difference of up to eight bytes, if it is tolerated.
    pub fn admit(self, expected: &[u8], found: &[u8], may_be_double: bool) -> Option<f64> {
        let (width, read): (_, fn(&[u8]) -> _) =
            if may_be_double && !self.is_single { (8, as_double) } else { (4, as_float) };
        let mut differing =
            expected.chunks(width).zip(found.chunks(width)).filter(|(expected, found)| expected != found);
        differing
            .try_fold(0.0, |most, (expected, found)| Some(deviation(read(expected)?, read(found)?).max(most)))
            .filter(|&most| self.relative > 0.0 && most <= self.relative)
    }
}

/// Shows up to eight differing bytes as what they most likely are, with the offset of that among them.
pub fn describe(expected: &[u8], found: &[u8], may_be_double: bool) -> (usize, String) {
    let is_likely = |number: &f64| *number == 0.0 || (1e-30..1e30).contains(&number.abs());
    let both = |read: fn(&[u8]) -> Option<f64>, expected, found| {
        read(expected).filter(is_likely).zip(read(found).filter(is_likely))
    };
    let first =
        expected.iter().zip(found).position(|(expected, found)| expected != found).unwrap_or(0) / 4 * 4;
    let [half_expected, half_found] =
        [expected, found].map(|bytes| &bytes[first..bytes.len().min(first + 4)]);
    if let Some((old, new)) = both(as_double, expected, found).filter(|_| may_be_double) {
        return (
            0,
            format!(
                "as a double, {old:?} was recorded and {new:?} replayed ({:.1e} apart)",
                deviation(old, new)
            ),
        );
    }
    let address = |bytes: &[u8]| {
        Some(u64::from_le_bytes(bytes.try_into().ok()?)).filter(|word| (1 << 44..1 << 47).contains(word))
    };
    if let Some((old, new)) = address(expected).zip(address(found)) {
        return (0, format!("as a pointer, {old:#x} was recorded and {new:#x} replayed"));
    }
    let text = if let Some((old, new)) = both(as_float, half_expected, half_found) {
        let apart = deviation(old, new);
        format!("as a float, {:?} was recorded and {:?} replayed ({apart:.1e} apart)", old as f32, new as f32)
    } else {
        let [old, new] = [half_expected, half_found]
            .map(|bytes| bytes.iter().rev().fold(0, |value, &byte| value << 8 | i32::from(byte)));
        format!("as an int, {old} was recorded and {new} replayed")
    };
    (first, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_close_numbers_of_the_assumed_type_pass() {
        let (double, single) =
            (Tolerance { relative: 1e-3, is_single: false }, Tolerance { relative: 1e-3, is_single: true });
        let floats = |numbers: [f32; 2]| numbers.map(f32::to_le_bytes).concat();
        let admits =
            |old: f64, new: f64| double.admit(&old.to_le_bytes(), &new.to_le_bytes(), true).is_some();
        assert!(admits(1000.0, 1000.9) && admits(0.0, -0.0));
        assert!(!admits(1000.0, 1001.1) && !admits(1.0, f64::NAN) && !admits(f64::MAX, f64::INFINITY));
        assert!(double.admit(&1_000_000u64.to_le_bytes(), &1_000_001u64.to_le_bytes(), true).is_none());
        assert!(single.admit(&floats([1.0, 2.0]), &floats([1.0005, 2.0]), true).is_some());
        assert!(single.admit(&floats([1.0, 2.0]), &floats([1.5, 2.0]), true).is_none());
        assert!(Tolerance::default().admit(&0f64.to_le_bytes(), &(-0f64).to_le_bytes(), true).is_none());
    }
}
