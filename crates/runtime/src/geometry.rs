//! How many teams and threads a launch on a GPU gets.

use outboard_device::GpuInfo;

/// How the compiler has laid a kernel out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Written for an exact grid, with no device library.
    #[default]
    Bare,
    /// One warp runs the team's sequential code, beside the workers.
    Generic,
    Spmd,
    /// Generic code that the optimiser has made SPMD. Its loop still gives iterations to teams.
    GenericSpmd,
    /// Each thread runs one iteration, so there must be threads for all.
    SpmdWithoutLoop,
}

/// What the compiler says of a kernel, in `<kernel>_kernel_environment`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelEnvironment {
    pub mode: Mode,
    /// 0 for no bound.
    pub min_threads: u32,
    pub max_threads: u32,
    /// The size of one team's part of a reduction, or 0 without one.
    pub reduction_bytes: u32,
    /// How many parts the kernel uses at most. From clang 23 there is one for each team.
    pub reduction_parts: Option<u32>,
}

impl KernelEnvironment {
    /// The record's size tells the layouts apart. Gives `None` for one that is not known.
    pub fn parse(record: &[u8]) -> Option<Self> {
        let number = |at: usize| Some(i32::from_le_bytes(*record.get(at..)?.first_chunk()?).max(0) as u32);
        let mode = match record.get(2)? {
            0 => Mode::Bare,
            1 => Mode::Generic,
            2 => Mode::Spmd,
            3 => Mode::GenericSpmd,
            6 => Mode::SpmdWithoutLoop,
            _ => return None,
        };
        let reduction_parts = match record.len() {
            48 => Some(number(24)?),
            40 => None,
            _ => return None,
        };
        Some(Self {
            mode,
            min_threads: number(4)?,
            max_threads: number(8)?,
            reduction_bytes: number(20)?,
            reduction_parts,
        })
    }
}

/// The user's settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    pub team_limit: u32,
    pub thread_limit: u32,
    /// A short loop is spread over more teams, but not with fewer threads than this in each.
    pub fewest_threads: u32,
    /// Whether a long loop gets only the default number of teams.
    pub reuses_teams: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { team_limit: u32::MAX, thread_limit: u32::MAX, fewest_threads: 32, reuses_teams: true }
    }
}

/// What a launch asks for. 0 leaves a number to the runtime, or means that it is not known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub teams: [u32; 3],
    pub threads: [u32; 3],
    pub trip_count: u64,
    pub is_exact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub teams: [u32; 3],
    pub threads: [u32; 3],
}

/// `thread_limit` is the most that the device can give this kernel. `None` means that the kernel needs
/// more teams than the device can have.
#[inline]
pub fn choose(
    request: &Request,
    kernel: &KernelEnvironment,
    thread_limit: u32,
    gpu: &GpuInfo,
    tuning: &Tuning,
) -> Option<Geometry> {
    if request.is_exact || kernel.mode == Mode::Bare {
        let [teams, threads] = [request.teams, request.threads].map(|sizes| sizes.map(|size| size.max(1)));
        return Some(Geometry { teams, threads });
    }
    // A clause's value is signed.
    let asked = |size: u32| Some(size).filter(|&size| size as i32 > 0);
    let (asked_teams, asked_threads) = (asked(request.teams[0]), asked(request.threads[0]));
    let main_warp = if kernel.mode == Mode::Generic { gpu.warp } else { 0 };
    let mut threads =
        asked_threads.map_or(kernel.min_threads.max(gpu.default_threads), |threads| threads + main_warp);
    threads = threads
        .min(asked(kernel.max_threads).unwrap_or(u32::MAX))
        .min(thread_limit)
        .min(tuning.thread_limit)
        .max(1);

    let (trips, default_teams) = (request.trip_count, u64::from(gpu.default_teams));
    let teams = match (kernel.mode, asked_teams) {
        (Mode::SpmdWithoutLoop, None) => {
            let teams = u32::try_from(trips.div_ceil(threads.into()).max(1))
                .ok()
                .filter(|&teams| teams <= gpu.team_limit)?;
            return Some(Geometry { teams: [teams, 1, 1], threads: [threads, 1, 1] });
        }
        (_, Some(teams)) => teams.into(),
        _ if trips == 0 => default_teams,
        (mode, None) => {
            if mode == Mode::Spmd && asked_threads.is_none() && trips < default_teams * u64::from(threads) {
                let covering = trips.div_ceil(default_teams).next_power_of_two() as u32;
                threads = threads.min(covering.max(tuning.fewest_threads));
            }
            let teams = if mode == Mode::Spmd { trips.div_ceil(threads.into()) } else { trips };
            if tuning.reuses_teams { teams.min(default_teams) } else { teams }
        }
    };
    let teams = teams.min(gpu.team_limit.min(tuning.team_limit).into()) as u32;
    Some(Geometry { teams: [teams, 1, 1], threads: [threads, 1, 1] })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GPU: GpuInfo = GpuInfo {
        warp: 32,
        team_limit: i32::MAX as u32,
        default_teams: 3200,
        default_threads: 128,
        resident_warps: 8448,
        clock_hertz: 1,
    };

    fn grid(mode: Mode, teams: u32, threads: u32, trip_count: u64) -> Option<(u32, u32)> {
        let request = Request { teams: [teams, 0, 0], threads: [threads, 0, 0], trip_count, is_exact: false };
        let kernel = KernelEnvironment { mode, ..KernelEnvironment::default() };
        choose(&request, &kernel, 1024, &GPU, &Tuning::default())
            .map(|chosen| (chosen.teams[0], chosen.threads[0]))
    }

    #[test]
    fn each_mode_has_its_rule() {
        assert_eq!(grid(Mode::Bare, 7, 2000, 0), Some((7, 2000)));
        assert_eq!(grid(Mode::Generic, 0, 64, 100), Some((100, 96)));
        assert_eq!(grid(Mode::GenericSpmd, 0, 64, 1 << 20), Some((3200, 64)));
        assert_eq!(grid(Mode::Spmd, 0, 0, 0), Some((3200, 128)));
        assert_eq!(grid(Mode::Spmd, 0, 0, 1000), Some((32, 32)));
        assert_eq!(grid(Mode::Spmd, 0, 0, 150_000), Some((2344, 64)));
        assert_eq!(grid(Mode::Spmd, 0, 256, 1000), Some((4, 256)));
        assert_eq!(grid(Mode::Spmd, 5, 32768, 1 << 30), Some((5, 1024)));
        assert_eq!(grid(Mode::SpmdWithoutLoop, 0, 0, 1 << 30), Some((1 << 23, 128)));
        assert_eq!(grid(Mode::SpmdWithoutLoop, 0, 0, 1 << 40), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_record_and_request_stay_within_the_limits(
            mut record in prop::collection::vec(any::<u8>(), 48),
            mode in 1u8..4, is_new: bool, teams: u32, threads: u32, trip_count: u64, limit in 1u32..1025,
        ) {
            record[2] = mode;
            record.truncate(if is_new { 40 } else { 48 });
            let kernel = KernelEnvironment::parse(&record).unwrap();
            prop_assert_eq!(KernelEnvironment::parse(&record[..39]), None);
            let request = Request { teams: [teams, 0, 0], threads: [threads, 0, 0], trip_count, is_exact: false };
            let chosen = choose(&request, &kernel, limit, &GPU, &Tuning::default()).unwrap();
            prop_assert!((1..=limit).contains(&chosen.threads[0]) && (1..=GPU.team_limit).contains(&chosen.teams[0]));
        }
    }
}
