//! Shares MPI among a process's threads. Whichever of them polls sorts the messages for all.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

use outboard_worker::PIECE;

use crate::abi::{Abi, Handle, Mpi};

/// A receive of this size is always posted. It holds a batch's payload and all but the longest headers.
pub const LONGEST_LETTER: usize = PIECE + (256 << 10);

/// After this long without a message, a poller lets other processes have its core between polls.
const SPIN: Duration = Duration::from_micros(25);
/// After this long, it sleeps between polls: for a small share of the time so far, up to a limit.
pub const EAGER: Duration = Duration::from_millis(1);
const NAP_SHARE: u32 = 32;
const LONGEST_NAP: Duration = Duration::from_millis(2);

pub struct Letter {
    pub tag: c_int,
    pub bytes: Vec<u8>,
}

pub struct Exchange {
    pub mpi: Mpi,
    state: Mutex<State>,
    /// How many threads are waiting for the lock. A poller would otherwise take it straight back.
    queued: AtomicUsize,
}

/// Holding it is the right to call MPI.
pub struct State {
    /// The receive that is posted, and its buffer.
    posted: Option<Handle>,
    buffer: Vec<u8>,
    /// By the sender's rank.
    letters: Vec<VecDeque<Letter>>,
    has_poller: bool,
    /// The threads that leave polling to another, by the rank that they wait for.
    followers: BTreeMap<u32, Thread>,
    nappers: Vec<Thread>,
    last_letter: Instant,
    closed_by: Option<ThreadId>,
}

pub struct Turn<'a>(MutexGuard<'a, State>);

thread_local!(static HAS_TURN: Cell<bool> = const { Cell::new(false) });

impl Turn<'_> {
    /// Only a signal handler can find that so, and it would wait for its own thread for ever.
    pub fn is_this_thread_s() -> bool {
        HAS_TURN.get()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        HAS_TURN.set(false);
    }
}

impl Deref for Turn<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Turn<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

impl State {
    pub fn has_letter(&self, rank: u32) -> bool {
        !self.letters[rank as usize].is_empty()
    }

    pub fn is_closed(&self) -> bool {
        self.closed_by.is_some()
    }

    /// Another letter is likely to follow soon.
    pub fn note_letter(&mut self) {
        self.last_letter = Instant::now();
        self.nappers.drain(..).for_each(|thread| thread.unpark());
    }
}

impl Exchange {
    pub fn new(mpi: Mpi, ranks: usize) -> Self {
        let state = State {
            posted: None,
            buffer: vec![0; LONGEST_LETTER],
            letters: (0..ranks).map(|_| VecDeque::new()).collect(),
            has_poller: false,
            followers: BTreeMap::new(),
            nappers: Vec::new(),
            last_letter: Instant::now(),
            closed_by: None,
        };
        Self { mpi, state: Mutex::new(state), queued: AtomicUsize::new(0) }
    }

    /// Once another thread has closed the exchange it never returns, for the process is about to end.
    pub fn turn(&self) -> Turn<'_> {
        HAS_TURN.set(true);
        self.queued.fetch_add(1, Relaxed);
        let turn = Turn(self.state.lock().unwrap());
        self.queued.fetch_sub(1, Relaxed);
        if turn.closed_by.is_some_and(|closer| closer != thread::current().id()) {
            drop(turn);
            loop {
                thread::park();
            }
        }
        turn
    }

    /// Sorts the next letter, if one has come.
    pub fn sort(&self, state: &mut State) -> bool {
        let Mpi { abi, world, byte, .. } = self.mpi;
        let (buffer, mut count) = (state.buffer.as_mut_ptr(), 0);
        // SAFETY: the state gives the right to call MPI, and the buffer is read only between receives.
        let status = unsafe {
            let request = state.posted.get_or_insert_with(|| {
                let (room, mut request) = (LONGEST_LETTER as c_int, 0);
                (self.mpi.MPI_Irecv)(buffer, room, byte, abi.any_source, Abi::ANY_TAG, world, &mut request);
                request
            });
            let Some(status) = self.mpi.test(request) else { return false };
            (self.mpi.MPI_Get_count)(&status, byte, &mut count);
            status.0
        };
        state.posted = None;
        let (rank, bytes) = (status[abi.source_field] as u32, state.buffer[..count as usize].to_vec());
        state.letters[rank as usize].push_back(Letter { tag: status[abi.tag_field], bytes });
        state.followers.remove(&rank).iter().for_each(Thread::unpark);
        state.note_letter();
        true
    }

    /// Polls until the condition holds. It takes no nap during its `patience`.
    pub fn poll<'a>(
        &'a self,
        mut turn: Turn<'a>,
        patience: Duration,
        mut holds: impl FnMut(&mut State) -> bool,
    ) -> Turn<'a> {
        let mut start = None;
        while !holds(&mut turn) {
            if self.sort(&mut turn) && self.queued.load(Relaxed) == 0 {
                continue;
            }
            let now = Instant::now();
            let (quiet, waited) = (now - turn.last_letter, now - *start.get_or_insert(now));
            if quiet < SPIN && self.queued.load(Relaxed) == 0 {
                continue;
            }
            if quiet < EAGER || waited < patience {
                drop(turn);
                thread::yield_now();
                while self.queued.load(Relaxed) > 0 {
                    thread::yield_now();
                }
                turn = self.turn();
            } else {
                let this = thread::current();
                turn.nappers.push(this.clone());
                drop(turn);
                thread::park_timeout((quiet / NAP_SHARE).min(LONGEST_NAP));
                turn = self.turn();
                turn.nappers.retain(|napper| napper.id() != this.id());
            }
        }
        turn
    }

    /// Waits for a request, which the turn has just made.
    ///
    /// # Safety
    /// The request is live.
    pub unsafe fn complete<'a>(
        &'a self,
        turn: Turn<'a>,
        mut request: Handle,
        patience: Duration,
    ) -> Turn<'a> {
        // SAFETY: `poll` holds the turn, and stops asking when the request is complete.
        self.poll(turn, patience, |_| unsafe { self.mpi.test(&mut request) }.is_some())
    }

    /// Waits for the next letter from a rank. One thread at a time asks for each rank.
    pub fn letter(&self, rank: u32) -> Letter {
        let mut turn = self.turn();
        while turn.has_poller && !turn.has_letter(rank) {
            turn.followers.insert(rank, thread::current());
            drop(turn);
            thread::park();
            turn = self.turn();
            turn.followers.remove(&rank);
        }
        if !turn.has_letter(rank) {
            turn.has_poller = true;
            turn = self.poll(turn, Duration::ZERO, |state| state.has_letter(rank));
            turn.has_poller = false;
        }
        if !turn.has_poller {
            turn.followers.pop_last().iter().for_each(|(_, successor)| successor.unpark());
        }
        turn.letters[rank as usize].pop_front().expect("it was waited for")
    }

    pub fn close(&self) {
        let mut turn = self.turn();
        if turn.closed_by.replace(thread::current().id()).is_some() {
            return;
        }
        // SAFETY: this is the last turn in which MPI is called.
        unsafe {
            if let Some(mut request) = turn.posted.take() {
                (self.mpi.MPI_Cancel)(&mut request);
                while self.mpi.test(&mut request).is_none() {}
            }
            self.mpi.finalize();
        }
    }
}
