//! Who is in the job. Every rank gets the same list, and so comes to the same verdict.

use std::fmt;

use outboard_worker::VERSION;

use crate::USAGE;

/// A greeting is `outboard VERSION ROLE HOST`, padded with zeroes. That holds for all versions.
pub const GREETING_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Program,
    Worker,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub rank: u32,
    pub host: String,
    pub role: Role,
    version: String,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} on {}", self.rank, self.host)
    }
}

pub fn greeting(role: Role, host: &str) -> Vec<u8> {
    let role = if role == Role::Program { "program" } else { "worker" };
    let mut greeting = format!("outboard {VERSION} {role} {host}").into_bytes();
    greeting.resize(GREETING_BYTES, 0);
    greeting
}

fn member(rank: u32, greeting: &[u8]) -> Option<Member> {
    let text = String::from_utf8_lossy(greeting.strip_prefix(b"outboard ")?);
    let (version, rest) = text.trim_end_matches('\0').split_once(' ')?;
    let (role, host) = rest.split_once(' ')?;
    let role = if role == "program" { Role::Program } else { Role::Worker };
    Some(Member { rank, host: host.into(), role, version: version.into() })
}

/// The members, or why they cannot work together.
pub fn read(greetings: &[u8]) -> Result<Vec<Member>, String> {
    let read = |(greeting, rank)| {
        member(rank, greeting).ok_or_else(|| format!("rank {rank} is not Outboard\n{USAGE}"))
    };
    let members: Vec<Member> =
        greetings.chunks(GREETING_BYTES).zip(0..).map(read).collect::<Result<_, _>>()?;
    let program = match members.iter().filter(|member| member.role == Role::Program).collect::<Vec<_>>()[..] {
        [program] => program,
        [] => return Err(format!("this MPI job has workers but no program\n{USAGE}")),
        [first, second, ..] => {
            return Err(format!("{first} and {second} both run a program, and a job can have one\n{USAGE}"));
        }
    };
    if members.len() == 1 {
        return Err(format!(
            "this MPI job has no workers\n{USAGE}\nIf you did, the launcher belongs to another MPI: name its library in OUTBOARD_MPI."
        ));
    }
    match members.iter().find(|member| member.version != program.version) {
        Some(other) => Err(format!(
            "the worker at {other} is Outboard {}, and the program at {program} runs on {}\n\
             Install the same version on all hosts.",
            other.version, program.version
        )),
        None => Ok(members),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn one_program_with_workers_is_a_job_and_no_damage_panics(
            ranks in prop::collection::vec((any::<bool>(), "[a-z. ]{1,64}"), 1..5),
            edits: Vec<(prop::sample::Index, u8)>,
        ) {
            let role = |is_program| if is_program { Role::Program } else { Role::Worker };
            let mut greetings: Vec<u8> = ranks.iter().flat_map(|(is_program, host)| greeting(role(*is_program), host)).collect();
            let is_job = ranks.len() > 1 && ranks.iter().filter(|(is_program, _)| *is_program).count() == 1;
            let found = read(&greetings).map(|members| {
                members.into_iter().map(|member| (member.role == Role::Program, member.host)).collect::<Vec<_>>()
            });
            prop_assert_eq!(found.ok(), is_job.then_some(ranks));
            for (at, byte) in edits {
                *at.get_mut(&mut greetings) = byte;
                let _ = read(&greetings);
            }
        }
    }
}
