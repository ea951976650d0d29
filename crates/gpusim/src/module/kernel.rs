//! What a driver needs to know about a kernel, from all the code that it can reach.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::symbols::Symbols;
use crate::code::{Function, Service, Slot};
use crate::decode::Uses;

#[derive(Debug)]
pub struct Kernel {
    pub name: String,
    /// Where each parameter lies in the argument bytes.
    pub parameters: Vec<Slot>,
    /// The most threads that a block may have.
    pub max_threads: Option<u32>,
    /// The only shape that a block may have.
    pub required_threads: Option<[u32; 3]>,
    pub static_shared_size: u64,
    /// The local variables of the kernel's own function.
    pub local_size: u64,
    pub uses_heap: bool,
    pub prints: bool,
    pub(crate) function: usize,
}

impl Kernel {
    pub fn arguments_size(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.offset + last.size)
    }
}

/// An indirect call may reach any function in `pointed_to`.
fn reachable(root: usize, uses: &[Uses], pointed_to: &[usize]) -> BTreeSet<usize> {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![root]);
    while let Some(function) = pending.pop() {
        if reached.insert(function) {
            pending.extend(&uses[function].called);
            if uses[function].calls_indirectly {
                pending.extend(pointed_to);
            }
        }
    }
    reached
}

pub fn describe_all(symbols: &Symbols, functions: &[Function], uses: &[Uses]) -> Vec<Arc<Kernel>> {
    let in_code = uses.iter().flat_map(|used| &used.pointed_to);
    let pointed_to: Vec<usize> = in_code.chain(&symbols.stored_functions).copied().collect();
    let describe = |index: usize| {
        let (_, syntax) = symbols.functions[index];
        let reached: Vec<&Uses> = reachable(index, uses, &pointed_to).into_iter().map(|f| &uses[f]).collect();
        let shared: BTreeMap<u64, u64> =
            reached.iter().flat_map(|used| used.shared.iter().copied()).collect();
        let calls = |service| reached.iter().any(|used| used.services.contains(&service));
        let bound = syntax.required_threads.or(syntax.max_threads);
        Arc::new(Kernel {
            name: syntax.name.into(),
            parameters: functions[index].parameters.clone(),
            max_threads: bound.map(|axes| axes.into_iter().fold(1, u32::saturating_mul)),
            required_threads: syntax.required_threads,
            static_shared_size: shared.values().sum(),
            local_size: uses[index].local_size,
            uses_heap: calls(Service::Allocate) || calls(Service::Free),
            prints: calls(Service::Print),
            function: index,
        })
    };
    (0..functions.len()).filter(|&index| symbols.functions[index].1.is_kernel).map(describe).collect()
}
