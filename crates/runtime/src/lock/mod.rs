//! The lock on a device's memory. It is held for tens of nanoseconds and never across a call to the
//! device, so waiting is spinning, and letting go is a plain store.

use std::cell::Cell;

pub type Lock<T> = spin::mutex::SpinMutex<T, Patience>;
pub type Guard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

/// Sleeps now and then, in case the holder has lost its core.
pub struct Patience;

impl spin::RelaxStrategy for Patience {
    #[cold]
    fn relax() {
        thread_local!(static TURNS: Cell<u8> = const { Cell::new(0) });
        TURNS.set(TURNS.get().wrapping_add(1));
        match TURNS.get() {
            0 => std::thread::sleep(std::time::Duration::from_micros(1)),
            _ => (0..8).for_each(|_| std::hint::spin_loop()),
        }
    }
}
