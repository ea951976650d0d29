//! Gives each module-level name one meaning and a place.

use std::sync::Arc;

use foldhash::HashMap;

use super::{LinkError, Variables};
use crate::code::Storage;
use crate::decode::literal_bits;
use crate::memory::{Budget, Kind, Owner, Request};
use crate::ptx::{Function, Initial, Linkage, Space, Statement, Unit, Variable};

pub const FUNCTION_SPACING: u64 = 16;
/// All kernels of a module share one layout, so this is well above what one of them can use.
const MOST_SHARED_BYTES: u64 = 1 << 24;

#[derive(Clone, Copy)]
pub enum Symbol {
    Function(usize),
    Global { address: u64 },
    Shared { offset: u64, size: u64 },
}

#[derive(Clone, Copy)]
enum Definition<'a> {
    Function(&'a Function<'a>),
    Variable(&'a Variable<'a>),
}

/// The range in which a name has its meaning.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope<'a> {
    Module,
    Unit(usize),
    Function(usize, &'a str),
}

struct Candidate<'a> {
    unit: usize,
    scope: Scope<'a>,
    name: &'a str,
    linkage: Linkage,
    definition: Definition<'a>,
}

/// Every definition in a unit, with those inside functions that outlive a call.
fn candidates<'a>(index: usize, unit: &'a Unit<'a>) -> Vec<Candidate<'a>> {
    let mut found = Vec::new();
    let mut add = |name, linkage, definition, within: Option<&'a str>| {
        let outer = if linkage == Linkage::Internal { Scope::Unit(index) } else { Scope::Module };
        let scope = within.map_or(outer, |function| Scope::Function(index, function));
        found.push(Candidate { unit: index, scope, name, linkage, definition });
    };
    for variable in &unit.variables {
        if variable.linkage != Linkage::External || is_dynamic_shared(variable) {
            add(variable.name, variable.linkage, Definition::Variable(variable), None);
        }
    }
    for function in &unit.functions {
        let Some(body) = &function.body else { continue };
        add(function.name, function.linkage, Definition::Function(function), None);
        for statement in body {
            if let Statement::Declare(variable) = statement
                && matches!(variable.space, Space::Shared | Space::Global | Space::Constant)
            {
                add(variable.name, Linkage::Internal, Definition::Variable(variable), Some(function.name));
            }
        }
    }
    found
}

fn is_dynamic_shared(variable: &Variable) -> bool {
    variable.space == Space::Shared && variable.linkage == Linkage::External && variable.size == 0
}

/// The definitions that win: a strong one, or else the first weak one.
fn winners<'a>(units: &'a [Unit<'a>]) -> Result<Vec<Candidate<'a>>, LinkError> {
    let mut winners: Vec<Candidate> = Vec::new();
    let mut positions = HashMap::default();
    for candidate in units.iter().enumerate().flat_map(|(index, unit)| candidates(index, unit)) {
        let position = *positions.entry((candidate.scope, candidate.name)).or_insert(winners.len());
        let is_strong =
            |candidate: &Candidate| matches!(candidate.linkage, Linkage::Visible | Linkage::Internal);
        match winners.get_mut(position) {
            None => winners.push(candidate),
            Some(_) if !is_strong(&candidate) => {}
            Some(earlier) if !is_strong(earlier) => *earlier = candidate,
            Some(_) => return Err(LinkError::Invalid(format!("`{}` is defined twice", candidate.name))),
        }
    }
    Ok(winners)
}

pub struct Symbols<'a> {
    table: HashMap<(Scope<'a>, &'a str), Symbol>,
    /// Each function with the index of its unit.
    pub functions: Vec<(usize, &'a Function<'a>)>,
    /// The functions whose address is in some variable's initialiser.
    pub stored_functions: Vec<usize>,
    pub static_shared_size: u64,
    code_base: u64,
}

impl<'a> Symbols<'a> {
    pub(super) fn resolve(
        units: &'a [Unit<'a>],
        code_base: u64,
        variables: &mut Variables,
        owner: Owner,
        budget: &Arc<Budget>,
    ) -> Result<Self, LinkError> {
        let mut symbols = Self {
            table: HashMap::default(),
            functions: Vec::new(),
            stored_functions: Vec::new(),
            static_shared_size: 0,
            code_base,
        };
        let (mut globals, mut shared) = (Vec::new(), Vec::new());
        for Candidate { unit, scope, name, definition, .. } in winners(units)? {
            match definition {
                Definition::Function(function) => {
                    symbols.table.insert((scope, name), Symbol::Function(symbols.functions.len()));
                    symbols.functions.push((unit, function));
                }
                Definition::Variable(variable) if variable.space == Space::Shared => {
                    shared.push((scope, variable))
                }
                Definition::Variable(variable) => {
                    let kind = Kind::Variable { constant: variable.space == Space::Constant };
                    let request = Request { kind, owner, len: variable.size, align: variable.align, budget };
                    let allocation = variables.space.allocate(request);
                    let allocation = allocation.ok_or_else(|| LinkError::OutOfMemory(name.into()))?;
                    symbols.table.insert((scope, name), Symbol::Global { address: allocation.start });
                    if scope == Scope::Module || !variables.by_name.contains_key(name) {
                        variables.by_name.insert(name.into(), allocation.clone());
                    }
                    variables.all.push(allocation);
                    globals.push((unit, variable));
                }
            }
        }
        symbols.lay_out_shared(shared)?;
        symbols.add_aliases(units);
        for ((unit, variable), allocation) in globals.into_iter().zip(&variables.all) {
            allocation.initialize(&symbols.initial_bytes(unit, variable)?);
        }
        Ok(symbols)
    }

    fn lay_out_shared(&mut self, variables: Vec<(Scope<'a>, &'a Variable)>) -> Result<(), LinkError> {
        let (dynamic, fixed): (Vec<_>, Vec<_>) =
            variables.into_iter().partition(|(_, v)| is_dynamic_shared(v));
        let mut end = 0u64;
        for (scope, variable) in fixed {
            let offset = end.next_multiple_of(variable.align);
            self.table.insert((scope, variable.name), Symbol::Shared { offset, size: variable.size });
            end = offset + variable.size;
        }
        self.static_shared_size =
            end.next_multiple_of(dynamic.iter().fold(16, |align, (_, v)| v.align.max(align)));
        for (scope, variable) in dynamic {
            self.table
                .insert((scope, variable.name), Symbol::Shared { offset: self.static_shared_size, size: 0 });
        }
        match self.static_shared_size {
            ..=MOST_SHARED_BYTES => Ok(()),
            size => Err(LinkError::Invalid(format!("{size} bytes of shared variables are too many"))),
        }
    }

    fn add_aliases(&mut self, units: &'a [Unit<'a>]) {
        for (index, unit) in units.iter().enumerate() {
            for &(alias, function) in &unit.aliases {
                let Some(symbol) = self.find(index, "", function) else { continue };
                self.table.insert((Scope::Unit(index), alias), symbol);
                self.table.entry((Scope::Module, alias)).or_insert(symbol);
            }
        }
    }

    fn initial_bytes(&mut self, unit: usize, variable: &Variable<'a>) -> Result<Vec<u8>, LinkError> {
        let mut bytes = Vec::new();
        for &element in &variable.initial {
            let value = match element {
                Initial::Literal(literal) => literal_bits(literal, variable.element),
                Initial::Address { symbol: name, offset, generic, shift } => {
                    let undefined = || LinkError::Invalid(format!("`{name}` is not defined"));
                    let symbol = self.find(unit, "", name).ok_or_else(undefined)?;
                    if let Symbol::Function(index) = symbol {
                        self.stored_functions.push(index);
                    }
                    let (storage, address) = self.place(symbol);
                    (address + if generic { storage.window() } else { 0 }).wrapping_add(offset) >> shift
                }
            };
            bytes.extend(&value.to_le_bytes()[..variable.element.size() as usize]);
        }
        Ok(bytes)
    }

    /// What `name` means within a function of a unit.
    pub fn find(&self, unit: usize, function: &'a str, name: &'a str) -> Option<Symbol> {
        let scopes = [Scope::Function(unit, function), Scope::Unit(unit), Scope::Module];
        scopes.into_iter().find_map(|scope| self.table.get(&(scope, name)).copied())
    }

    /// A symbol's storage and its address there.
    pub fn place(&self, symbol: Symbol) -> (Storage, u64) {
        match symbol {
            Symbol::Function(index) => (Storage::Global, self.code_base + index as u64 * FUNCTION_SPACING),
            Symbol::Global { address } => (Storage::Global, address),
            Symbol::Shared { offset, .. } => (Storage::Shared, offset),
        }
    }
}
