//! What the compiler says of each kernel, in a code object's notes. No input makes this panic.

use object::LittleEndian as LE;
use serde::Deserialize;

use crate::image;

const NT_AMDGPU_METADATA: u32 = 32;
/// Far beyond what a compiler makes, and small enough to allocate.
const MOST_ARGUMENT_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Note {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<KernelMetadata>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct KernelMetadata {
    #[serde(rename = ".name")]
    pub name: String,
    /// The name of its descriptor.
    #[serde(rename = ".symbol")]
    pub symbol: String,
    #[serde(rename = ".args", default)]
    pub arguments: Vec<Argument>,
    #[serde(rename = ".kernarg_segment_size")]
    pub argument_bytes: usize,
    #[serde(rename = ".kernarg_segment_align")]
    pub argument_alignment: u64,
    #[serde(rename = ".group_segment_fixed_size")]
    pub shared_bytes: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    pub private_bytes: u32,
    #[serde(rename = ".uses_dynamic_stack", default)]
    pub has_dynamic_stack: bool,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub thread_limit: u32,
    #[serde(rename = ".wavefront_size")]
    pub wavefront: u32,
    #[serde(rename = ".vgpr_count")]
    pub vector_registers: u32,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Argument {
    #[serde(rename = ".offset")]
    pub offset: usize,
    #[serde(rename = ".size")]
    pub bytes: usize,
    /// Such as `by_value` or `hidden_block_count_x`.
    #[serde(rename = ".value_kind")]
    pub kind: String,
}

impl KernelMetadata {
    /// The arguments that the caller gives, as against the hidden ones.
    pub fn explicit(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"))
    }

    fn is_sound(&self) -> bool {
        let fits =
            |argument: &Argument| argument.offset.saturating_add(argument.bytes) <= self.argument_bytes;
        self.argument_bytes <= MOST_ARGUMENT_BYTES
            && self.arguments.iter().all(fits)
            && matches!(self.wavefront, 32 | 64)
            && !self.symbol.contains('\0')
    }
}

fn parse(note: &[u8]) -> Result<Vec<KernelMetadata>, String> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(note);
    reader.set_max_depth(16);
    let Note { kernels } = Note::deserialize(&mut reader).map_err(|error| error.to_string())?;
    match kernels.iter().find(|kernel| !kernel.is_sound()) {
        Some(kernel) => Err(format!("what it says of {} is impossible", kernel.name)),
        None => Ok(kernels),
    }
}

/// Code that was linked from several parts has a note for each.
pub fn kernels(code_object: &[u8]) -> Result<Vec<KernelMetadata>, String> {
    use object::read::elf::SectionHeader;
    let read = || -> Result<_, Box<dyn std::error::Error>> {
        let mut kernels = Vec::new();
        for section in image::sections(code_object)?.iter() {
            for note in section.notes(LE, code_object)?.into_iter().flatten() {
                let note = note?;
                if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                    kernels.extend(parse(note.desc())?);
                }
            }
        }
        Ok(kernels)
    };
    read().map_err(|cause| format!("its kernel metadata is damaged ({cause})"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn note(argument_bytes: usize) -> Vec<u8> {
        let arguments = [(0, "by_value"), (8, "hidden_heap_v1")]
            .map(|(offset, kind)| json!({ ".offset": offset, ".size": 8, ".value_kind": kind }));
        let kernel = json!({
            ".name": "k", ".symbol": "k.kd", ".args": arguments, ".kernarg_segment_size": argument_bytes,
            ".kernarg_segment_align": 8, ".group_segment_fixed_size": 4, ".private_segment_fixed_size": 0,
            ".max_flat_workgroup_size": 256, ".wavefront_size": 64, ".vgpr_count": 3, ".unheard_of": [1, {}],
        });
        rmp_serde::to_vec(&json!({ "amdhsa.version": [1, 2], "amdhsa.kernels": [kernel] })).unwrap()
    }

    #[test]
    fn arguments_must_lie_in_their_segment() {
        let kernel = &parse(&note(16)).unwrap()[0];
        assert_eq!((kernel.explicit().count(), kernel.arguments.len(), kernel.shared_bytes), (1, 2, 4));
        assert!(parse(&note(15)).is_err() && parse(&note(1 << 40)).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_note_is_refused_or_sound(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
            let mut bytes = note(16);
            edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            prop_assert!(parse(&bytes).iter().flatten().all(KernelMetadata::is_sound));
            prop_assert!(kernels(&bytes).is_err());
        }
    }
}
