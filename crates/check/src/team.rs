//! The settings that a kernel on the CPU device takes from the thread that launches it, such as a
//! `thread_limit` clause. They travel in the launch's grid, which a CPU has no other use for.

use outboard_device::Launch;
use outboard_libomp::Libomp;

pub fn pack(launch: &mut Launch) {
    if let Ok(omp) = Libomp::find() {
        launch.threads = [(omp.omp_get_thread_limit)() as u32, (omp.omp_get_max_threads)() as u32, 0];
    }
}

#[cfg(feature = "command")]
pub fn adopt(&Launch { threads: [limit, threads, _], .. }: &Launch) {
    use outboard_libomp::OWN_LOCATION;
    if let Ok(omp) = Libomp::find() {
        (omp.__kmpc_set_thread_limit)(
            &OWN_LOCATION,
            (omp.__kmpc_global_thread_num)(&OWN_LOCATION),
            limit as i32,
        );
        (omp.omp_set_num_threads)(threads as i32);
    }
}
