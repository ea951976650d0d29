//! Turns a function's syntax into instructions that need no further look-up.
//!
//! An instruction is accepted only if every one of its modifiers is understood. Anything else becomes
//! [`Op::Unsupported`], so the simulator never computes a wrong answer quietly.

mod access;
mod bits;
mod collective;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod names;
mod operands;

use crate::code::{Function, Instruction, Op, Service};
use crate::module::symbols::Symbols;
use crate::ptx::{self, Statement, Type};
use names::Names;
use operands::Decoder;
pub use operands::literal_bits;

type Result<T> = std::result::Result<T, String>;

/// What one function's own code refers to.
#[derive(Default)]
pub struct Uses {
    pub called: Vec<usize>,
    pub pointed_to: Vec<usize>,
    pub calls_indirectly: bool,
    pub services: Vec<Service>,
    /// Offsets and sizes of shared variables.
    pub shared: Vec<(u64, u64)>,
    pub local_size: u64,
}

/// Appends the code of the function with this index.
pub fn function(symbols: &Symbols, index: usize, code: &mut Vec<Instruction>) -> Result<(Function, Uses)> {
    let (unit, syntax) = symbols.functions[index];
    let body = syntax.body.as_deref().unwrap_or_default();
    let entry = code.len();
    let mut names = Names::new(symbols, unit, syntax.name, body, entry);
    // Parameters come first, so that a kernel's argument bytes are the start of its frame.
    let parameters = syntax.parameters.iter().map(|p| names.declare_in_frame(p)).collect::<Result<_>>()?;
    let results = syntax.results.iter().map(|r| names.declare_in_frame(r)).collect::<Result<_>>()?;
    let mut line = 1;
    for statement in body {
        match statement {
            Statement::OpenScope => names.open_scope(),
            Statement::CloseScope => names.close_scope(),
            Statement::Declare(variable) => names.declare(variable)?,
            Statement::Label(_) | Statement::BranchTargets(..) => {}
            Statement::Instruction(syntax) => {
                line = syntax.line;
                let unsupported = |why| Instruction { guard: None, op: Op::Unsupported(why), line };
                code.push(instruction(&mut names, syntax).unwrap_or_else(unsupported));
            }
        }
    }
    code.push(Instruction { guard: None, op: Op::Return, line });
    let function = Function {
        name: syntax.name.into(),
        unit,
        entry,
        registers: names.registers as usize,
        frame_size: names.frame_size as usize,
        frame_align: names.frame_align as usize,
        parameters,
        results,
    };
    Ok((function, names.uses))
}

fn instruction<'a>(names: &mut Names<'a>, syntax: &'a ptx::Instruction<'a>) -> Result<Instruction> {
    let mut decoder = Decoder::new(names, syntax);
    let guard = syntax.guard.as_ref().map(|guard| decoder.value(guard, Type::PREDICATE)).transpose()?;
    let op = operation(&mut decoder)?;
    decoder.finish()?;
    Ok(Instruction { guard, op, line: syntax.line })
}

fn operation(d: &mut Decoder) -> Result<Op> {
    let name = d.name;
    match name {
        "mov" => convert::copy(d),
        "cvt" => convert::number(d),
        "cvta" => convert::address(d),
        "isspacep" => convert::test_space(d),
        "ld" | "ldu" => access::load(d),
        "st" => access::store(d),
        "atom" | "red" => access::atomic(d),
        "membar" | "fence" => access::fence(d),
        "alloca" => access::grow_stack(d),
        "setp" | "set" => compare::compare(d),
        "selp" | "slct" => compare::select(d),
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" | "nanosleep" => control::transfer(d),
        "bar" | "barrier" if !d.flag("warp") => control::barrier(d),
        "bar" | "shfl" | "vote" | "match" | "redux" | "activemask" => collective::decode(d),
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz" | "bfind"
        | "brev" | "bfe" | "bfi" | "prmt" => bits::decode(d),
        _ if d.has_float_type() => float::decode(d),
        _ => integer::decode(d),
    }
}
