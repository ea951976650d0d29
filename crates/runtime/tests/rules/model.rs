//! Holds the runtime against a plain reading of OpenMP 5.2, sections 5.8.3 and 13.9, byte by byte.
//!
//! The program has a few variables. Each starts with a pointer to the next.

use std::ops::Range;

use outboard_device::{Dimension, Shape};
use outboard_runtime::{Construct, Item, MapFlags as F, Pause, Region, Section, SourceText, Workspace};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::distant::{Distant, FLIP, library, runtime};

const VARIABLES: usize = 3;
const SIZE: usize = 32;
/// The parts of a variable that a clause can name. Whole variables are the most common.
const PARTS: [Range<usize>; 8] = [0..SIZE, 0..SIZE, 0..SIZE, 0..SIZE, 0..SIZE, 0..16, 8..24, 20..SIZE];

#[derive(Clone, Debug)]
struct Clause {
    variable: usize,
    bytes: Range<usize>,
    /// The part may be listed several times.
    types: Vec<F>,
    /// Whether the part is named through the pointer in the variable before.
    through_pointer: bool,
}

impl Clause {
    fn has(&self, flags: F) -> bool {
        self.types.iter().any(|listed| listed.contains(flags))
    }

    fn pointer(&self) -> Option<usize> {
        (self.through_pointer && self.variable > 0).then(|| (self.variable - 1) * SIZE)
    }
}

#[derive(Clone, Debug)]
enum Step {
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

fn step() -> impl Strategy<Value = Step> {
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

struct Mapping {
    bytes: Range<usize>,
    count: u32,
    holds: u32,
}

/// `None` is a byte whose value is not defined.
struct Model {
    host: Vec<Option<u8>>,
    device: Vec<Option<u8>>,
    mappings: Vec<Mapping>,
    attached: Vec<usize>,
    /// Pointers that the last entry attached, each with a byte of its pointee.
    just_attached: Vec<(usize, usize)>,
}

impl Model {
    fn find(&self, byte: usize) -> Option<usize> {
        self.mappings.iter().position(|mapping| mapping.bytes.contains(&byte))
    }

    /// The mapping that holds all the bytes. It is an error if only some are mapped.
    fn holder(&self, bytes: &Range<usize>) -> Result<Option<usize>, ()> {
        let first = self.find(bytes.start);
        bytes.clone().all(|byte| self.find(byte) == first).then_some(first).ok_or(())
    }

    fn copy(&mut self, bytes: impl Iterator<Item = usize>, way: F) {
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

    fn enter(&mut self, clauses: &[Clause]) -> Result<(), ()> {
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

    fn exit(&mut self, clauses: &[Clause]) -> Result<(), ()> {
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

fn items(clauses: &[Clause], origin: usize) -> Vec<Item> {
    let mut items = Vec::new();
    for clause in clauses {
        let (begin, base) = (origin + clause.bytes.start, origin + clause.variable * SIZE);
        let item = Item { begin, size: clause.bytes.len(), base, ..Item::default() };
        items.extend(clause.types.iter().map(|&flags| Item { flags, ..item }));
        items.extend(clause.pointer().map(|pointer| Item {
            size: 8,
            pointer: origin + pointer,
            flags: F::ATTACH,
            ..item
        }));
        let last = origin + clause.bytes.end - 1;
        items.push(Item { begin: last, base: last, flags: F::ARGUMENT | F::RETURNED, ..Item::default() });
    }
    items
}

fn check(steps: Vec<Step>) -> Result<(), TestCaseError> {
    let device = Distant::default();
    let found = device.clone();
    let runtime = runtime(move || vec![Ok(Box::new(found.clone()))]);
    runtime.register(library(1)).unwrap();
    let context = runtime.place(0).unwrap().device().unwrap();
    let mut words = [0usize; VARIABLES * SIZE / 8];
    let origin = words.as_mut_ptr() as usize;
    // SAFETY: `words` outlives the test, and is reached through `origin` alone.
    let host = |byte: usize| unsafe { &mut *((origin + byte) as *mut u8) };
    for variable in 0..VARIABLES {
        (0..8)
            .for_each(|at| *host(variable * SIZE + at) = (origin + (variable + 1) * SIZE).to_le_bytes()[at]);
    }
    let all = 0..VARIABLES * SIZE;
    let start = all.clone().map(|byte| Some(*host(byte))).collect();
    let mut model = Model {
        host: start,
        device: vec![None; all.end],
        mappings: vec![],
        attached: vec![],
        just_attached: vec![],
    };
    // SAFETY: every clause lies within `words`.
    let construct = unsafe { Construct::new(&runtime, context, SourceText::default()) }.unwrap();
    let workspace = &mut Workspace::default();
    let on_device = |byte: usize| runtime.mapped_address(context, origin + byte).unwrap();

    for step in steps {
        workspace.clauses = Default::default();
        if let Step::Enter(clauses) | Step::Exit(clauses) | Step::Kernel(clauses, _) = &step {
            workspace.clauses.items = items(clauses, origin);
        }
        let (expected, outcome) = match &step {
            Step::Enter(clauses) => (model.enter(clauses), construct.enter_data(workspace, drop)),
            // What becomes of a part that is only partly mapped is not specified.
            Step::Exit(clauses) if clauses.iter().any(|clause| model.holder(&clause.bytes).is_err()) => {
                continue;
            }
            Step::Exit(clauses) => (model.exit(clauses), construct.exit_data(workspace)),
            Step::Kernel(clauses, times) => (
                (0..*times).try_for_each(|_| {
                    model.enter(clauses)?;
                    clauses.iter().for_each(|clause| {
                        model.device[clause.bytes.end - 1] =
                            model.device[clause.bytes.end - 1].map(|byte| !byte)
                    });
                    model.exit(clauses)
                }),
                (0..*times).try_for_each(|_| {
                    construct.launch(&Region { token: FLIP, ..Region::default() }, workspace)
                }),
            ),
            Step::Update(bytes, way, strided) => {
                let stride = if *strided { 3 } else { 1 };
                model.copy(bytes.clone().step_by(stride), *way);
                let every =
                    Dimension { count: bytes.len().div_ceil(stride), to_stride: stride, from_stride: stride };
                let shape = Shape::new(1, [every]).unwrap();
                let extent = Item {
                    begin: origin + bytes.start,
                    size: shape.to_extent(),
                    flags: *way,
                    ..Item::default()
                };
                if *strided {
                    workspace.clauses.sections.push(Section { extent, shape })
                } else {
                    workspace.clauses.items.push(extent)
                }
                (Ok(()), construct.update(workspace))
            }
            Step::HostWrite(byte, value) => {
                (*host(*byte), model.host[*byte]) = (*value, Some(*value));
                (Ok(()), Ok(()))
            }
        };
        prop_assert_eq!(outcome.is_ok(), expected.is_ok(), "{:?} gave {:?}", step, outcome);
        if expected.is_err() {
            // An error ends the program.
            return Ok(());
        }
        for (pointer, pointee) in std::mem::take(&mut model.just_attached) {
            if let (Some(_), Some(address)) = (on_device(pointer), on_device(pointee)) {
                let value = address - (pointee % SIZE) as u64;
                model.device[pointer..pointer + 8].copy_from_slice(&value.to_le_bytes().map(Some));
            }
        }
        for byte in all.clone() {
            prop_assert!(
                model.host[byte].is_none_or(|value| value == *host(byte)),
                "host byte {} after {:?}",
                byte,
                step
            );
            let actual = on_device(byte).map(|address| device.state.lock().unwrap().bytes(address, 1)[0]);
            prop_assert_eq!(
                actual.is_some(),
                model.find(byte).is_some(),
                "presence of {} after {:?}",
                byte,
                step
            );
            prop_assert!(
                actual.zip(model.device[byte]).is_none_or(|(a, b)| a == b),
                "device byte {} after {:?}",
                byte,
                step
            );
        }
    }
    runtime.pause(Pause::Hard, None).unwrap();
    prop_assert!(device.state.lock().unwrap().memory.is_empty());
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_runtime_agrees_with_the_specification(steps in prop::collection::vec(step(), 1..30)) {
        check(steps)?;
    }
}
