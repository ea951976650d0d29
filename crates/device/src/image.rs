//! What a device image is for, read from its own bytes. No input makes these calls panic.

use std::fmt;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};

use crate::hsa::target::AmdTarget;

pub(crate) type Header = FileHeader64<LE>;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Target {
    /// A shared object for the machine that Outboard was built for.
    HostCpu,
    /// A cubin; `sm` is 90 for sm_90, and `needs_cuda` the oldest major version of the driver that loads it.
    Nvidia {
        sm: u32,
        needs_cuda: u32,
    },
    Amd(AmdTarget),
    /// An ELF file for some other processor.
    OtherElf {
        machine: u16,
    },
    Bitcode,
    Ptx,
    SpirV,
    Damaged {
        cause: String,
    },
}

impl Target {
    pub fn of(image: &[u8]) -> Self {
        match image {
            [0x7f, b'E', b'L', b'F', ..] => {
                elf_target(image).unwrap_or_else(|cause| Self::Damaged { cause: cause.to_string() })
            }
            [b'B', b'C', 0xc0, 0xde, ..] | [0xde, 0xc0, 0x17, 0x0b, ..] => Self::Bitcode,
            [0x03, 0x02, 0x23, 0x07, ..] => Self::SpirV,
            [b'/', b'/', ..] => Self::Ptx,
            [] => Self::Damaged { cause: "it is empty".into() },
            _ => Self::Damaged {
                cause: format!(
                    "it starts with the bytes {:02x?}, not an ELF header",
                    &image[..image.len().min(4)]
                ),
            },
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HostCpu => write!(f, "an image for x86-64 CPUs"),
            Self::Nvidia { sm, .. } => write!(f, "an image for NVIDIA sm_{sm} GPUs"),
            Self::Amd(target) => write!(f, "an image for AMD {target} GPUs"),
            Self::OtherElf { machine } => match *machine {
                elf::EM_AARCH64 => write!(f, "an image for AArch64 CPUs"),
                elf::EM_PPC64 => write!(f, "an image for PowerPC CPUs"),
                elf::EM_RISCV => write!(f, "an image for RISC-V CPUs"),
                elf::EM_S390 => write!(f, "an image for s390x CPUs"),
                _ => write!(f, "an image for an unknown architecture (ELF machine {machine})"),
            },
            Self::Bitcode => {
                write!(f, "LLVM bitcode, which needs a JIT compiler (built with -fopenmp-target-jit)")
            }
            Self::Ptx => write!(f, "PTX text that was not assembled into a cubin"),
            Self::SpirV => write!(f, "a SPIR-V module"),
            Self::Damaged { cause } => write!(f, "a damaged image ({cause})"),
        }
    }
}

fn elf_target(image: &[u8]) -> Result<Target, Box<dyn std::error::Error>> {
    if let [_, _, _, _, _, elf::ELFDATA2MSB, rest @ ..] = image
        && let Some(&[high, low]) = rest.get(12..14)
    {
        return Ok(Target::OtherElf { machine: u16::from_be_bytes([high, low]) });
    }
    let header = Header::parse(image)?;
    // A driver or the dynamic loader would read past the end of a file that was cut short.
    for segment in header.program_headers(LE, image)? {
        segment.data(LE, image).map_err(|()| "a segment lies outside the file")?;
    }
    let (machine, flags) = (header.e_machine(LE), header.e_flags(LE));
    for section in header.sections(LE, image)?.iter() {
        // Cubins have processor-specific sections that take no room in the file.
        if section.sh_type(LE) < elf::SHT_LOPROC {
            section.data(LE, image)?;
        }
    }
    Ok(match machine {
        elf::EM_X86_64 if header.e_type(LE) == elf::ET_DYN => Target::HostCpu,
        elf::EM_X86_64 => return Err("it is not a linked shared object".into()),
        // CUDA 13 moved the processor number up a byte, as 12.8 had for sm_100 and later.
        EM_CUDA if header.e_ident.abi_version >= 8 => Target::Nvidia {
            sm: flags >> 8 & 0xff,
            needs_cuda: if flags >> 8 & 0xff < 100 { 13 } else { 12 },
        },
        EM_CUDA => Target::Nvidia { sm: flags & 0xff, needs_cuda: 12 },
        elf::EM_AMDGPU => {
            Target::Amd(AmdTarget { flags, version: header.e_ident.abi_version.saturating_add(2) })
        }
        _ => Target::OtherElf { machine },
    })
}

const EM_CUDA: u16 = 190;

pub(crate) fn sections(image: &[u8]) -> object::Result<SectionTable<'_, Header>> {
    Header::parse(image)?.sections(LE, image)
}

/// The newest major version of clang that the image's comments name.
pub fn clang_version(image: &[u8]) -> Option<u32> {
    let (_, comments) = sections(image).ok()?.section_by_name(LE, b".comment")?;
    String::from_utf8_lossy(comments.data(LE, image).ok()?)
        .split("clang version ")
        .skip(1)
        .filter_map(|version| version.split('.').next()?.parse().ok())
        .max()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn header(machine: u16, abi_version: u8, flags: u32) -> Vec<u8> {
        let mut bytes = vec![0; 64];
        bytes[..9].copy_from_slice(&[0x7f, b'E', b'L', b'F', 2, 1, 1, 0, abi_version]);
        bytes[16] = elf::ET_DYN as u8;
        bytes[18..20].copy_from_slice(&machine.to_le_bytes());
        bytes[48..52].copy_from_slice(&flags.to_le_bytes());
        bytes
    }

    #[test]
    fn reads_the_processor_from_the_header() {
        assert_eq!(Target::of(&header(62, 0, 0)), Target::HostCpu);
        assert_eq!(Target::of(&header(190, 7, 0x5A_055A)), Target::Nvidia { sm: 90, needs_cuda: 12 });
        assert_eq!(Target::of(&header(190, 8, 0x600_5A04)), Target::Nvidia { sm: 90, needs_cuda: 13 });
        assert_eq!(Target::of(&header(224, 4, 0x53F)), Target::Amd(AmdTarget { flags: 0x53F, version: 6 }));
        assert_eq!(Target::of(&header(183, 0, 0)).to_string(), "an image for AArch64 CPUs");
        assert_eq!(Target::of(b"BC\xc0\xde...."), Target::Bitcode);
    }

    #[test]
    fn a_file_cut_short_is_damaged() {
        let whole = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        assert_eq!(Target::of(&whole), Target::HostCpu);
        for length in [0, 3, 20, 64, whole.len() / 2, whole.len() - 1] {
            assert!(matches!(Target::of(&whole[..length]), Target::Damaged { .. }), "{length} bytes");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_header_gets_a_description(edits in prop::collection::vec((4usize..256, any::<u8>()), 0..24)) {
            let mut image = header(62, 0, 0);
            image.resize(256, 0);
            edits.into_iter().for_each(|(at, byte)| image[at] = byte);
            prop_assert!(Target::of(&image).to_string().contains("image"));
            prop_assert_eq!(clang_version(&image), None);
        }
    }
}
