//! Exports the calls whose place in the program an observer needs, and notes their return address.

use std::arch::naked_asm;

use outboard_runtime::{IS_OBSERVED, set_caller};

/// Goes on to the function in `r11`, with the arguments as they came. None of them is a float.
#[unsafe(naked)]
extern "C" fn note_caller() {
    naked_asm!(
        ".cfi_startproc",
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push r11",
        ".cfi_adjust_cfa_offset 56",
        "mov rdi, [rsp + 56]",
        "call {set_caller}",
        "pop r11; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        ".cfi_adjust_cfa_offset -56",
        "jmp r11",
        ".cfi_endproc",
        set_caller = sym set_caller,
    )
}

macro_rules! export {
    ($($module:ident: $($name:ident)*;)*) => {$($(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "cmp byte ptr [rip + {is_observed}], 0",
                "je {body}",
                "lea r11, [rip + {body}]",
                "jmp {note_caller}",
                ".cfi_endproc",
                is_observed = sym IS_OBSERVED,
                body = sym crate::$module::$name,
                note_caller = sym note_caller,
            )
        }
    )*)*};
}

export! {
    constructs: __tgt_target_kernel
        __tgt_target_data_begin_mapper __tgt_target_data_begin_nowait_mapper
        __tgt_target_data_end_mapper __tgt_target_data_end_nowait_mapper
        __tgt_target_data_update_mapper __tgt_target_data_update_nowait_mapper;
    allocators: omp_target_alloc omp_target_free
        llvm_omp_target_alloc_device llvm_omp_target_free_device
        llvm_omp_target_alloc_host llvm_omp_target_free_host
        llvm_omp_target_alloc_shared llvm_omp_target_free_shared;
    memory: omp_target_memcpy omp_target_memcpy_async omp_target_memcpy_rect omp_target_memcpy_rect_async
        omp_target_memset omp_target_memset_async;
    queries: omp_target_is_present omp_target_is_accessible omp_get_mapped_ptr
        omp_target_associate_ptr omp_target_disassociate_ptr;
}
