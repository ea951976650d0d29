//! Links PTX units into a module that is ready to run.

mod kernel;
pub(crate) mod symbols;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;

pub use crate::code::Slot;
use crate::code::{CODE_WINDOW, Function, Instruction, Op, WINDOW_SIZE};
use crate::decode;
use crate::memory::{AddressSpace, Allocation, Budget, Owner};
use crate::ptx::Unit;
pub use kernel::Kernel;
use symbols::{FUNCTION_SPACING, Symbols};

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("no room for the variable `{0}`")]
    OutOfMemory(String),
    #[error("{0}")]
    Invalid(String),
}

/// A module's variables, which are freed with it.
pub(crate) struct Variables {
    space: Arc<AddressSpace>,
    all: Vec<Arc<Allocation>>,
    by_name: HashMap<String, Arc<Allocation>>,
}

impl Variables {
    fn free(&self) {
        self.all.iter().for_each(|variable| self.space.free(variable));
    }
}

impl Drop for Variables {
    fn drop(&mut self) {
        self.free();
    }
}

pub struct Module {
    pub(crate) code: Vec<Instruction>,
    pub(crate) functions: Vec<Function>,
    /// Where dynamic shared memory starts. Every kernel uses the one layout.
    pub(crate) static_shared_size: usize,
    code_base: u64,
    kernels: Vec<Arc<Kernel>>,
    variables: Variables,
    texts: Vec<String>,
}

impl Module {
    /// Resolves names across `units`, allocates and initialises the variables, and decodes the code.
    pub fn link(
        units: &[Unit],
        space: &Arc<AddressSpace>,
        owner: Owner,
        budget: &Arc<Budget>,
    ) -> Result<Self, LinkError> {
        // Code addresses differ between modules, so that a pointer from another one is caught.
        static MODULES: AtomicU64 = AtomicU64::new(0);
        let code_base = CODE_WINDOW + u64::from(MODULES.fetch_add(1, Relaxed) as u16) * WINDOW_SIZE;

        let mut variables = Variables { space: space.clone(), all: Vec::new(), by_name: HashMap::default() };
        let symbols = Symbols::resolve(units, code_base, &mut variables, owner, budget)?;
        let mut code = Vec::new();
        let (mut functions, mut uses) = (Vec::new(), Vec::new());
        for index in 0..symbols.functions.len() {
            let (function, used) =
                decode::function(&symbols, index, &mut code).map_err(LinkError::Invalid)?;
            functions.push(function);
            uses.push(used);
        }
        Ok(Self {
            kernels: kernel::describe_all(&symbols, &functions, &uses),
            static_shared_size: symbols.static_shared_size as usize,
            texts: units.iter().map(|unit| unit.text.to_owned()).collect(),
            code,
            functions,
            code_base,
            variables,
        })
    }

    pub fn kernels(&self) -> &[Arc<Kernel>] {
        &self.kernels
    }

    pub fn variable(&self, name: &str) -> Option<&Allocation> {
        self.variables.by_name.get(name).map(Arc::as_ref)
    }

    /// Frees the variables now, even if kernels are still running.
    pub fn unload(&self) {
        self.variables.free();
    }

    /// Describes each instruction that would fail if it were reached.
    pub fn unsupported_instructions(&self) -> impl Iterator<Item = String> {
        self.code.iter().enumerate().filter_map(|(position, instruction)| match &instruction.op {
            Op::Unsupported(reason) => Some(format!("{reason}, {}", self.describe(position))),
            _ => None,
        })
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<usize> {
        let offset = address.checked_sub(self.code_base).filter(|offset| offset % FUNCTION_SPACING == 0)?;
        Some((offset / FUNCTION_SPACING) as usize).filter(|&index| index < self.functions.len())
    }

    /// Where an instruction came from, in words.
    pub(crate) fn describe(&self, position: usize) -> String {
        let function = &self.functions[self.functions.partition_point(|f| f.entry <= position) - 1];
        let line = self.code[position].line;
        let text = self.texts[function.unit].lines().nth(line as usize - 1).unwrap_or_default();
        let words: Vec<&str> = text.split_whitespace().collect();
        format!("in `{}` at PTX line {line}: {}", function.name, words.join(" "))
    }
}
