//! The names that one function can see, and the layout of its registers and frame.

use foldhash::HashMap;

use super::{Result, Uses};
use crate::code::{Register, Slot};
use crate::module::symbols::{Symbol, Symbols};
use crate::ptx::{Space, Statement, Variable};

const MOST_REGISTERS: u32 = 1 << 20;
const MOST_FRAME_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy)]
pub enum Meaning<'a> {
    Register(Register),
    InFrame(Slot),
    Label(usize),
    BranchTargets(&'a [&'a str]),
    Symbol(Symbol),
}

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Meaning<'a>>,
    /// For `%r<4>`: the prefix, the first row and the count.
    families: Vec<(&'a str, u32, u32)>,
}

impl<'a> Scope<'a> {
    fn find(&self, name: &str) -> Option<Meaning<'a>> {
        let in_family = self.families.iter().find_map(|&(prefix, first, count)| {
            let number = name.strip_prefix(prefix)?.parse::<u32>().ok().filter(|&number| number < count)?;
            Some(Meaning::Register(Register(first + number)))
        });
        in_family.or_else(|| self.names.get(name).copied())
    }
}

pub struct Names<'a> {
    pub symbols: &'a Symbols<'a>,
    unit: usize,
    function: &'a str,
    /// In the order of their opening braces.
    scopes: Vec<Scope<'a>>,
    open: Vec<usize>,
    opened: usize,
    pub registers: u32,
    pub frame_size: u64,
    pub frame_align: u64,
    pub uses: Uses,
}

/// Each scope of a body, holding only its labels, which may be used before they appear.
fn scopes_with_labels<'a>(body: &'a [Statement<'a>], mut position: usize) -> Vec<Scope<'a>> {
    let (mut scopes, mut open) = (vec![Scope::default()], vec![0]);
    for statement in body {
        let names = &mut scopes[open[open.len() - 1]].names;
        match statement {
            Statement::OpenScope => {
                open.push(scopes.len());
                scopes.push(Scope::default());
            }
            Statement::CloseScope => _ = open.pop(),
            Statement::Label(name) => _ = names.insert(name, Meaning::Label(position)),
            Statement::BranchTargets(name, labels) => {
                names.insert(name, Meaning::BranchTargets(labels));
            }
            Statement::Instruction(_) => position += 1,
            Statement::Declare(_) => {}
        }
    }
    scopes
}

impl<'a> Names<'a> {
    pub fn new(
        symbols: &'a Symbols<'a>,
        unit: usize,
        function: &'a str,
        body: &'a [Statement<'a>],
        entry: usize,
    ) -> Self {
        Self {
            symbols,
            unit,
            function,
            scopes: scopes_with_labels(body, entry),
            open: vec![0],
            opened: 0,
            registers: Register::RESERVED,
            frame_size: 0,
            frame_align: 8,
            uses: Uses::default(),
        }
    }

    pub fn open_scope(&mut self) {
        self.opened += 1;
        self.open.push(self.opened);
    }

    pub fn close_scope(&mut self) {
        self.open.pop();
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        &mut self.scopes[self.open[self.open.len() - 1]]
    }

    pub fn declare(&mut self, variable: &Variable<'a>) -> Result<()> {
        match variable.space {
            Space::Register => self.declare_registers(variable),
            Space::Local | Space::Parameter => self.declare_in_frame(variable).map(drop),
            // The linker has placed these.
            Space::Global | Space::Constant | Space::Shared => Ok(()),
        }
    }

    fn declare_registers(&mut self, variable: &Variable<'a>) -> Result<()> {
        let first = self.registers;
        self.registers = first.saturating_add(variable.family.unwrap_or(1));
        if self.registers > MOST_REGISTERS {
            return Err(format!("`{}` has too many registers", self.function));
        }
        match variable.family {
            Some(count) => self.innermost().families.push((variable.name, first, count)),
            None => _ = self.innermost().names.insert(variable.name, Meaning::Register(Register(first))),
        }
        Ok(())
    }

    pub fn declare_in_frame(&mut self, variable: &Variable<'a>) -> Result<Slot> {
        let offset = self.frame_size.next_multiple_of(variable.align);
        self.frame_size = offset + variable.size;
        self.frame_align = self.frame_align.max(variable.align);
        if self.frame_size > MOST_FRAME_BYTES {
            return Err(format!("`{}` has too much local memory", self.function));
        }
        if variable.space == Space::Local {
            self.uses.local_size += variable.size;
        }
        let slot = Slot { offset: offset as usize, size: variable.size as usize };
        self.innermost().names.insert(variable.name, Meaning::InFrame(slot));
        Ok(slot)
    }

    pub fn find(&self, name: &'a str) -> Result<Meaning<'a>> {
        let local = self.open.iter().rev().find_map(|&scope| self.scopes[scope].find(name));
        let found = local.or_else(|| self.symbols.find(self.unit, self.function, name).map(Meaning::Symbol));
        found.ok_or_else(|| format!("`{name}` is not defined"))
    }
}
