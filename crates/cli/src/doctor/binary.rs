//! What an executable or a shared library holds for offloading, read without running it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::read::elf::ElfFile64;
use object::{Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol};
use outboard_device::image;
use outboard_runtime::{EntryKind, entries};

const CONTAINER_MAGIC: [u8; 4] = [0x10, 0xff, 0x10, 0xad];

pub struct Binary {
    pub images: Vec<&'static [u8]>,
    /// `None` if the table is damaged.
    pub entries: Option<Vec<EntryKind>>,
    pub layout: &'static str,
    pub clang: Option<u32>,
    pub is_outboard: bool,
}

/// The images in a run of LLVM's offload containers. One that is damaged is given as it is.
fn images(mut section: &[u8]) -> Vec<&[u8]> {
    let mut images = Vec::new();
    while let Some(start) = section.windows(CONTAINER_MAGIC.len()).position(|word| word == CONTAINER_MAGIC) {
        let container = &section[start..];
        let field =
            |at: usize| container.get(at..)?.first_chunk().map(|word| u64::from_le_bytes(*word) as usize);
        let parts = || {
            let entry = field(16)?;
            let image =
                container.get(field(entry.checked_add(24)?)?..)?.get(..field(entry.checked_add(32)?)?)?;
            Some((image, container.get(field(8).filter(|&size| size > 0)?..)?))
        };
        let (image, rest) = parts().unwrap_or((container, &[]));
        images.push(image);
        section = rest;
    }
    images
}

/// The table of entries, with a stand-in for each address that the loader would fill in.
fn entry_table(file: &ElfFile64<LittleEndian>) -> Vec<u8> {
    let section =
        ["llvm_offload_entries", "omp_offloading_entries"].iter().find_map(|name| file.section_by_name(name));
    let Some(section) = section else { return Vec::new() };
    let mut table = section.data().unwrap_or_default().to_vec();
    for (address, _) in file.dynamic_relocations().into_iter().flatten() {
        let word = table
            .get_mut(address.wrapping_sub(section.address()) as usize..)
            .and_then(<[u8]>::first_chunk_mut);
        word.into_iter().for_each(|word| *word = address.to_le_bytes());
    }
    table
}

impl Binary {
    pub fn read(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a plain file");
        let opened = std::fs::File::open(path)?;
        // SAFETY: the file is only read. It stays mapped to the end, since the runtime keeps the images.
        let bytes: &'static [u8] = Box::leak(Box::new(unsafe { memmap2::Mmap::map(&opened) }?));
        ensure!(!bytes.starts_with(b"#!"), "it is a script; name the program that it starts");
        let file =
            ElfFile64::<LittleEndian>::parse(bytes).ok().context("it is not a whole 64-bit ELF file")?;
        ensure!(
            file.architecture() == Architecture::X86_64,
            "it is for {:?}, and Outboard runs on x86-64",
            file.architecture()
        );
        ensure!(
            file.kind() != object::ObjectKind::Relocatable,
            "it is an object file; name the linked program"
        );
        let section = file.section_by_name(".llvm.offloading").and_then(|section| section.data().ok());
        let table = entry_table(&file);
        Ok(Self {
            images: images(section.unwrap_or_default()),
            entries: entries::parse(&table).map(|entries| entries.iter().map(|entry| entry.kind).collect()),
            layout: if entries::has_new_layout(&table) { "clang 20 and later" } else { "clang 19" },
            clang: image::clang_version(bytes),
            is_outboard: file
                .dynamic_symbols()
                .any(|symbol| symbol.is_definition() && symbol.name() == Ok("outboard_version")),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn container(image: &[u8]) -> Vec<u8> {
        let (size, length) = (72 + image.len() as u64, image.len() as u64);
        let words = [size, 32, 40, 0, 0, 0, 72, length].map(u64::to_le_bytes).concat();
        [&CONTAINER_MAGIC[..], &[1, 0, 0, 0], &words, image, &[0; 3]].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn finds_each_image_and_survives_damage(held: Vec<Vec<u8>>, at: prop::sample::Index, byte: u8) {
            let mut section: Vec<u8> = held.iter().flat_map(|image| container(image)).chain([0]).collect();
            prop_assert_eq!(images(&section), held.iter().collect::<Vec<_>>());
            *at.get_mut(&mut section) = byte;
            prop_assert!(images(&section).len() <= held.len());
        }
    }
}
