//! A cubin's global constructors and destructors.
//!
//! NVIDIA's linker cannot build arrays of them. The compiler leaves a variable for each, which points
//! at it, and a kernel that runs an array which the host puts together.

use std::ffi::CString;

use object::{LittleEndian as LE, elf};

use crate::{Batch, Device, DeviceError, Launch, MemoryKind, Module, Op, Result, Route, image};

const POINTER: usize = size_of::<u64>();

/// The variables of one list, in order of priority.
pub struct List {
    /// `init` or `fini`.
    kind: &'static str,
    variables: Vec<CString>,
}

impl List {
    /// In the order of [`crate::Phase`].
    pub fn both_in(image: &[u8]) -> [Self; 2] {
        ["init", "fini"].map(|kind| Self::find(kind, image))
    }

    fn find(kind: &'static str, image: &[u8]) -> Self {
        let prefix = format!("__{kind}_array_object_");
        let mut found: Vec<(u32, CString)> = Vec::new();
        if let Ok(symbols) =
            image::sections(image).and_then(|sections| sections.symbols(LE, image, elf::SHT_SYMTAB))
        {
            let names = symbols.iter().filter_map(|symbol| symbols.symbol_name(LE, symbol).ok());
            found.extend(names.filter(|name| name.starts_with(prefix.as_bytes())).filter_map(|name| {
                Some((str::from_utf8(name).ok()?.rsplit('_').next()?.parse().ok()?, CString::new(name).ok()?))
            }));
        }
        found.sort_by_key(|&(priority, _)| priority);
        Self { kind, variables: found.into_iter().map(|(_, name)| name).collect() }
    }

    pub fn run(&self, device: &dyn Device, module: Module) -> Result<()> {
        if self.variables.is_empty() {
            return Ok(());
        }
        let named = |name: String| CString::new(name).expect("made of constants");
        let missing =
            |name: &CString| DeviceError::Failed(format!("the image lacks {}", name.to_string_lossy()));
        let address = |name: &CString| {
            device.variable(module, name)?.map(|variable| variable.address).ok_or_else(|| missing(name))
        };
        let runner = named(format!("nvptx$device${}", self.kind));
        let kernel = device.kernel(module, &runner)?.ok_or_else(|| missing(&runner))?;
        let pointers = self.variables.iter().map(address).collect::<Result<Vec<_>>>()?;
        let [start, end] =
            ["start", "end"].map(|bound| address(&named(format!("__{}_array_{bound}", self.kind))));
        let (start, end, bytes) = (start?, end?, pointers.len() * POINTER);

        let array = device.allocate(MemoryKind::Device, bytes)?;
        let mut batch = Batch {
            launch: Launch { kernel, teams: [1; 3], threads: [1; 3], ..Launch::default() },
            ..Batch::default()
        };
        for (to, from) in (array..).step_by(POINTER).zip(pointers) {
            batch.copy(Route::DeviceToDevice, to, from, POINTER);
        }
        // LLVM's loop over destructors skips a list whose last entry is at its start. It finds entries
        // from the end and only compares with the start, so a byte of slack makes it run a list of one.
        let slack = u64::from(self.kind == "fini" && self.variables.len() == 1);
        batch.ops.extend([
            Op::Write { to: start, value: array - slack },
            Op::Write { to: end, value: array + bytes as u64 },
            Op::Launch,
        ]);
        // SAFETY: the batch uses only the module's variables and the array, which outlives it.
        unsafe {
            let outcome = device.run(&batch);
            device.free(MemoryKind::Device, array, bytes);
            outcome
        }
    }
}
