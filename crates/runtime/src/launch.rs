//! The `target` construct.

use outboard_device::{Arguments, Op};

use crate::construct::Construct;
use crate::error::Result;
use crate::info::Kind;
use crate::item::MapFlags;
use crate::mapping::Repayment;
use crate::private::Privates;
use crate::workspace::{View, Workspace};

/// The word that tells a kernel that it has no launch environment.
const NO_LAUNCH_ENVIRONMENT: u64 = u64::MAX;

/// Where a kernel takes the address of its launch environment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Environment {
    /// Before the items' arguments.
    #[default]
    First,
    /// In place of the last item's argument. On a CPU, such a kernel takes its arguments by pointer.
    Last,
    Absent,
}

/// A launch, as the compiler asks for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Region {
    pub token: usize,
    pub environment: Environment,
    /// 0 leaves the choice to the runtime.
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    /// 0 if it is not known.
    pub trip_count: u64,
    pub is_nowait: bool,
}

impl Construct<'_> {
    #[inline]
    pub fn launch(self, region: &Region, workspace: &mut Workspace) -> Result<()> {
        let Workspace { clauses, plan, views } = workspace;
        let View { loans, scratch, kernels, .. } = views.of(self.context);
        let kernel = kernels.get(self.runtime, self.context, region.token)?;
        self.begin_info(Kind::Kernel, clauses, plan);
        let items = &clauses.items[..];

        // An observer must see true counts.
        if plan.recorder.is_on || !loans.borrow(items, plan) {
            let mut memory = self.enter(clauses, plan)?;
            memory.table.lend(loans, items, self.runtime.rules(), plan);
        }

        let mut privates = Privates::default();
        if items.iter().any(|item| item.has(MapFlags::PRIVATE)) {
            privates = scratch.reserve(self, items)?;
        }
        plan.batch.launch.words.clear();
        if region.environment == Environment::First {
            plan.batch.launch.words.push(NO_LAUNCH_ENVIRONMENT);
        }
        for (item, found) in items.iter().zip(&plan.found) {
            let word = match item.has(MapFlags::PRIVATE) {
                true => privates.initialize(item, found, &mut plan.batch, &mut plan.recorder),
                false => found.translate(item.base),
            };
            if item.has(MapFlags::ARGUMENT) {
                plan.batch.launch.words.push(word);
            }
        }
        let launch = &mut plan.batch.launch;
        (launch.kernel, launch.arguments) = (kernel.handle, Arguments::Direct);
        (launch.is_deferred, launch.trip_count) = (region.is_nowait, region.trip_count);
        if let Some(last) = launch.words.last_mut().filter(|_| region.environment == Environment::Last) {
            (*last, launch.arguments) = (NO_LAUNCH_ENVIRONMENT, Arguments::ByPointer);
        }
        plan.batch.ops.push(Op::Launch);
        self.launch_info(region, kernel, plan);
        self.run(plan)?;

        if loans.end() == Repayment::Release {
            self.exit(self.context.memory(), clauses, plan)?;
        }
        scratch.shrink(self.context);
        self.end_info(plan);
        Ok(())
    }
}
