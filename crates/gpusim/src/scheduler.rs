//! Queues of deferred work.
//!
//! Nothing runs when it is submitted. A thread that waits or polls runs work itself, one bounded slice
//! at a time, and a seed picks among the queues that are ready. So a missing wait gives a wrong answer
//! that can be repeated, and an endless kernel holds up only those who wait for it. Work that nobody
//! asks about starts by itself after a delay, since a real device does get to it in the end.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::task::Poll;
use std::time::{Duration, Instant};

/// Does a bounded amount of work with each call, until it is ready.
pub type Work = Box<dyn FnMut() -> Poll<()> + Send>;

/// A queue's name. Any number will do: queues need no setting up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue(pub u64);

/// A place in a queue. It is reached when all the work up to it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    queue: Queue,
    serial: u64,
}

/// What a job does. This matters only for telling overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Kernel,
    Transfer,
    Other,
}

pub struct Submitted {
    pub ticket: Ticket,
    /// Unfinished kernels and transfers of other queues that nothing orders before this one.
    pub overlaps: Vec<(Queue, Class)>,
}

struct Job {
    serial: u64,
    /// For each other queue, the last place that must be reached first, directly or not.
    after: BTreeMap<Queue, u64>,
    /// `None` while a thread runs it.
    work: Option<Work>,
    submitted: Instant,
}

#[derive(Default)]
struct Backlog {
    jobs: VecDeque<Job>,
    last_kernel: u64,
    last_transfer: u64,
}

/// Which ready queues a waiting thread prefers. The extremes expose a missing dependence far more
/// often than an even choice does.
#[derive(Clone, Copy)]
enum Bias {
    Needed,
    Unrelated,
    Even,
}

struct State {
    /// Only queues with unfinished jobs.
    backlogs: BTreeMap<Queue, Backlog>,
    serial: u64,
    random: fastrand::Rng,
}

impl State {
    fn is_reached(&self, queue: Queue, serial: u64) -> bool {
        self.backlogs.get(&queue).is_none_or(|backlog| backlog.jobs[0].serial > serial)
    }

    fn all_reached(&self, tickets: &[Ticket]) -> bool {
        tickets.iter().all(|ticket| self.is_reached(ticket.queue, ticket.serial))
    }

    fn tail(&self, queue: Queue) -> Option<Ticket> {
        Some(Ticket { queue, serial: self.backlogs.get(&queue)?.jobs.back()?.serial })
    }

    /// All the unreached places that `tickets` stand for.
    fn closure(&self, tickets: impl IntoIterator<Item = Ticket>) -> BTreeMap<Queue, u64> {
        let mut places = BTreeMap::new();
        for ticket in tickets {
            let Some(Backlog { jobs, .. }) = self.backlogs.get(&ticket.queue) else { continue };
            let Ok(index) = jobs.binary_search_by_key(&ticket.serial, |job| job.serial) else { continue };
            for (&queue, &serial) in jobs[index].after.iter().chain([(&ticket.queue, &ticket.serial)]) {
                if !self.is_reached(queue, serial) {
                    let last = places.entry(queue).or_insert(serial);
                    *last = serial.max(*last);
                }
            }
        }
        places
    }

    fn ready(&self) -> impl Iterator<Item = (Queue, &Job)> {
        self.backlogs.iter().map(|(&queue, backlog)| (queue, &backlog.jobs[0])).filter(|(_, job)| {
            job.work.is_some() && job.after.iter().all(|(&queue, &serial)| self.is_reached(queue, serial))
        })
    }

    fn draw_bias(&mut self) -> Bias {
        [Bias::Needed, Bias::Needed, Bias::Unrelated, Bias::Even][self.random.usize(..4)]
    }

    fn choose(&mut self, needed: &BTreeMap<Queue, u64>, bias: Bias) -> Option<Queue> {
        let (mut wanted, mut others) = (Vec::new(), Vec::new());
        for (queue, job) in self.ready() {
            let is_needed = needed.get(&queue).is_some_and(|&last| job.serial <= last);
            if is_needed { &mut wanted } else { &mut others }.push(queue);
        }
        match bias {
            Bias::Unrelated if !others.is_empty() => wanted = others,
            Bias::Even => wanted.append(&mut others),
            _ => {}
        }
        self.random.choice(wanted)
    }
}

pub struct Scheduler {
    state: Mutex<State>,
    slice_ended: Condvar,
}

type Guard<'a> = MutexGuard<'a, State>;

impl Scheduler {
    /// Work that has been left alone for `patience` is run by a thread of the scheduler's own.
    pub fn new(seed: u64, patience: Duration) -> Arc<Self> {
        let state = State { backlogs: BTreeMap::new(), serial: 0, random: fastrand::Rng::with_seed(seed) };
        let scheduler = Arc::new(Self { state: Mutex::new(state), slice_ended: Condvar::new() });
        let weak = Arc::downgrade(&scheduler);
        std::thread::spawn(move || {
            while let Some(worked) = weak.upgrade().map(|scheduler| scheduler.run_overdue(patience)) {
                if !worked {
                    std::thread::sleep((patience / 4).max(Duration::from_micros(200)));
                }
            }
        });
        scheduler
    }

    /// Appends a job that starts when its queue's earlier jobs are done and `after` is reached.
    pub fn submit(&self, queue: Queue, after: &[Ticket], class: Class, work: Work) -> Submitted {
        let mut state = self.state.lock().unwrap();
        let mut after = state.closure(after.iter().copied().chain(state.tail(queue)));
        after.remove(&queue);

        let mut overlaps = Vec::new();
        for (&other, backlog) in state.backlogs.iter().filter(|(other, _)| **other != queue) {
            let lasts = [(Class::Kernel, backlog.last_kernel), (Class::Transfer, backlog.last_transfer)];
            for (other_class, last) in lasts {
                let ordered = after.get(&other).is_some_and(|&serial| serial >= last);
                if class != Class::Other && !ordered && !state.is_reached(other, last) {
                    overlaps.push((other, other_class));
                }
            }
        }

        state.serial += 1;
        let serial = state.serial;
        let backlog = state.backlogs.entry(queue).or_default();
        match class {
            Class::Kernel => backlog.last_kernel = serial,
            Class::Transfer => backlog.last_transfer = serial,
            Class::Other => {}
        }
        backlog.jobs.push_back(Job { serial, after, work: Some(work), submitted: Instant::now() });
        Submitted { ticket: Ticket { queue, serial }, overlaps }
    }

    /// The end of a queue's work so far, or `None` if it is idle.
    pub fn tail(&self, queue: Queue) -> Option<Ticket> {
        self.state.lock().unwrap().tail(queue)
    }

    /// Runs work until every ticket is reached.
    pub fn wait(&self, tickets: &[Ticket]) {
        self.advance(tickets, false, || false);
    }

    /// As `wait`, but gives up between two slices once `is_moot` says so.
    pub fn wait_unless(&self, tickets: &[Ticket], is_moot: impl Fn() -> bool) {
        self.advance(tickets, false, is_moot);
    }

    /// Whether every ticket is reached, after running a little work or none.
    pub fn poll(&self, tickets: &[Ticket]) -> bool {
        self.advance(tickets, true, || false)
    }

    fn advance(&self, tickets: &[Ticket], briefly: bool, is_moot: impl Fn() -> bool) -> bool {
        let mut state = self.state.lock().unwrap();
        let needed = state.closure(tickets.iter().copied());
        let mut slices = if briefly { [0, 0, 1, 8][state.random.usize(..4)] } else { u64::MAX };
        let mut bias = state.draw_bias();
        while !state.all_reached(tickets) {
            if slices == 0 || is_moot() {
                return false;
            }
            slices -= 1;
            let mut finished = false;
            match state.choose(&needed, bias) {
                Some(queue) => (state, finished) = self.run_slice(state, queue),
                None if briefly => return false,
                None => state = self.slice_ended.wait(state).unwrap(),
            }
            // A job that goes on may be waiting for one that this bias never picks.
            if !finished {
                bias = state.draw_bias();
            }
        }
        true
    }

    fn run_overdue(&self, patience: Duration) -> bool {
        let mut state = self.state.lock().unwrap();
        let overdue = state.ready().filter(|(_, job)| job.submitted.elapsed() >= patience);
        let overdue: Vec<Queue> = overdue.map(|(queue, _)| queue).collect();
        state.random.choice(overdue).map(|queue| self.run_slice(state, queue)).is_some()
    }

    /// Also tells whether the job finished.
    fn run_slice<'a>(&'a self, mut state: Guard<'a>, queue: Queue) -> (Guard<'a>, bool) {
        const STAYS: &str = "a job stays in its queue until it is done";
        let mut work = state.backlogs.get_mut(&queue).expect(STAYS).jobs[0].work.take().expect(STAYS);
        drop(state);
        let unfinished = work().is_pending().then_some(work);

        let mut state = self.state.lock().unwrap();
        let jobs = &mut state.backlogs.get_mut(&queue).expect(STAYS).jobs;
        let finished = unfinished.is_none();
        jobs[0].work = unfinished;
        if finished {
            jobs.pop_front();
            if jobs.is_empty() {
                state.backlogs.remove(&queue);
            }
        }
        self.slice_ended.notify_all();
        (state, finished)
    }
}
