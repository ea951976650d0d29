//! The way from translated code into this library.
//!
//! Translated code steps over the red zone, pushes an address and then a [`Site`], and calls a probe or
//! the gate. They keep every register. The gate keeps the flags too.

use std::arch::{asm, global_asm, naked_asm};
use std::mem::offset_of;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Release};

use iced_x86::Instruction;
use outboard_shadow::watch::{Access, Purpose, Tally};
use outboard_shadow::{ARENA, ARMED, FLAGGED, GUARD, written};

use crate::{accesses, cache, lanes, system_calls};

pub const RED_ZONE: i32 = 128;
/// The x87, SSE, AVX and AVX-512 registers, and the room that `xsave` needs for them.
const VECTOR_STATE: u32 = 0xe7;
pub const VECTOR_BYTES: usize = 2688;

/// Words that each thread has at a fixed offset from `fs`.
#[derive(Clone, Copy)]
pub enum Slot {
    Rax,
    Rcx,
    Rdx,
    /// The program's value of the register that the tests borrow.
    Borrowed,
    Flags,
    Destination,
    /// One more than the number of the system call that is under way.
    SystemCall,
}

global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl outboard_slots",
    ".hidden outboard_slots",
    "outboard_slots: .zero 64",
    ".popsection",
);

impl Slot {
    pub fn offset(self) -> i32 {
        let first: i64;
        // SAFETY: it reads a word that the dynamic loader has set.
        unsafe {
            asm!("mov {}, [rip + outboard_slots@gottpoff]", out(reg) first, options(pure, readonly, nostack))
        };
        first as i32 + 8 * self as i32
    }

    pub fn replace(self, value: usize) -> usize {
        let old;
        // SAFETY: the slot is this thread's own.
        unsafe {
            asm!("mov {old}, fs:[{at}]", "mov fs:[{at}], {value}", at = in(reg) i64::from(self.offset()), old = out(reg) old, value = in(reg) value);
        }
        old
    }
}

/// A place in translated code that may need this library.
#[repr(C)]
pub struct Site {
    bytes: usize,
    tally: AtomicPtr<Tally>,
    /// The address of the program's own instruction.
    origin: usize,
    task: Task,
}

pub enum Task {
    Access(Purpose),
    /// The registers say which bytes the instruction reaches.
    Lanes(Box<Instruction>, Purpose),
    /// With the start of the variable that the access has left.
    Overrun(Purpose, usize),
    BeforeSystemCall,
    AfterSystemCall,
    /// Finds the translation of the pushed address, and leaves it in that one's place.
    Find,
    /// The same for the origin. The jump whose offset is at this address may then go straight there.
    Link(usize),
}

impl Site {
    pub fn leak(origin: usize, bytes: usize, task: Task) -> usize {
        Box::into_raw(Box::new(Self { bytes, tally: AtomicPtr::default(), origin, task })) as usize
    }
}

/// What the gate leaves on the stack.
#[repr(C)]
pub struct Frame {
    /// By their numbers in machine code.
    pub registers: [usize; 16],
    pub flags: usize,
    /// Where an unwinder goes on from the gate.
    origin: usize,
    return_address: usize,
    site: &'static Site,
    address: usize,
}

const RSP: usize = 4;
/// From the frame to the program's stack pointer.
const DEPTH: usize = size_of::<Frame>() + RED_ZONE as usize;

extern "C" fn enter(frame: &mut Frame, vectors: &[u8; VECTOR_BYTES]) {
    let site = frame.site;
    (frame.origin, frame.registers[RSP]) = (site.origin, std::ptr::from_mut(frame) as usize + DEPTH);
    crate::keeping_errno(|| match site.task {
        Task::Access(purpose) => {
            let access = Access { address: frame.address, bytes: site.bytes, purpose };
            if let Some(tally) = accesses::check(&access) {
                site.tally.store(std::ptr::from_ref(tally).cast_mut(), Release);
            }
            // The probe has disarmed the bytes already.
            if purpose == Purpose::Write {
                written::log(access.range());
            }
        }
        Task::Lanes(ref instruction, purpose) => lanes::check(instruction, purpose, frame, vectors),
        Task::Overrun(purpose, variable) => {
            (crate::hooks().overrun)(&Access { address: frame.address, bytes: site.bytes, purpose }, variable)
        }
        Task::BeforeSystemCall => system_calls::before(frame),
        Task::AfterSystemCall => system_calls::after(frame),
        Task::Find => frame.address = cache::with(|cache| cache.find(frame.address, None, &frame.registers)),
        Task::Link(jump) => {
            frame.address = cache::with(|cache| cache.find(site.origin, Some(jump), &frame.registers))
        }
    });
}

/// To an unwinder it is a signal that interrupted the program's own instruction.
#[unsafe(naked)]
pub extern "C" fn gate() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_signal_frame",
        "push rax; pushfq",
        "push r15; push r14; push r13; push r12; push r11; push r10; push r9; push r8",
        "push rdi; push rsi; push rbp; push rsp; push rbx; push rdx; push rcx; push rax",
        "mov rbx, rsp",
        ".cfi_def_cfa rbx, {depth}",
        ".cfi_offset rip, {origin} - {depth}",
        ".cfi_offset rbx, 24 - {depth}; .cfi_offset rbp, 40 - {depth}",
        ".cfi_offset r12, 96 - {depth}; .cfi_offset r13, 104 - {depth}",
        ".cfi_offset r14, 112 - {depth}; .cfi_offset r15, 120 - {depth}",
        "cld",
        "sub rsp, {vector_bytes}",
        "and rsp, -64",
        // `xrstor` wants zeros in the parts of the header that `xsave` leaves alone.
        "xor edx, edx",
        ".irp at, 512, 520, 528, 536, 544, 552, 560, 568",
        "mov [rsp + \\at], rdx",
        ".endr",
        "mov eax, {vector_state}",
        "xsave64 [rsp]",
        "mov rdi, rbx; mov rsi, rsp",
        "call {enter}",
        "mov eax, {vector_state}; xor edx, edx",
        "xrstor64 [rsp]",
        "mov rsp, rbx",
        "pop rax; pop rcx; pop rdx; pop rbx; pop rbp; pop rbp; pop rsi; pop rdi",
        "pop r8; pop r9; pop r10; pop r11; pop r12; pop r13; pop r14; pop r15",
        "popfq; lea rsp, [rsp + 8]",
        "ret",
        ".cfi_endproc",
        depth = const DEPTH,
        origin = const offset_of!(Frame, origin),
        vector_bytes = const VECTOR_BYTES,
        vector_state = const VECTOR_STATE,
        enter = sym enter,
    )
}

/// Defines a probe, which looks at just the bits of an access, since the test in line also sees its
/// neighbours'. `$body` runs for each word of bits, with its offset in `rdx` and the mask in `rax`. It
/// jumps to 7 for a suspect access, and to 8 for the gate.
macro_rules! probe {
    ($name:ident, $($body:literal),*; $($operands:tt)*) => {
        #[unsafe(naked)]
        pub extern "C" fn $name() {
            naked_asm!(
                "push rax; push rcx; push rdx; push rsi; push rdi",
                "mov rsi, [rsp + 48]; mov rdi, [rsp + 56]",
                "mov rsi, [rsi + {bytes}]; add rsi, rdi",
                "2: mov ecx, edi; mov rax, -1; shl rax, cl",
                "mov rdx, rdi; shr rdx, 6; shl rdx, 3",
                "or rdi, 63; inc rdi",
                "mov rcx, rdi; sub rcx, rsi; jbe 3f",
                "shl rax, cl; shr rax, cl",
                "3: mov rcx, {armed}; and rax, [rdx + rcx]; jz 5f",
                $($body,)*
                "5: cmp rdi, rsi; jb 2b",
                "6: pop rdi; pop rsi; pop rdx; pop rcx; pop rax",
                "ret",
                "7: mov rsi, [rsp + 48]; mov rdi, [rsp + 56]",
                "mov rax, [rsi + {tally}]; test rax, rax; jz 8f",
                "cmp rdi, [rax + {start}]; jb 8f",
                "cmp rdi, [rax + {end}]; jae 8f",
                "lock inc qword ptr [rax + {count}]; jmp 6b",
                "8: pop rdi; pop rsi; pop rdx; pop rcx; pop rax",
                "jmp {gate}",
                bytes = const offset_of!(Site, bytes),
                tally = const offset_of!(Site, tally),
                start = const offset_of!(Tally, start),
                end = const offset_of!(Tally, end),
                count = const offset_of!(Tally, count),
                armed = const ARMED.base(),
                flagged = const FLAGGED.base(),
                gate = sym gate,
                $($operands)*
            )
        }
    };
}

probe!(probe_read, "mov rcx, {flagged}; test [rdx + rcx], rax; jnz 7f";);

probe!(
    probe_write,
    "mov rcx, rdx; shr rcx, {arena_shift}; cmp rcx, {arena}; jne 4f",
    "mov rcx, {guard}; test [rdx + rcx], rax; jnz 7f",
    "4: not rax; mov rcx, {armed}; lock and [rdx + rcx], rax",
    "mov rcx, {flagged}; not rax; test [rdx + rcx], rax; jz 4f",
    "not rax; lock and [rdx + rcx], rax",
    "4: shr rdx, 9; mov rcx, {links}; cmp qword ptr [rcx + rdx * 8], 0; je 8f";
    arena_shift = const (ARENA.end - ARENA.start).ilog2() - 3,
    arena = const ARENA.start / (ARENA.end - ARENA.start),
    guard = const GUARD.base(),
    links = const written::LINKS,
);

/// Calls the function in `r11` in place of the one that the program has just called, with that call's
/// return address as its fourth argument. An unwinder goes from here straight to the program.
#[unsafe(naked)]
pub extern "C" fn stand_in() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 16",
        "mov rcx, [rsp + 8]",
        "call r11",
        "ret",
        ".cfi_endproc"
    )
}

/// The translation of a return instruction.
pub static RETURN: AtomicUsize = AtomicUsize::new(0);

#[unsafe(naked)]
pub extern "C" fn follow() {
    naked_asm!("jmp [rip + {}]", sym RETURN)
}

/// Its translation is a plain return too, which leads to the program's own code.
#[unsafe(naked)]
pub extern "C" fn leave() {
    naked_asm!("ret")
}
