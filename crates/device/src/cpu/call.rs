//! Calls a kernel, a C function whose number of arguments is known only at run time.

use smallvec::SmallVec;

use crate::{Arguments, Launch};

/// # Safety
/// The launch's kernel takes its words in the way that it says.
#[inline]
pub unsafe fn kernel(launch: &Launch) {
    let entry = launch.kernel.handle.0;
    // SAFETY: passed on from the caller.
    unsafe {
        match launch.arguments {
            Arguments::Direct => with_words(entry, launch.words.as_ptr(), launch.words.len()),
            Arguments::ByPointer => {
                let pointers: SmallVec<[&u64; 32]> = launch.words.iter().collect();
                with_words(entry, &(pointers.as_ptr() as u64), 1);
            }
        }
    }
}

/// Calls the body of a `parallel` or `teams` construct.
///
/// # Safety
/// It takes the thread's global and local numbers by reference, and then these words.
#[inline]
pub unsafe fn microtask(body: u64, numbers: [i32; 2], words: impl Iterator<Item = u64>) {
    let all: SmallVec<[u64; 32]> =
        numbers.iter().map(|number| &raw const *number as u64).chain(words).collect();
    // SAFETY: passed on from the caller.
    unsafe { with_words(body, all.as_ptr(), all.len()) }
}

/// The words of a variadic fork call: the first three from registers, and the rest from the stack.
///
/// # Safety
/// The call has that many, and has not returned.
#[inline]
pub unsafe fn fork_words(count: u32, registers: &[u64; 3], stack: *const u64) -> impl Iterator<Item = u64> {
    // SAFETY: passed on from the caller.
    (0..count as usize)
        .map(move |at| registers.get(at).copied().unwrap_or_else(|| unsafe { *stack.add(at - 3) }))
}

/// Passes the first six words in registers and the rest on the stack, as System V has it.
/// The unwind directives keep debuggers' and profilers' backtraces whole.
#[unsafe(naked)]
unsafe extern "C" fn with_words(entry: u64, words: *const u64, count: usize) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov r11, rdi",
        "mov r10, rsi",
        "mov rax, rdx",
        "cmp rax, 6",
        "jbe 3f",
        // An odd number of stack words needs one more to keep the stack aligned.
        "and edx, 1",
        "shl edx, 3",
        "sub rsp, rdx",
        "2:",
        "push qword ptr [r10 + rax * 8 - 8]",
        "dec rax",
        "cmp rax, 6",
        "ja 2b",
        "3:",
        "cmp eax, 1",
        "jb 4f",
        "mov rdi, [r10]",
        "je 4f",
        "mov rsi, [r10 + 8]",
        "cmp eax, 3",
        "jb 4f",
        "mov rdx, [r10 + 16]",
        "je 4f",
        "mov rcx, [r10 + 24]",
        "cmp eax, 5",
        "jb 4f",
        "mov r8, [r10 + 32]",
        "je 4f",
        "mov r9, [r10 + 40]",
        "4:",
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
