//! The kinds of device that a program can be built for.

use std::fmt;
use std::str::FromStr;

/// Earlier GPUs cannot have one thread of a warp wait for another.
const OLDEST_SM: u32 = 70;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    Cpu,
    /// A name such as `sm_90`.
    Nvidia(String),
    /// A name such as `gfx90a` or `gfx90a:xnack+`.
    Amd(String),
}

impl Arch {
    pub(crate) fn gpu_triple(&self) -> Option<&'static str> {
        match self {
            Self::Cpu => None,
            Self::Nvidia(_) => Some(crate::nvidia::TRIPLE),
            Self::Amd(_) => Some(crate::amd::TRIPLE),
        }
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ":+-".contains(c);
        if ["cpu", "host", "x86_64", "x86-64"].contains(&&*name) {
            Ok(Self::Cpu)
        } else if let Some(version) = name.strip_prefix("sm").map(|rest| rest.trim_start_matches(['_', '-']))
            && let digits = version.strip_suffix(['a', 'f']).unwrap_or(version)
            && let Ok(number) = digits.parse::<u32>()
            && number.to_string() == digits
        {
            let is_supported = number >= OLDEST_SM;
            is_supported
                .then(|| Self::Nvidia(format!("sm_{version}")))
                .ok_or(format!("the oldest supported is sm_{OLDEST_SM}"))
        } else if name.strip_prefix("gfx").is_some_and(|rest| rest.len() >= 3 && rest.chars().all(is_plain)) {
            Ok(Self::Amd(name))
        } else {
            Err("expected cpu, an NVIDIA GPU such as sm_90, or an AMD GPU such as gfx90a".into())
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => formatter.write_str("cpu"),
            Self::Nvidia(name) | Self::Amd(name) => formatter.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn takes_names_as_people_type_them() {
        for (typed, name) in
            [(" CPU", "cpu"), ("SM90", "sm_90"), ("sm_100a\r", "sm_100a"), ("GFX90A:xnack+", "gfx90a:xnack+")]
        {
            assert_eq!(typed.parse::<Arch>().unwrap().to_string(), name);
        }
        for refused in ["", "sm_", "sm_60", "sm_+90", "gfx", "gfx90a -w", "h100"] {
            assert!(refused.parse::<Arch>().is_err(), "{refused}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_accepted_name_is_one_word_and_reads_back(text in "(sm_?|gfx)[0-9a: +*]{0,5}|\\PC{0,5}") {
            if let Ok(arch) = text.parse::<Arch>() {
                prop_assert!(crate::config::survives_the_shell(&arch.to_string()));
                prop_assert_eq!(arch.to_string().parse(), Ok(arch));
            }
        }
    }
}
