//! The order and the timing of deferred work.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, mpsc};
use std::task::Poll;
use std::time::Duration;

use outboard_gpusim::scheduler::{Class, Queue, Scheduler, Work};

const NEVER: Duration = Duration::from_secs(3600);

fn nothing() -> Work {
    Box::new(|| Poll::Ready(()))
}

/// The order in which `a b` of one queue and `x y` of another run, where `y` waits for `a`.
fn order(seed: u64) -> String {
    let (scheduler, trace) = (Scheduler::new(seed, NEVER), Arc::new(Mutex::new(String::new())));
    let submit = |queue, after: &[_], letter| {
        let trace = trace.clone();
        let work = move || {
            trace.lock().unwrap().push(letter);
            Poll::Ready(())
        };
        scheduler.submit(Queue(queue), after, Class::Kernel, Box::new(work)).ticket
    };
    let (a, b) = (submit(1, &[], 'a'), submit(1, &[], 'b'));
    submit(2, &[], 'x');
    let y = submit(2, &[a], 'y');
    assert_eq!(*trace.lock().unwrap(), "");
    scheduler.wait(&[y]);
    scheduler.wait(&[b]);
    trace.lock().unwrap().clone()
}

#[test]
fn seeds_give_every_legal_order_and_no_other() {
    let orders: BTreeSet<String> = (0..200).map(order).collect();
    assert_eq!(Vec::from_iter(orders), ["abxy", "axby", "axyb", "xaby", "xayb"]);
}

#[test]
fn a_seed_repeats_its_order() {
    assert!((0..20).all(|seed| order(seed) == order(seed)));
}

#[test]
fn an_endless_job_holds_up_only_its_own_queue() {
    let scheduler = Scheduler::new(1, NEVER);
    let endless = scheduler.submit(Queue(1), &[], Class::Kernel, Box::new(|| Poll::Pending)).ticket;
    for _ in 0..50 {
        scheduler.wait(&[scheduler.submit(Queue(2), &[], Class::Kernel, nothing()).ticket]);
        assert!(!scheduler.poll(&[endless]));
    }
}

#[test]
fn work_that_nobody_waits_for_runs_in_the_end() {
    let scheduler = Scheduler::new(1, Duration::from_millis(1));
    let (sender, receiver) = mpsc::channel();
    scheduler.submit(Queue(1), &[], Class::Other, Box::new(move || Poll::Ready(_ = sender.send(5))));
    assert_eq!(receiver.recv_timeout(Duration::from_secs(60)), Ok(5));
}

#[test]
fn only_unordered_work_overlaps() {
    let scheduler = Scheduler::new(1, NEVER);
    let first = scheduler.submit(Queue(1), &[], Class::Kernel, nothing()).ticket;
    let relay = scheduler.submit(Queue(2), &[first], Class::Other, nothing()).ticket;
    assert_eq!(scheduler.submit(Queue(3), &[relay], Class::Transfer, nothing()).overlaps, []);
    let unordered = scheduler.submit(Queue(2), &[], Class::Kernel, nothing());
    assert_eq!(unordered.overlaps, [(Queue(3), Class::Transfer)]);
}
