//! Runs work as an OpenMP task, after the tasks that it depends on.

use std::ffi::{c_int, c_void};

use outboard_libomp::{Dependence, OWN_LOCATION, Task};
use outboard_runtime::{Error, Result};

use crate::{array, libomp};

const TIED: i32 = 1;

#[derive(Clone, Copy)]
pub struct DependObjects {
    pub count: c_int,
    pub objects: *const *const c_void,
}

impl DependObjects {
    unsafe fn dependences(self) -> Result<Vec<Dependence>> {
        // SAFETY: the program passes that many objects.
        let objects = unsafe { array(self.objects, self.count.max(0) as usize) };
        if objects.len() as i64 != i64::from(self.count) || objects.iter().any(|object| object.is_null()) {
            return Err(Error::misuse(
                "the list of depend objects is not valid\nInitialise each with the depobj directive.",
            ));
        }
        // SAFETY: an object points at its dependences, and the record before them holds their number.
        let listed = |&object: &*const c_void| unsafe {
            let first = object.cast::<Dependence>();
            array(first, (*first.sub(1)).address)
        };
        Ok(objects.iter().flat_map(listed).copied().collect())
    }
}

/// # Safety
/// The objects are as the `depobj` directive makes them.
pub unsafe fn spawn<F: FnOnce() + Send + 'static>(after: DependObjects, work: F) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe { after.dependences() }.map(|dependences| spawn_after(dependences, work))
}

pub fn spawn_after<F: FnOnce() + Send + 'static>(mut dependences: Vec<Dependence>, work: F) {
    unsafe extern "C" fn entry<F: FnOnce()>(_: i32, task: *mut Task) -> i32 {
        // SAFETY: `spawn_after` stored the work there, and a task runs once.
        unsafe { (*task).shareds.cast::<F>().read_unaligned()() };
        0
    }
    let omp = libomp();
    // SAFETY: libomp gives the task room for `work`, and copies the dependences before it returns.
    unsafe {
        let thread = (omp.__kmpc_global_thread_num)(&OWN_LOCATION);
        let task = (omp.__kmpc_omp_target_task_alloc)(
            &OWN_LOCATION,
            thread,
            TIED,
            size_of::<Task>(),
            size_of::<F>(),
            entry::<F>,
            -1,
        );
        (*task).shareds.cast::<F>().write_unaligned(work);
        let (count, list) = (dependences.len() as i32, dependences.as_mut_ptr());
        (omp.__kmpc_omp_task_with_deps)(&OWN_LOCATION, thread, task, count, list, 0, std::ptr::null_mut());
    }
}

/// Returns when a task with these dependences could start. The thread runs other tasks meanwhile.
pub fn wait_for(mut dependences: Vec<Dependence>) {
    if !dependences.is_empty() {
        let (omp, count, list) = (libomp(), dependences.len() as i32, dependences.as_mut_ptr());
        let thread = (omp.__kmpc_global_thread_num)(&OWN_LOCATION);
        // SAFETY: the list has that many dependences.
        unsafe { (omp.__kmpc_omp_wait_deps)(&OWN_LOCATION, thread, count, list, 0, std::ptr::null_mut()) };
    }
}
