//! PTX's scalar types.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Predicate,
    Unsigned,
    Signed,
    Float,
    BrainFloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    /// The untyped `.b` types count as unsigned.
    pub class: Class,
    pub bits: u32,
}

impl Type {
    pub const PREDICATE: Self = Self { class: Class::Predicate, bits: 1 };
    pub const U32: Self = Self { class: Class::Unsigned, bits: 32 };
    pub const U64: Self = Self { class: Class::Unsigned, bits: 64 };

    /// From a name such as `u32`, without its dot.
    pub fn named(name: &str) -> Option<Self> {
        let (class, bits) = match name.split_at_checked(1)? {
            ("p", "red") => return Some(Self::PREDICATE),
            ("b", "f16") => (Class::BrainFloat, "16"),
            ("b" | "u", bits) => (Class::Unsigned, bits),
            ("s", bits) => (Class::Signed, bits),
            ("f", bits) if bits != "8" => (Class::Float, bits),
            _ => return None,
        };
        Some(Self { class, bits: bits.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))? })
    }

    pub fn size(self) -> u64 {
        self.bits.div_ceil(8).into()
    }

    pub fn is_float(self) -> bool {
        matches!(self.class, Class::Float | Class::BrainFloat)
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    /// The bits of `raw` that this type has.
    #[inline]
    pub fn truncate(self, raw: u64) -> u64 {
        raw & (u64::MAX >> (64 - self.bits))
    }

    /// Those bits, extended by sign or by zero.
    #[inline]
    pub fn extend(self, raw: u64) -> u64 {
        let spare = 64 - self.bits;
        if self.is_signed() { ((raw << spare) as i64 >> spare) as u64 } else { self.truncate(raw) }
    }

    /// The integer that those bits stand for.
    #[inline]
    pub fn value(self, raw: u64) -> i128 {
        let extended = self.extend(raw);
        if self.is_signed() { (extended as i64).into() } else { extended.into() }
    }

    /// The nearest integer to `value` that this type has.
    pub fn saturate(self, value: i128) -> u64 {
        let least = if self.is_signed() { -(1 << (self.bits - 1)) } else { 0 };
        value.clamp(least, least + (1 << self.bits) - 1) as u64
    }
}
