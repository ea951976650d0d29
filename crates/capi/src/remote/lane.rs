//! The `nowait` constructs of one remote device that have left their helper threads.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;

use outboard_mpi::Crew;
use outboard_runtime::Workspace;

pub type Work = Box<dyn FnOnce(&mut Workspace) + Send>;

pub struct Lane {
    /// How many may be under way at once.
    width: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    busy: usize,
    waiting: VecDeque<Work>,
    /// They stay with the device, since one remembers much about each device that it has served.
    idle: Vec<Workspace>,
}

impl Lane {
    pub fn new(width: usize) -> Self {
        Self { width, state: Mutex::default() }
    }

    pub fn start(&'static self, crew: &Crew, mut work: Work) -> io::Result<()> {
        let mut state = self.state.lock().unwrap();
        if state.busy == self.width {
            state.waiting.push_back(work);
            return Ok(());
        }
        state.busy += 1;
        let mut workspace = state.idle.pop().unwrap_or_default();
        drop(state);
        crew.start(Box::new(move || {
            loop {
                work(&mut workspace);
                let mut state = self.state.lock().unwrap();
                let Some(next) = state.waiting.pop_front() else {
                    state.busy -= 1;
                    state.idle.push(workspace);
                    return Box::new(|| ());
                };
                work = next;
            }
        }))
    }
}
