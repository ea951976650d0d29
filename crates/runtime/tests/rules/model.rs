//! A plain reading of OpenMP 5.2, sections 5.8.3 and 13.9, byte by byte.
//!
//! The program has a few variables. Each starts with a pointer to the next.

use std::ops::Range;

use outboard_runtime::MapFlags as F;
use proptest::prelude::*;

pub const VARIABLES: usize = 3;
pub const SIZE: usize = 32;
/// The parts of a variable that a clause can name. Whole variables are the most common.
const PARTS: [Range<usize>; 8] = [0..SIZE, 0..SIZE, 0..SIZE, 0..SIZE, 0..SIZE, 0..16, 8..24, 20..SIZE];

#[derive(Clone, Debug)]
pub struct Clause {
    pub variable: usize,
    pub bytes: Range<usize>,
    /// The part may be listed several times.
    pub types: Vec<F>,
    /// Whether the part is named through the pointer in the variable before.
    pub through_pointer: bool,
}

impl Clause {
    pub fn has(&self, flags: F) -> bool {
        self.types.iter().any(|listed| listed.contains(flags))
    }

    pub fn pointer(&self) -> Option<usize> {
        (self.through_pointer && self.variable > 0).then(|| (self.variable - 1) * SIZE)
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Enter(Vec<Clause>),
    Exit(Vec<Clause>),
    /// Flips the last byte of each part, so many times over.
    Kernel(Vec<Clause>, usize),
    /// With a stride, only every third byte.
    Update(Range<usize>, F, bool),
    HostWrite(usize, u8),
}

fn clauses(types: Vec<F>) -> impl Strategy<Value = Vec<Clause>> {
    let rarely = |flag| prop::bool::weighted(0.07).prop_map(move |on| if on { flag } else { F::empty() });
    let one =
        (prop::sample::select(types), rarely(F::ALWAYS), rarely(F::HOLD)).prop_map(|(a, b, c)| a | b | c);
    let clause = (
        prop::sample::select(&PARTS[..]),
        prop::collection::vec(one, 1..3),
        any::<bool>(),
        prop::bool::weighted(0.02),
    );
    prop::collection::vec(prop::option::of(clause), VARIABLES).prop_map(|clauses| {
        let listed =
            clauses.into_iter().enumerate().filter_map(|(variable, clause)| Some((variable, clause?)));
        listed
            .map(|(variable, (part, mut types, through_pointer, present))| {
                types[0].set(F::PRESENT, present);
                Clause {
                    variable,
                    bytes: variable * SIZE + part.start..variable * SIZE + part.end,
                    types,
                    through_pointer,
                }
            })
            .collect()
    })
}

pub fn step() -> impl Strategy<Value = Step> {
    let range = (0..VARIABLES * SIZE, 1..2 * SIZE)
        .prop_map(|(start, length)| start..(start + length).min(VARIABLES * SIZE));
    prop_oneof![
        clauses(vec![F::empty(), F::TO, F::TO]).prop_map(Step::Enter),
        clauses(vec![F::empty(), F::FROM, F::FROM, F::DELETE]).prop_map(Step::Exit),
        (clauses(vec![F::empty(), F::TO, F::FROM, F::TO | F::FROM]), 1..4usize)
            .prop_map(|(c, times)| Step::Kernel(c, times)),
        (range, prop::sample::select(vec![F::TO, F::FROM]), any::<bool>())
            .prop_map(|(r, way, strided)| Step::Update(r, way, strided)),
        (0..VARIABLES, 8..SIZE, any::<u8>())
            .prop_map(|(variable, at, value)| Step::HostWrite(variable * SIZE + at, value)),
    ]
}

#[derive(Clone)]
struct Mapping {
    bytes: Range<usize>,
    count: u32,
    holds: u32,
}

/// `None` is a byte whose value is not defined.
#[derive(Clone)]
pub struct Model {
    pub host: Vec<Option<u8>>,
    pub device: Vec<Option<u8>>,
    mappings: Vec<Mapping>,
    attached: Vec<usize>,
    /// Pointers that the last entry attached, each with a byte of its pointee.
    pub just_attached: Vec<(usize, usize)>,
}

impl Model {
    pub fn new(host: Vec<Option<u8>>) -> Self {
        Self {
            device: vec![None; host.len()],
            host,
            mappings: vec![],
            attached: vec![],
            just_attached: vec![],
        }
    }

    pub fn kernel(&mut self, clauses: &[Clause]) -> Result<(), ()> {
        self.enter(clauses)?;
        for last in clauses.iter().map(|clause| clause.bytes.end - 1) {
            self.device[last] = self.device[last].map(|byte| !byte);
        }
        self.exit(clauses)
    }

    pub fn find(&self, byte: usize) -> Option<usize> {
        self.mappings.iter().position(|mapping| mapping.bytes.contains(&byte))
    }

    /// The mapping that holds all the bytes. It is an error if only some are mapped.
    pub fn holder(&self, bytes: &Range<usize>) -> Result<Option<usize>, ()> {
        let first = self.find(bytes.start);
        bytes.clone().all(|byte| self.find(byte) == first).then_some(first).ok_or(())
    }

    pub fn copy(&mut self, bytes: impl Iterator<Item = usize>, way: F) {
        for byte in bytes {
            if self.find(byte).is_some()
                && !self.attached.iter().any(|&pointer| (pointer..pointer + 8).contains(&byte))
            {
                if way == F::TO {
                    self.device[byte] = self.host[byte]
                } else {
                    self.host[byte] = self.device[byte]
                }
            }
        }
    }

    pub fn enter(&mut self, clauses: &[Clause]) -> Result<(), ()> {
        let old = self.mappings.len();
        for clause in clauses {
            let index = match self.holder(&clause.bytes)? {
                Some(index) => index,
                None if clause.has(F::PRESENT) => return Err(()),
                None => {
                    self.device[clause.bytes.clone()].fill(None);
                    self.mappings.push(Mapping { bytes: clause.bytes.clone(), count: 0, holds: 0 });
                    self.mappings.len() - 1
                }
            };
            self.mappings[index].holds += u32::from(clause.has(F::HOLD));
            self.mappings[index].count +=
                u32::from(clause.types.iter().any(|listed| !listed.contains(F::HOLD)));
            if clause.has(F::TO | F::ALWAYS) || (clause.has(F::TO) && index >= old) {
                self.copy(clause.bytes.clone(), F::TO);
            }
        }
        self.just_attached.clear();
        for clause in clauses {
            let Some(pointer) = clause.pointer() else { continue };
            if self
                .find(pointer)
                .is_some_and(|holder| holder >= old || self.find(clause.bytes.start) >= Some(old))
            {
                self.attached.push(pointer);
                self.device[pointer..pointer + 8].fill(None);
                self.just_attached.push((pointer, clause.bytes.start));
            }
        }
        Ok(())
    }

    pub fn exit(&mut self, clauses: &[Clause]) -> Result<(), ()> {
        for clause in clauses {
            let Some(index) = self.holder(&clause.bytes)? else {
                if clause.has(F::PRESENT) { return Err(()) } else { continue }
            };
            let plain = || clause.types.iter().filter(|listed| !listed.contains(F::HOLD));
            let mapping = &mut self.mappings[index];
            mapping.holds = mapping.holds.saturating_sub(clause.has(F::HOLD).into());
            mapping.count = mapping.count.saturating_sub(plain().next().is_some().into());
            if plain().any(|listed| listed.contains(F::DELETE)) {
                mapping.count = 0;
            }
            let is_last = mapping.count + mapping.holds == 0;
            if clause.has(F::FROM | F::ALWAYS) || (clause.has(F::FROM) && is_last) {
                self.copy(clause.bytes.clone(), F::FROM);
            }
            if is_last {
                let gone = self.mappings.remove(index);
                self.attached.retain(|pointer| !gone.bytes.contains(pointer));
            }
        }
        Ok(())
    }
}
