//! The records that describe a strided section in `target update`.
//!
//! There is one for each dimension, outermost first, and a last one for the element. Up to clang 22
//! offsets count indices and the last record is `{0, 1, size}`. From 23 they count bytes and it is
//! `{0, size, 1}`.

use outboard_device::{Dimension, Shape};
use smallvec::SmallVec;

/// The most dimensions of a section.
const MAX_DIMENSIONS: usize = 32;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Record {
    offset: u64,
    count: u64,
    stride: u64,
}

/// `size` is the number of records, except that up to clang 22 an innermost length that is not a
/// constant replaces it by that length in bytes.
fn record_count(
    record: &impl Fn(usize) -> Record,
    size: u64,
    named_dimensions: impl Fn() -> usize,
) -> Option<usize> {
    let is_element = |Record { offset, count, stride }| offset == 0 && (count == 1 || stride == 1);
    // A dimension `[0:1]` looks like an old last record, but the records after it fit in its stride.
    let fits = |inner: usize, outer: usize| {
        let (inner, outer) = (record(inner), record(outer));
        inner.count > 0 && inner.stride > 0 && (inner.count - 1).saturating_mul(inner.stride) < outer.stride
    };
    let is_last = |&last: &usize| {
        let Record { offset, count, stride } = record(last);
        let ends_a_length =
            (offset, count) == (0, 1) && record(last - 1).count.checked_mul(stride) == Some(size);
        let count_goes_on = || {
            (last as u64 + 2..=MAX_DIMENSIONS as u64).contains(&size)
                && (last + 1..size as usize).all(|inner| fits(inner, last))
                && is_element(record(size as usize - 1))
        };
        (last as u64 + 1 == size && is_element(record(last))) || (ends_a_length && !count_goes_on())
    };
    let last = (1..=MAX_DIMENSIONS).find(is_last)?;
    // A length of a few bytes can pass for a count. The clause's text settles that.
    let is_doubtful = fits(last + 1, last);
    let named = is_doubtful.then(|| (named_dimensions().max(last)..=MAX_DIMENSIONS).find(is_last)).flatten();
    Some(named.unwrap_or(last) + 1)
}

/// The literal step of each dimension of a section, innermost first. `rows[i][1:3:2][2:n]` gives
/// `None` and 2.
fn steps(expression: &str) -> Vec<Option<u64>> {
    let (mut steps, mut depth, mut fields) = (Vec::new(), 0, Vec::new());
    for c in expression.chars() {
        match (c, depth) {
            ('[', 0) => fields = vec![String::new()],
            (']', 1) if steps.is_empty() && fields.len() == 1 => {}
            (']', 1) => steps.push(fields.get(2).and_then(|step| step.trim().parse().ok())),
            (':', 1) => fields.push(String::new()),
            _ => fields.last_mut().into_iter().for_each(|field| field.push(c)),
        }
        depth += i32::from(matches!(c, '[' | '(')) - i32::from(matches!(c, ']' | ')'));
    }
    steps.reverse();
    steps
}

/// Gives the offset of the section's first byte from its base, and its shape.
///
/// `has_byte_offsets` is asked only about one-byte elements, whose last record is the same in both forms.
pub fn decode(
    record: impl Fn(usize) -> Record,
    size: u64,
    expression: impl Fn() -> Option<String>,
    has_byte_offsets: impl FnOnce() -> bool,
) -> Option<(usize, Shape)> {
    let named_steps = || expression().map(|text| steps(&text)).unwrap_or_default();
    let count = record_count(&record, size, || named_steps().len())?;
    let dimensions: SmallVec<[Record; 4]> = (0..count - 1).rev().map(&record).collect();
    let last = record(count - 1);
    let element = last.count.checked_mul(last.stride)?;
    let outer_has_offset = dimensions[1..].iter().any(|outer| outer.offset > 0);
    let in_bytes = if element == 1 { outer_has_offset && has_byte_offsets() } else { last.stride == 1 };
    // An old record's stride is the step times the size of a row, while its offset counts rows. Only
    // the clause's text tells the two factors apart.
    let steps = if outer_has_offset && !in_bytes { named_steps() } else { Vec::new() };
    let mut offset: u64 = 0;
    for (level, dimension) in dimensions.iter().enumerate() {
        let step =
            steps.get(level).copied().flatten().filter(|&step| step > 0 && dimension.stride % step == 0);
        let unit = match level {
            _ if in_bytes => 1,
            0 => element,
            _ => dimension.stride / step.unwrap_or(1),
        };
        offset = offset.checked_add(dimension.offset.checked_mul(unit)?)?;
    }
    let both_sides = |&Record { count, stride, .. }: &Record| Dimension {
        count: count as usize,
        to_stride: stride as usize,
        from_stride: stride as usize,
    };
    Some((offset as usize, Shape::new(element as usize, dimensions.iter().map(both_sides))?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_literal_steps() {
        assert_eq!(steps("s[4].m[i[0]:f(a ? 1 : 2):3][2:n][1:2:k]"), [None, None, Some(3)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, ..crate::seeded() })]

        #[test]
        fn every_compiler_s_records_select_the_section(
            element in prop::sample::select(vec![1u64, 2, 4, 8, 12]),
            levels in prop::collection::vec((0u64..3, 1u64..4, 1u64..4), 1..5),
            form in 0..3,
        ) {
            let (in_bytes, length_is_variable) = (form == 0, form == 1);
            let (mut pitch, mut text, mut records) = (element, String::new(), Vec::new());
            let mut expected: Vec<u64> = (0..element).collect();
            for &(lower, count, step) in &levels {
                records.insert(0, Record { offset: lower * if in_bytes { pitch } else { 1 }, count, stride: step * pitch });
                text.insert_str(0, &format!("[{lower}:{count}:{step}]"));
                expected = (0..count).flat_map(|i| expected.iter().map(move |at| at + (lower + i * step) * pitch)).collect();
                pitch *= 10;
            }
            records.push(if in_bytes { Record { offset: 0, count: element, stride: 1 } } else { Record { offset: 0, count: 1, stride: element } });
            let size = if length_is_variable { levels[0].1 * element } else { records.len() as u64 };
            // What follows on the stack is often the records of the clause's next section.
            records.extend([Record { offset: 1, count: 2, stride: 2 * element }, Record { offset: 0, count: 1, stride: element }].repeat(20));

            let (offset, shape) = decode(|index| records[index], size, || Some(format!("a{text}")), || in_bytes).unwrap();
            let mut selected = Vec::new();
            shape.for_each(0, |at, _| selected.extend((0..shape.run()).map(|byte| (offset + at + byte) as u64)));
            prop_assert_eq!(selected, expected);
        }
    }
}
