//! Carries a construct through its steps: plan under the device's lock, run outside it, retire.

use outboard_device::{DeviceAddress, MemoryKind, Op};

use crate::context::{Context, Memory};
use crate::early::Early;
use crate::error::Result;
use crate::event::{Activity, Kind};
use crate::item::{Clauses, MapFlags};
use crate::lock::Guard;
use crate::mapping::Plan;
use crate::observe::is_observed;
use crate::runtime::Runtime;
use crate::source::SourceText;
use crate::workspace::Workspace;

/// One encounter with a directive that names a device.
#[derive(Clone, Copy)]
pub struct Construct<'a> {
    pub(crate) runtime: &'a Runtime,
    pub(crate) context: &'a Context,
    pub(crate) source: SourceText,
}

impl<'a> Construct<'a> {
    /// # Safety
    /// The clauses that this construct is given name valid host memory, and device memory that is
    /// in use by kernels is left mapped, as OpenMP demands of the program.
    #[inline]
    pub unsafe fn new(runtime: &'a Runtime, context: &'a Context, source: SourceText) -> Result<Self> {
        runtime.load_images(context)?;
        Ok(Self { runtime, context, source })
    }

    #[inline]
    pub fn context(self) -> &'a Context {
        self.context
    }

    pub fn source(self) -> SourceText {
        self.source
    }

    /// `target enter data`, or the start of `target data`. Gives `returned` the device address of each
    /// item that asks for one, in order.
    #[inline]
    pub fn enter_data(
        self,
        workspace: &mut Workspace,
        mut returned: impl FnMut(DeviceAddress),
    ) -> Result<()> {
        let Workspace { clauses, plan, .. } = workspace;
        self.begin(Kind::EnterData, clauses, plan);
        drop(self.enter(clauses, plan)?);
        self.run(plan)?;
        for (item, found) in
            clauses.items.iter().zip(&plan.found).filter(|(item, _)| item.has(MapFlags::RETURNED))
        {
            let is_null = item.has(MapFlags::NULL_IF_ABSENT)
                && !found.is_present()
                && !self.runtime.rules().unified_memory;
            returned(if is_null { 0 } else { found.translate(item.base) });
        }
        self.end(plan);
        Ok(())
    }

    /// `target exit data`, or the end of `target data`.
    #[inline]
    pub fn exit_data(self, workspace: &mut Workspace) -> Result<()> {
        let Workspace { clauses, plan, early, .. } = workspace;
        early.forget();
        self.begin(Kind::ExitData, clauses, plan);
        let memory = self.context.memory();
        memory.table.find_for_exit(&clauses.items, self.runtime.rules(), plan)?;
        self.exit(memory, clauses, plan, early)?;
        self.end(plan);
        Ok(())
    }

    #[inline(always)]
    pub fn update(self, workspace: &mut Workspace) -> Result<()> {
        let Workspace { clauses, plan, .. } = workspace;
        self.begin(Kind::Update, clauses, plan);
        loop {
            self.context.memory().table.plan_update(clauses, self.runtime.rules(), plan)?;
            if !plan.must_wait() {
                break;
            }
            plan.wait();
            plan.batch.clear();
            plan.recorder.events.clear();
        }
        self.run(plan)?;
        self.end(plan);
        Ok(())
    }

    /// Maps the items, and leaves their copies in the batch. The lock is still held on return.
    #[inline]
    pub(crate) fn enter(self, clauses: &Clauses, plan: &mut Plan) -> Result<Guard<'a, Memory>> {
        let mut memory = self.context.memory();
        memory.table.claim(&clauses.items, self.runtime.rules(), plan)?;
        loop {
            let (table, pool) = memory.table_and_pool();
            let Err(shortfall) = table.place(plan, pool) else { break };
            let bytes = shortfall.0;
            memory = self.runtime.refill(self.context, memory, MemoryKind::Device, shortfall, |memory| {
                let item = memory.table.unplaced(plan);
                (item.as_ref().map_or(bytes, |item| item.range.len()), item)
            })?;
        }
        let mut memory = self.wait(memory, plan);
        memory.table.plan_entry(&clauses.items, plan);
        if let Some(milestone) = plan.take_promise() {
            plan.batch.ops.push(Op::Signal(milestone));
        }
        Ok(memory)
    }

    /// Unmaps the items at the places that the plan has found.
    #[inline]
    pub(crate) fn exit(
        self,
        mut memory: Guard<'a, Memory>,
        clauses: &Clauses,
        plan: &mut Plan,
        early: &mut Early,
    ) -> Result<()> {
        memory.table.release(&clauses.items, plan);
        let mut memory = self.wait(memory, plan);
        memory.table.plan_exit(&clauses.items, plan);
        let promise = plan.take_promise();
        if !plan.batch.ops.is_empty() || plan.recorder.is_on {
            drop(memory);
            // SAFETY: `new` was promised the host ranges.
            unsafe { early.serve(&mut plan.batch) };
            self.run(plan)?;
            memory = self.context.memory();
        }
        if let Some(milestone) = promise {
            milestone.reach();
        }
        let (table, pool) = memory.table_and_pool();
        table.retire(plan, pool);
        self.context.unlock(memory, MemoryKind::Device);
        Ok(())
    }

    #[inline]
    fn wait(self, memory: Guard<'a, Memory>, plan: &mut Plan) -> Guard<'a, Memory> {
        if !plan.must_wait() {
            return memory;
        }
        drop(memory);
        plan.wait();
        self.context.memory()
    }

    #[inline]
    pub(crate) fn run(self, plan: &mut Plan) -> Result<()> {
        // SAFETY: the table keeps the device ranges alive, and `new` was promised the host ranges.
        unsafe { self.runtime.run(self.context, &mut plan.batch, &mut plan.recorder) }
    }

    #[inline]
    fn begin(self, kind: Kind, clauses: &Clauses, plan: &mut Plan) {
        self.begin_at(|| self.source, kind, clauses, plan);
    }

    #[inline]
    pub(crate) fn begin_at(
        self,
        source: impl FnOnce() -> SourceText,
        kind: Kind,
        clauses: &Clauses,
        plan: &mut Plan,
    ) {
        plan.recorder.is_on = is_observed();
        if plan.recorder.is_on {
            std::hint::cold_path();
            let activity = Activity::new(kind, Some(self.context.number()), source(), clauses.is_nowait);
            plan.recorder.outer = self.runtime.begin(activity, clauses);
        }
    }

    #[inline]
    pub(crate) fn end(self, plan: &mut Plan) {
        if plan.recorder.is_on {
            std::hint::cold_path();
            self.runtime.end(plan.recorder.outer);
        }
    }
}
