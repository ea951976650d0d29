//! The settings that a kernel on the CPU device takes from the thread that launches it, such as a
//! `thread_limit` clause. They travel in the launch's grid, which a CPU has no other use for.

use outboard_device::Launch;
use outboard_libomp::Libomp;

pub fn pack(launch: &mut Launch) {
    if let Ok(omp) = Libomp::find() {
        launch.threads = [(omp.omp_get_thread_limit)() as u32, (omp.omp_get_max_threads)() as u32, 0];
    }
}

/// Runs a kernel with the launch's settings.
#[cfg(feature = "command")]
pub fn adopt<T: Send>(
    &Launch { threads: [limit, threads, _], .. }: &Launch,
    kernel: impl FnOnce() -> T + Send,
) -> T {
    use outboard_libomp::OWN_LOCATION;
    let Ok(omp) = Libomp::find() else { return kernel() };
    let run = || {
        (omp.omp_set_num_threads)(threads as i32);
        kernel()
    };
    if (omp.omp_get_thread_limit)() == limit as i32 {
        return run();
    }
    // libomp never takes a thread's limit off again.
    let limited = || {
        (omp.__kmpc_set_thread_limit)(
            &OWN_LOCATION,
            (omp.__kmpc_global_thread_num)(&OWN_LOCATION),
            limit as i32,
        );
        run()
    };
    std::thread::scope(|scope| scope.spawn(limited).join()).expect("a kernel does not panic")
}
