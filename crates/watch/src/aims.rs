//! Which variable of an image an access is aimed at. They lie side by side, with no room for guards, so
//! only the way in which an address was made can show that it has run into the next.
//!
//! Compilers also start from the end of an array and count up to 0, and that end may be the next one's
//! start. So nothing is said of an access before a variable.

use std::ops::Range;

use iced_x86::{Code, Register, UsedMemory};

use crate::operands::Decoded;

/// For `b[i - 1]` a compiler may start from just before `b`, which could be the start of a smaller one.
const SMALLEST: usize = 32;

pub struct Aim {
    pub variable: Range<usize>,
    /// The aim holds only while this register has the variable's address.
    pub holder: Option<Register>,
}

#[derive(Clone, Copy)]
enum Source {
    Unknown,
    /// The value with which the block was first entered.
    Entry(usize),
    /// What a word of the image held then, such as an entry of its table of addresses.
    Loaded(usize),
    /// This address, which the code itself names, with something added.
    Named(usize),
}

/// What is known of each register at one place in a block.
pub struct Aims([Source; 16]);

pub fn variable_at(address: usize) -> Option<Range<usize>> {
    let mut found = [0; 2];
    (crate::hooks().variable_at)(address, &mut found).then(|| found[0]..found[1])
}

fn starting_at(address: usize) -> Option<Range<usize>> {
    variable_at(address).filter(|variable| variable.start == address && variable.len() >= SMALLEST)
}

impl Aims {
    pub fn at_entry(registers: &[usize; 16]) -> Self {
        Self(registers.map(Source::Entry))
    }

    fn source(&self, register: Register) -> Source {
        if register.is_gpr64() { self.0[register.number()] } else { Source::Unknown }
    }

    fn sum(&self, [first, second]: [Register; 2]) -> Source {
        match [first, second].map(|register| self.source(register)) {
            [Source::Named(_), Source::Named(_)] => Source::Unknown,
            [named @ Source::Named(_), _] | [_, named @ Source::Named(_)] => named,
            _ => Source::Unknown,
        }
    }

    /// Goes on to the next instruction.
    pub fn pass(&mut self, Decoded { instruction, writes, .. }: &Decoded) {
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        let word =
            instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address() as usize);
        let result = match (instruction.code(), word) {
            (Code::Lea_r64_m, Some(address)) => Source::Named(address),
            (Code::Mov_r64_rm64, Some(word)) => {
                // SAFETY: the program is about to read the word.
                Source::Loaded(unsafe { (word as *const usize).read_unaligned() })
            }
            (Code::Lea_r64_m, None) => self.sum([instruction.memory_base(), instruction.memory_index()]),
            (Code::Mov_r64_rm64 | Code::Mov_rm64_r64, None) => self.source(from),
            (Code::Add_r64_rm64 | Code::Add_rm64_r64, None) => self.sum([to, from]),
            _ => Source::Unknown,
        };
        for register in writes.iter().filter(|register| register.is_gpr64()) {
            self.0[register.number()] = if *register == to { result } else { Source::Unknown };
        }
    }

    pub fn of(&self, memory: &UsedMemory) -> Option<Aim> {
        let (base, index) = (memory.base(), memory.index());
        if let Source::Named(address) = self.sum([base, index]) {
            return starting_at(address).map(|variable| Aim { variable, holder: None });
        }
        let first_value = |register: Register, _, _| match self.source(register) {
            Source::Entry(value) => Some(value as u64),
            _ => register.is_segment_register().then_some(0),
        };
        let holds = |holder| {
            let variable = match self.source(holder) {
                Source::Loaded(value) => starting_at(value)?,
                // A register could have that value by chance, but would then never lead into the variable.
                Source::Entry(value) => {
                    let first = memory.virtual_address(0, first_value)? as usize;
                    starting_at(value).filter(|variable| variable.contains(&first))?
                }
                _ => return None,
            };
            Some(Aim { variable, holder: Some(holder) })
        };
        [base, index].into_iter().filter(|_| index != Register::None).find_map(holds)
    }
}
