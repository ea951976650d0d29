//! Which GPUs a code object runs on: a processor, and how `sramecc` and `xnack` must be set.

use std::fmt;

/// The low byte of the ELF flags, for each processor since gfx9.
pub const PROCESSORS: &[(u8, &str)] = &[
    (0x2c, "gfx900"),
    (0x2d, "gfx902"),
    (0x2e, "gfx904"),
    (0x2f, "gfx906"),
    (0x30, "gfx908"),
    (0x31, "gfx909"),
    (0x32, "gfx90c"),
    (0x33, "gfx1010"),
    (0x34, "gfx1011"),
    (0x35, "gfx1012"),
    (0x36, "gfx1030"),
    (0x37, "gfx1031"),
    (0x38, "gfx1032"),
    (0x39, "gfx1033"),
    (0x3d, "gfx1035"),
    (0x3e, "gfx1034"),
    (0x3f, "gfx90a"),
    (0x40, "gfx940"),
    (0x41, "gfx1100"),
    (0x42, "gfx1013"),
    (0x43, "gfx1150"),
    (0x44, "gfx1103"),
    (0x45, "gfx1036"),
    (0x46, "gfx1101"),
    (0x47, "gfx1102"),
    (0x48, "gfx1200"),
    (0x49, "gfx1250"),
    (0x4a, "gfx1151"),
    (0x4b, "gfx941"),
    (0x4c, "gfx942"),
    (0x4e, "gfx1201"),
    (0x4f, "gfx950"),
    (0x51, "gfx9-generic"),
    (0x52, "gfx10-1-generic"),
    (0x53, "gfx10-3-generic"),
    (0x54, "gfx11-generic"),
    (0x55, "gfx1152"),
    (0x58, "gfx1153"),
    (0x59, "gfx12-generic"),
    (0x5a, "gfx1251"),
    (0x5f, "gfx9-4-generic"),
];

/// Each feature with the place of its two bits in the flags.
const FEATURES: [(&str, u32); 2] = [("sramecc", 10), ("xnack", 8)];

/// The versions of code objects whose hidden arguments the back end can fill in.
pub const VERSIONS: std::ops::RangeInclusive<u8> = 5..=6;

/// What the ELF header of a code object says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct AmdTarget {
    pub flags: u32,
    pub version: u8,
}

impl AmdTarget {
    fn processor(self) -> Option<&'static str> {
        PROCESSORS.iter().find(|(number, _)| *number == self.flags as u8).map(|(_, name)| *name)
    }

    /// Such as `xnack+`, for each feature that the code is not indifferent to.
    fn demands(self) -> impl Iterator<Item = String> {
        FEATURES.into_iter().filter_map(move |(name, shift)| match self.flags >> shift & 3 {
            2 => Some(format!("{name}-")),
            3 => Some(format!("{name}+")),
            _ => None,
        })
    }

    /// How well the code suits an instruction set such as `gfx90a:sramecc+:xnack-`; higher is better.
    pub fn rank(self, isa: &str) -> Option<u32> {
        let (processor, parts) = (self.processor()?, || isa.split(':'));
        let is_met = |demand: String| parts().any(|part| part == demand);
        (parts().next() == Some(processor) && self.demands().all(is_met)).then(|| {
            u32::from(VERSIONS.contains(&self.version)) << 3
                | u32::from(!processor.ends_with("generic")) << 2
                | self.demands().count() as u32
        })
    }
}

impl fmt::Display for AmdTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.processor() {
            Some(name) => f.write_str(name)?,
            None => write!(f, "unknown ({:#04x})", self.flags as u8)?,
        }
        self.demands().try_for_each(|demand| write!(f, ":{demand}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(flags: u32, isa: &str) -> Option<u32> {
        AmdTarget { flags, version: 5 }.rank(isa)
    }

    #[test]
    fn a_feature_matters_only_if_the_code_demands_it() {
        let (any, without_xnack, with_both) = (0x53F, 0x63F, 0xF3F);
        let (usual, paging) = ("gfx90a:sramecc+:xnack-", "gfx90a:sramecc+:xnack+");
        assert!(rank(without_xnack, usual) > rank(any, usual) && rank(any, usual).is_some());
        assert!(rank(with_both, paging) > rank(any, paging) && rank(any, paging).is_some());
        assert_eq!((rank(without_xnack, paging), rank(with_both, usual)), (None, None));
        assert_eq!((rank(any, "gfx908:sramecc+:xnack-"), rank(with_both, "gfx90a")), (None, None));
        assert_eq!(AmdTarget { flags: 0xB3F, version: 6 }.to_string(), "gfx90a:sramecc-:xnack+");
    }

    #[test]
    fn exact_and_loadable_code_comes_first() {
        assert!(rank(0x41, "gfx1100") > rank(0x0100_0054, "gfx11-generic"));
        assert!(rank(0x0100_0054, "gfx11-generic") > AmdTarget { flags: 0x41, version: 4 }.rank("gfx1100"));
    }
}
