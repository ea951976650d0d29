//! Holds the runtime against the model, with no compiler between.

use outboard_device::{Dimension, Shape};
use outboard_runtime::{Construct, Item, MapFlags as F, Pause, Region, Section, SourceText, Workspace};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::distant::{Distant, FLIP, library, runtime};
use crate::model::{Clause, Model, SIZE, Step, VARIABLES, step};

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
    let mut model = Model::new(all.clone().map(|byte| Some(*host(byte))).collect());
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
                (0..*times).try_for_each(|_| model.kernel(clauses)),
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
