//! Loaded modules and their kernels.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use outboard_gpusim::{Kernel, LinkError, Module, ptx};

use crate::context::Context;
use crate::driver::{Driver, Handle};
use crate::error::{Code, Result};
use crate::gpu::{DEFAULT_SHARED_PER_BLOCK, MAX_THREADS_PER_BLOCK, REGISTERS_PER_MULTIPROCESSOR, WARP_SIZE};
use crate::image::{Image, target_sm};

/// For plain PTX, which no assembler has seen.
const ASSUMED_REGISTERS: u32 = 32;

/// What a `CUmodule` stands for.
pub struct Program {
    pub context: Arc<Context>,
    pub module: Arc<Module>,
    pub functions: BTreeMap<String, Handle>,
}

/// What a `CUfunction` stands for.
pub struct Function {
    pub context: Arc<Context>,
    pub module: Arc<Module>,
    pub kernel: Arc<Kernel>,
    pub registers: u32,
    pub ptx_sm: u32,
    pub binary_sm: u32,
    pub most_dynamic_shared: AtomicU32,
    pub carveout: AtomicU32,
}

impl Function {
    /// How many warps fit in a multiprocessor's registers, which come in eights, for four warps at once.
    fn warps_by_registers(&self) -> u32 {
        REGISTERS_PER_MULTIPROCESSOR / (self.registers.clamp(1, 256).next_multiple_of(8) * WARP_SIZE) / 4 * 4
    }

    pub fn threads_by_registers(&self) -> u32 {
        self.warps_by_registers() * WARP_SIZE
    }

    pub fn threads_by_bounds(&self) -> u32 {
        self.kernel.max_threads.unwrap_or(u32::MAX).min(MAX_THREADS_PER_BLOCK)
    }

    pub fn most_threads(&self) -> u32 {
        self.threads_by_bounds().min(self.threads_by_registers())
    }

    /// How many blocks one multiprocessor can hold at once.
    pub fn occupancy(&self, threads: u32, dynamic_shared: u64) -> u32 {
        let capacity = self.context.gpu.capacity();
        let allowed_shared = self.most_dynamic_shared.load(std::sync::atomic::Ordering::Relaxed);
        if threads > self.most_threads() || dynamic_shared > allowed_shared.into() {
            return 0;
        }
        let shared = (self.kernel.static_shared_size + dynamic_shared) as u32 + capacity.reserved_shared;
        let by_warps =
            (capacity.threads / WARP_SIZE).min(self.warps_by_registers()) / threads.div_ceil(WARP_SIZE);
        by_warps.min(capacity.shared / shared.max(1)).min(capacity.blocks)
    }
}

impl Driver {
    pub fn load(&self, context: Arc<Context>, image: &Image) -> Result<Handle> {
        let invalid = if image.sm.is_some() { Code::InvalidImage } else { Code::InvalidPtx };
        let units = image.texts.iter().map(|text| ptx::parse(text).map_err(|error| invalid.because(error)));
        let units = units.collect::<Result<Vec<_>>>()?;
        image.check_runs_on(context.gpu.sm, &units)?;
        let module = match Module::link(&units, &self.space, context.owner, &context.gpu.memory) {
            Ok(module) => Arc::new(module),
            Err(LinkError::OutOfMemory(_)) => return Err(Code::OutOfMemory.into()),
            Err(error) => return Err(invalid.because(error)),
        };
        // A cubin has been through `ptxas`, so what is not understood in it is no error until it runs.
        if let (None, Some(problem)) = (image.sm, module.unsupported_instructions().next()) {
            return Err(invalid.because(problem));
        }
        let fits = |kernel: &Arc<Kernel>| kernel.static_shared_size <= DEFAULT_SHARED_PER_BLOCK.into();
        invalid
            .unless(module.kernels().iter().all(fits), "a kernel may have 48 KiB of static shared memory")?;

        let register = |kernel: &Arc<Kernel>| {
            let function = Function {
                context: context.clone(),
                module: module.clone(),
                kernel: kernel.clone(),
                registers: image.registers.get(&kernel.name).copied().unwrap_or(ASSUMED_REGISTERS),
                ptx_sm: units.first().and_then(target_sm).unwrap_or(0),
                binary_sm: image.sm.unwrap_or(context.gpu.sm),
                most_dynamic_shared: (DEFAULT_SHARED_PER_BLOCK - kernel.static_shared_size as u32).into(),
                carveout: u32::MAX.into(),
            };
            (kernel.name.clone(), self.functions.insert(Handle::new(), &context, function))
        };
        let functions = module.kernels().iter().map(register).collect();
        Ok(self.programs.insert(
            Handle::new(),
            &context,
            Program { context: context.clone(), module, functions },
        ))
    }

    pub fn unload(&self, handle: Handle) -> Result<()> {
        let program = self.programs.remove(handle)?;
        program.context.wait_before_freeing(self);
        self.functions.remove_where(|_, function| Arc::ptr_eq(&function.module, &program.module));
        program.module.unload();
        Ok(())
    }
}
