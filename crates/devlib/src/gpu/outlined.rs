//! Calls the body of a parallel region, which takes each captured variable as an argument of its own.

use crate::{Opaque, platform};

/// A GPU's call must match its callee exactly, so there is one for each count. All but one fold away.
macro_rules! call_with {
    ($parts:tt [$($taken:literal)*] $next:literal $($rest:literal)*) => {
        call_with!($parts [$($taken)*]);
        call_with!($parts [$($taken)* $next] $($rest)*);
    };
    (($body:ident, $thread:ident, $zero:ident, $words:ident, $count:ident) [$($taken:literal)*]) => {
        if $count == const { <[usize]>::len(&[$($taken),*]) } {
            type Body = unsafe extern "C" fn(*const i32, *const i32 $(, call_with!(word $taken))*);
            return core::mem::transmute::<Opaque, Body>($body)($thread, $zero $(, (*$words)[$taken])*);
        }
    };
    (word $index:literal) => { Opaque };
}

/// # Safety
/// `body` takes two thread numbers and the `count` words.
#[inline(always)]
pub unsafe fn call(body: Opaque, global_number: i32, words: *const Opaque, count: usize) {
    let (first_level, words) = (0, words.cast::<[Opaque; 120]>());
    let (thread, zero) = (&raw const global_number, &raw const first_level);
    // SAFETY: passed on from the caller.
    unsafe {
        call_with!((body, thread, zero, words, count) []
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23
            24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47
            48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64 65 66 67 68 69 70 71
            72 73 74 75 76 77 78 79 80 81 82 83 84 85 86 87 88 89 90 91 92 93 94 95
            96 97 98 99 100 101 102 103 104 105 106 107 108 109 110 111 112 113 114 115 116 117 118 119
        );
    }
    platform::fail(
        c"a parallel region uses %lu outer variables, and can use 120\n  Put some in a struct.",
        [count as u64],
    );
}
