//! Assembly for functions that call one of the runtime's, and then pass their own arguments on.

/// Saves the registers of a call with no floats among its arguments, variadic or not. That takes 56 bytes,
/// which aligns the stack for a call. The third argument ends up 24 bytes in, and the later ones follow it.
macro_rules! save_arguments {
    () => {
        "push r9; push r8; push rcx; push rdx; push rsi; push rdi; push rax"
    };
}

/// Leaves the flags as they are.
macro_rules! restore_arguments {
    () => {
        "pop rax; pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9"
    };
}

pub(super) use {restore_arguments, save_arguments};
