//! The teams and threads that are worth trying for a kernel.

use super::{Clauses, Report};
use crate::format::Launch;

/// How many teams each compute unit of a GPU is given.
const TEAMS_PER_UNIT: [u32; 6] = [1, 2, 4, 8, 16, 32];

/// Powers of two from `first`, and `last` itself.
fn doubling(first: u32, last: u32) -> Vec<u32> {
    let powers =
        std::iter::successors(Some(first), |size| size.checked_mul(2)).take_while(|&size| size < last);
    powers.chain([last]).collect()
}

/// In order of threads. `baseline` is a replay as recorded, and a number in `fixed` is not searched.
pub fn candidates(launch: &Launch, baseline: &Report, fixed: Clauses) -> Vec<Clauses> {
    let (units, trips) = (baseline.compute_units.max(1), launch.geometry.trip_count);
    let all_threads =
        baseline.warp.map_or_else(|| doubling(1, units), |warp| doubling(warp, baseline.thread_limit));
    let mut candidates = Vec::new();
    for threads in fixed.threads.map_or(all_threads, |threads| vec![threads]) {
        let mut all_teams = match baseline.warp {
            _ if fixed.teams.is_some() => vec![fixed.teams],
            // The region may have no teams construct. More teams would each do all its work.
            _ if trips == 0 && baseline.grid[0] <= 1 => vec![None],
            None => doubling(1, (units / threads).max(1)).into_iter().map(Some).collect(),
            Some(_) => {
                let most = if trips == 0 { u32::MAX } else { trips.try_into().unwrap_or(u32::MAX) };
                let covering = (trips > 0).then(|| most.div_ceil(threads));
                let teams = TEAMS_PER_UNIT.map(|each| units.saturating_mul(each)).into_iter();
                // Beyond these, a team would have no iteration.
                let useful = covering.unwrap_or(most).max(baseline.grid[0]);
                teams
                    .filter(|&teams| teams <= useful)
                    .chain(covering)
                    .chain([baseline.grid[0]])
                    .map(Some)
                    .collect()
            }
        };
        all_teams.sort_unstable();
        all_teams.dedup();
        candidates.extend(all_teams.into_iter().map(|teams| Clauses { teams, threads: Some(threads) }));
    }
    candidates
}
