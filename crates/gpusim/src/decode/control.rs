//! Branches, calls and barriers.

use super::names::Meaning;
use super::{Decoder, Result};
use crate::code::{Call, Callee, Op, Service, Slot, Source};
use crate::module::symbols::Symbol;
use crate::ptx::{Operand, Type};

pub fn transfer(d: &mut Decoder) -> Result<Op> {
    d.ignore(&["uni"]);
    let opcode = d.name;
    match opcode {
        "bra" => {
            let name = name(d)?;
            label(d, name).map(Op::Branch)
        }
        "brx" if d.flag("idx") => {
            let (index, table) = (d.source(Type::U32)?, name(d)?);
            let Meaning::BranchTargets(labels) = d.names.find(table)? else { return d.misused() };
            Ok(Op::BranchTable {
                index,
                targets: labels.iter().map(|name| label(d, name)).collect::<Result<_>>()?,
            })
        }
        "call" => call(d),
        "ret" => Ok(Op::Return),
        "exit" => Ok(Op::Exit),
        "trap" | "brkpt" => Ok(Op::Trap),
        // A sleep may last no time at all.
        "nanosleep" => d.ty().and_then(|ty| d.source(ty)).map(|_| Op::Fence),
        _ => d.unsupported(),
    }
}

pub fn barrier(d: &mut Decoder) -> Result<Op> {
    d.ignore(&["cta", "aligned"]);
    if !d.flag("sync") {
        return d.unsupported();
    }
    Ok(Op::Barrier { number: d.source(Type::U32)?, threads: d.optional_source(Type::U32)? })
}

fn name<'a>(d: &mut Decoder<'_, 'a>) -> Result<&'a str> {
    let &Operand::Name(name, 0) = d.operand()? else { return d.misused() };
    Ok(name)
}

fn label<'a>(d: &Decoder<'_, 'a>, name: &'a str) -> Result<usize> {
    let Meaning::Label(position) = d.names.find(name)? else { return d.misused() };
    Ok(position)
}

/// A list of parameter variables, if one comes next.
fn slots(d: &mut Decoder) -> Result<Vec<Slot>> {
    let Some(Operand::List(operands)) = d.peek() else { return Ok(Vec::new()) };
    d.operand()?;
    let slot = |operand| match operand {
        &Operand::Name(name, 0) => match d.names.find(name)? {
            Meaning::InFrame(slot) => Ok(slot),
            _ => Err("the simulator passes arguments only in `.param` variables".into()),
        },
        _ => d.misused(),
    };
    operands.iter().map(slot).collect()
}

/// A service by name, with its number of arguments.
fn service(name: &str) -> Option<(Service, usize)> {
    Some(match name {
        "vprintf" => (Service::Print, 2),
        "malloc" => (Service::Allocate, 1),
        "free" => (Service::Free, 1),
        "__assertfail" => (Service::FailAssertion, 5),
        _ => return None,
    })
}

fn call(d: &mut Decoder) -> Result<Op> {
    let (results, name, arguments) = (slots(d)?, name(d)?, slots(d)?);
    let callee = match (d.names.find(name), service(name)) {
        (Ok(Meaning::Symbol(Symbol::Function(index))), _) => {
            d.names.uses.called.push(index);
            Callee::Function(index)
        }
        (Ok(Meaning::Register(pointer)), _) => {
            let _prototype = d.operand()?;
            d.names.uses.calls_indirectly = true;
            Callee::Pointer(Source::Register(pointer))
        }
        (Err(_), Some((service, count)))
            if arguments.len() == count && arguments.iter().chain(&results).all(|slot| slot.size <= 8) =>
        {
            d.names.uses.services.push(service);
            Callee::Service(service)
        }
        (Err(undefined), None) => return Err(undefined),
        _ => return d.misused(),
    };
    Ok(Op::Call(Call { callee, arguments, results }))
}
