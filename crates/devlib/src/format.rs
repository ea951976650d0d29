//! Reads `printf` formats. The device learns from this which arguments to send, and the host how to print them.

/// What a conversion takes from the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// `%%`, or something that is no conversion.
    Nothing,
    Int,
    Long,
    Double,
    Text,
    /// `%n`, whose pointer is skipped.
    Count,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conversion {
    /// The places of its `%` and of the byte after its letter.
    pub start: usize,
    pub end: usize,
    /// How many `int` arguments come first, for a width or a precision given as `*`.
    pub stars: usize,
    pub precision: Precision,
    pub argument: Argument,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Absent,
    Given(usize),
    LastStar,
}

/// The first conversion at or after `from`.
pub fn next_conversion(format: &[u8], from: usize) -> Option<Conversion> {
    let start = from + format.get(from..)?.iter().position(|&byte| byte == b'%')?;
    let (mut end, mut stars, mut precision, mut is_long) = (start + 1, 0, Precision::Absent, false);
    let argument = loop {
        let Some(&byte) = format.get(end) else { break Argument::Nothing };
        end += 1;
        match (byte, precision) {
            (b'.', _) => precision = Precision::Given(0),
            (b'*', Precision::Absent) => stars += 1,
            (b'*', _) => (stars, precision) = (stars + 1, Precision::LastStar),
            (b'0'..=b'9', Precision::Given(digits)) => {
                precision = Precision::Given(digits.min(1 << 32) * 10 + usize::from(byte - b'0'))
            }
            (b'0'..=b'9' | b'-' | b'+' | b' ' | b'#' | b'\'' | b'h', _) => {}
            (b'l' | b'j' | b'z' | b't' | b'L', _) => is_long = true,
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', _) if is_long => break Argument::Long,
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c', _) => break Argument::Int,
            (b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G', _) => break Argument::Double,
            (b'p', _) => break Argument::Long,
            (b's', _) => break Argument::Text,
            (b'n', _) => break Argument::Count,
            _ => break Argument::Nothing,
        }
    };
    Some(Conversion { start, end, stars, precision, argument })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_what_each_conversion_takes() {
        for (format, stars, precision, argument) in [
            ("a %-5d", 0, Precision::Absent, Argument::Int),
            ("%#llx", 0, Precision::Absent, Argument::Long),
            ("%*.*f", 2, Precision::LastStar, Argument::Double),
            ("%*.12s", 1, Precision::Given(12), Argument::Text),
            ("100%%", 0, Precision::Absent, Argument::Nothing),
        ] {
            let (start, end) = (format.find('%').unwrap(), format.len());
            let due = Conversion { start, end, stars, precision, argument };
            assert_eq!(next_conversion(format.as_bytes(), 0), Some(due));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_conversion_lies_within_the_format(format in "[%.*0-9lsdn$ ]{0,30}", from in 0usize..40) {
            if let Some(found) = next_conversion(format.as_bytes(), from) {
                prop_assert!(from <= found.start && found.start < found.end && found.end <= format.len());
                prop_assert_eq!(format.as_bytes()[found.start], b'%');
            }
        }
    }
}
