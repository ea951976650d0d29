//! Reads one instruction's modifiers and operands.

use super::Result;
use super::names::{Meaning, Names};
use crate::code::{Address, Op, Register, Source, Storage, WARP_SIZE, lanewise};
use crate::float::{Format, Rounding};
use crate::module::symbols::Symbol;
use crate::ptx::{Instruction, Literal, Operand, Space, Type};

/// A literal as a value of type `ty`.
pub fn literal_bits(literal: Literal, ty: Type) -> u64 {
    let (bits, format) = match literal {
        Literal::Integer(value) if ty == Type::PREDICATE => return (value != 0).into(),
        Literal::Integer(value) => return value,
        Literal::Single(bits) => (bits.into(), Format::Single),
        Literal::Double(bits) => (bits, Format::Double),
    };
    match Format::of(ty) {
        Some(wanted) if wanted != format => wanted.encode(format.decode(bits)),
        _ => bits,
    }
}

/// Takes modifiers in any order and operands from left to right.
pub struct Decoder<'d, 'a> {
    pub names: &'d mut Names<'a>,
    /// The opcode without its modifiers.
    pub name: &'a str,
    opcode: &'a str,
    modifiers: Vec<&'a str>,
    operands: &'a [Operand<'a>],
}

impl<'d, 'a> Decoder<'d, 'a> {
    pub fn new(names: &'d mut Names<'a>, syntax: &'a Instruction<'a>) -> Self {
        let mut parts = syntax.opcode.split('.');
        let name = parts.next().unwrap_or_default();
        Self { names, name, opcode: syntax.opcode, modifiers: parts.collect(), operands: &syntax.operands }
    }

    pub fn unsupported<T>(&self) -> Result<T> {
        Err(format!("the simulator does not know the instruction `{}`", self.opcode))
    }

    pub fn misused<T>(&self) -> Result<T> {
        Err(format!("the operands do not fit `{}`", self.opcode))
    }

    pub fn finish(self) -> Result<()> {
        match (self.modifiers.is_empty(), self.operands.is_empty()) {
            (false, _) => self.unsupported(),
            (true, false) => self.misused(),
            (true, true) => Ok(()),
        }
    }

    /// Takes the first modifier to which `meaning` gives one.
    pub fn modifier<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (at, found) =
            self.modifiers.iter().enumerate().find_map(|(at, name)| Some((at, meaning(name)?)))?;
        self.modifiers.remove(at);
        Some(found)
    }

    pub fn one_of(&mut self, choices: &[&str]) -> Option<&'a str> {
        self.modifier(|name| choices.contains(&name).then_some(name))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    /// Drops modifiers that make no difference to a simulation.
    pub fn ignore(&mut self, hints: &[&str]) {
        self.modifiers.retain(|name| !hints.contains(name));
    }

    pub fn ty(&mut self) -> Result<Type> {
        self.modifier(Type::named).map_or_else(|| self.unsupported(), Ok)
    }

    pub fn has_float_type(&self) -> bool {
        self.modifiers.iter().any(|name| Type::named(name).is_some_and(Type::is_float))
    }

    /// A modifier such as `rn`, or `rni` if `suffix` is `i`.
    pub fn rounding(&mut self, suffix: &str) -> Option<Rounding> {
        self.modifier(|name| match name.strip_suffix(suffix)? {
            "rn" => Some(Rounding::Nearest),
            "rz" => Some(Rounding::Zero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }

    pub fn storage(&mut self) -> Storage {
        match self.modifier(Space::named) {
            Some(Space::Global | Space::Constant) => Storage::Global,
            Some(Space::Shared) => Storage::Shared,
            Some(Space::Local | Space::Parameter) => Storage::Local,
            Some(Space::Register) | None => Storage::Generic,
        }
    }

    pub fn peek(&self) -> Option<&'a Operand<'a>> {
        self.operands.first()
    }

    pub fn operand(&mut self) -> Result<&'a Operand<'a>> {
        self.operands.split_off_first().map_or_else(|| self.misused(), Ok)
    }

    /// The elements of a vector operand, or a scalar operand alone.
    pub fn elements(&mut self) -> Result<&'a [Operand<'a>]> {
        Ok(match self.operand()? {
            Operand::Vector(elements) => elements,
            scalar => std::slice::from_ref(scalar),
        })
    }

    fn register_named(&self, name: &'a str) -> Result<Register> {
        if name == "_" {
            return Ok(Register::SINK);
        }
        let Meaning::Register(register) = self.names.find(name)? else { return self.misused() };
        Ok(register)
    }

    pub fn register(&self, operand: &Operand<'a>) -> Result<Register> {
        let &Operand::Name(name, 0) = operand else { return self.misused() };
        self.register_named(name)
    }

    pub fn target(&mut self) -> Result<Register> {
        let operand = self.operand()?;
        self.register(operand)
    }

    /// `a|b`, or `a` and the sink.
    pub fn target_pair(&mut self) -> Result<[Register; 2]> {
        match self.operand()? {
            &Operand::Pair(first, second) => Ok([self.register_named(first)?, self.register_named(second)?]),
            single => Ok([self.register(single)?, Register::SINK]),
        }
    }

    fn symbol_address(&mut self, symbol: Symbol) -> (Storage, u64) {
        match symbol {
            Symbol::Function(index) => self.names.uses.pointed_to.push(index),
            Symbol::Shared { offset, size } => self.names.uses.shared.push((offset, size)),
            Symbol::Global { .. } => {}
        }
        self.names.symbols.place(symbol)
    }

    pub fn value(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Source> {
        match *operand {
            Operand::Literal(literal) => Ok(Source::Constant(literal_bits(literal, ty))),
            Operand::Not(name) => self.register_named(name).map(Source::Inverted),
            Operand::Name("WARP_SZ", 0) => Ok(Source::Constant(WARP_SIZE as u64)),
            Operand::Name(name, offset) => match self.names.find(name)? {
                Meaning::Register(register) if offset == 0 => Ok(Source::Register(register)),
                Meaning::Symbol(symbol) => {
                    Ok(Source::Constant(self.symbol_address(symbol).1.wrapping_add(offset)))
                }
                _ => self.misused(),
            },
            _ => self.misused(),
        }
    }

    pub fn source(&mut self, ty: Type) -> Result<Source> {
        let operand = self.operand()?;
        self.value(operand, ty)
    }

    pub fn optional_source(&mut self, ty: Type) -> Result<Option<Source>> {
        self.peek().map(|_| self.source(ty)).transpose()
    }

    pub fn sources<const N: usize>(&mut self, ty: Type) -> Result<[Source; N]> {
        let mut sources = [Source::Constant(0); N];
        for source in &mut sources {
            *source = self.source(ty)?;
        }
        Ok(sources)
    }

    /// The usual shape: one target, then `N` sources of type `ty`.
    pub fn compute<const N: usize>(
        &mut self,
        ty: Type,
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result<Op> {
        Ok(lanewise([self.target()?], self.sources(ty)?, move |inputs| [function(inputs)]))
    }

    /// An operand in square brackets.
    pub fn address(&mut self, storage: Storage) -> Result<Address> {
        let &Operand::Memory(name, offset) = self.operand()? else { return self.misused() };
        let absolute = Address { storage, base: Source::Constant(0), offset, in_frame: false };
        let Some(name) = name else { return Ok(absolute) };
        let (home, start, in_frame) = match self.names.find(name)? {
            Meaning::Register(register) => {
                return Ok(Address { base: Source::Register(register), ..absolute });
            }
            Meaning::InFrame(slot) => (Storage::Local, slot.offset as u64, true),
            Meaning::Symbol(symbol) => {
                let (home, start) = self.symbol_address(symbol);
                (home, start, false)
            }
            Meaning::Label(_) | Meaning::BranchTargets(_) => return self.misused(),
        };
        if storage != home && storage != Storage::Generic {
            return Err(format!("`{name}` is not in the space that `{}` names", self.opcode));
        }
        Ok(Address { storage: home, base: Source::Constant(start), offset, in_frame })
    }
}
