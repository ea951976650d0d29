//! Every environment variable that the runtime reads.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use outboard_device::cpu;
use outboard_device::cuda::CudaBackend;
use outboard_device::hsa::HsaBackend;

use crate::geometry::Tuning;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub cpu_devices: usize,
    pub cpu_thread_limit: Option<u32>,
    /// The most idle bytes that a device keeps, if the default is not wanted.
    pub pool_limit: Option<usize>,
    pub largest_pooled_block: usize,
    pub info: u32,
    pub always_attach: bool,
    pub cuda: CudaBackend,
    pub hsa: HsaBackend,
    pub(crate) tuning: Tuning,
    /// Dynamic shared memory for each team of a launch that asks for none.
    pub shared_bytes: u32,
    pub device_debug_bits: u32,
    /// The size of the heap that the device library uses, if the default is not wanted.
    pub heap_bytes: Option<usize>,
    /// The device whose entries are listed, or -1 for all.
    pub dump_entries: Option<i64>,
    /// The values of [`HANDED_ON`] as they were typed.
    texts: BTreeMap<&'static str, OsString>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cpu_devices: 4,
            cpu_thread_limit: None,
            pool_limit: None,
            largest_pooled_block: usize::MAX,
            info: 0,
            always_attach: false,
            cuda: CudaBackend::default(),
            hsa: HsaBackend::default(),
            tuning: Tuning::default(),
            shared_bytes: 0,
            device_debug_bits: 0,
            heap_bytes: None,
            dump_entries: None,
            texts: BTreeMap::new(),
        }
    }
}

type Apply = fn(&mut Settings, &str) -> Result<(), String>;

const VARIABLES: &[(&str, Apply)] = &[
    ("OUTBOARD_CPU_DEVICES", |settings, text| {
        number(text, 0, cpu::MAX_DEVICES as i64).map(|count| settings.cpu_devices = count as usize)
    }),
    ("OUTBOARD_CPU_THREAD_LIMIT", |settings, text| {
        positive(text).map(|limit| settings.cpu_thread_limit = Some(limit))
    }),
    ("OUTBOARD_POOL_LIMIT", |settings, text| size(text).map(|bytes| settings.pool_limit = Some(bytes))),
    ("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD", |settings, text| {
        size(text).map(|bytes| settings.largest_pooled_block = bytes)
    }),
    ("LIBOMPTARGET_INFO", |settings, text| {
        number(text, -1, u32::MAX.into()).map(|bits| settings.info = bits as u32)
    }),
    ("LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS", |settings, text| {
        switch(text).map(|on| settings.always_attach = on)
    }),
    ("LIBOMPTARGET_STACK_SIZE", |settings, text| {
        size(text).map(|bytes| (settings.cuda.stack_bytes, settings.hsa.stack_bytes) = (Some(bytes), bytes))
    }),
    ("LIBOMPTARGET_HEAP_SIZE", |settings, text| {
        settings.hsa.heap_bytes = size(text)?;
        settings.heap_bytes = Some(settings.hsa.heap_bytes);
        settings.cuda.heap_bytes = settings.heap_bytes;
        Ok(())
    }),
    ("LIBOMPTARGET_SHARED_MEMORY_SIZE", |settings, text| {
        size(text).map(|bytes| settings.shared_bytes = bytes.try_into().unwrap_or(u32::MAX))
    }),
    ("LIBOMPTARGET_DEVICE_RTL_DEBUG", |settings, text| {
        number(text, -1, u32::MAX.into()).map(|bits| settings.device_debug_bits = bits as u32)
    }),
    ("LIBOMPTARGET_MIN_THREADS_FOR_LOW_TRIP_COUNT", |settings, text| {
        positive(text).map(|threads| settings.tuning.fewest_threads = threads)
    }),
    ("LIBOMPTARGET_REUSE_BLOCKS_FOR_HIGH_TRIP_COUNT", |settings, text| {
        switch(text).map(|on| settings.tuning.reuses_teams = on)
    }),
    ("LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES", |settings, text| {
        positive(text).map(|count| settings.hsa.queues = count)
    }),
    ("LIBOMPTARGET_AMDGPU_HSA_QUEUE_SIZE", |settings, text| {
        positive(text).map(|count| settings.hsa.queue_packets = count)
    }),
    ("LIBOMPTARGET_AMDGPU_TEAMS_PER_CU", |settings, text| {
        positive(text).map(|count| settings.hsa.teams_per_unit = count)
    }),
    ("OMPTARGET_DUMP_OFFLOAD_ENTRIES", |settings, text| {
        number(text, -1, i32::MAX.into()).map(|device| settings.dump_entries = Some(device))
    }),
    ("OMP_NUM_TEAMS", |settings, text| positive(text).map(|teams| settings.tuning.team_limit = teams)),
    ("OMP_TEAMS_THREAD_LIMIT", |settings, text| {
        positive(text).map(|threads| settings.tuning.thread_limit = threads)
    }),
];

/// Paths and patterns, which the tool that they are for reads itself.
const HANDED_ON: &[&str] = &[
    "OUTBOARD_CHECK",
    "OUTBOARD_RECORD",
    "OUTBOARD_RECORD_KERNEL",
    "OUTBOARD_RECORD_LAUNCH",
    "OUTBOARD_REMOTE",
    "OUTBOARD_MPI",
    "LIBOMPTARGET_RECORD",
    "OUTBOARD_PROFILE",
    "LIBOMPTARGET_PROFILE",
];

/// Those by which the command speaks to the library.
const COMMAND_S_OWN: [&str; 3] = ["OUTBOARD_CHECK", "OUTBOARD_PROFILE", "OUTBOARD_REMOTE"];

/// How a launcher speaks to the MPI library of the processes that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    OpenMpi,
    Pmi,
    Pmix,
}

/// Where a rank may stand. A launcher's own word comes before that of the job that it runs in.
const RANKS: [(&str, Option<Launcher>); 7] = [
    ("OMPI_COMM_WORLD_RANK", Some(Launcher::OpenMpi)),
    ("PMI_RANK", Some(Launcher::Pmi)),
    ("PMI_ID", Some(Launcher::Pmi)),
    ("PMIX_RANK", Some(Launcher::Pmix)),
    ("PALS_RANKID", None),
    ("FLUX_TASK_RANK", None),
    ("SLURM_PROCID", None),
];

/// The process's rank or 0, and the kind of its launcher if that is known.
pub fn launched() -> (u32, Option<Launcher>) {
    let rank = |name| unquoted(&std::env::var_os(name)?).to_str()?.parse().ok();
    RANKS.iter().find_map(|&(name, launcher)| Some((rank(name)?, launcher))).unwrap_or_default()
}

/// `docker --env-file` and its like keep the quotes.
fn unquoted(value: &OsStr) -> &OsStr {
    match value.as_bytes().trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] | inner => {
            OsStr::from_bytes(inner.trim_ascii())
        }
    }
}

fn positive(text: &str) -> Result<u32, String> {
    number(text, 1, i32::MAX.into()).map(|value| value as u32)
}

fn number(text: &str, least: i64, most: i64) -> Result<i64, String> {
    let parsed =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| i64::from_str_radix(digits, 16));
    parsed
        .ok()
        .filter(|value| (least..=most).contains(value))
        .ok_or(format!("a whole number from {least} to {most}"))
}

fn size(text: &str) -> Result<usize, String> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text);
    // The parser would take "1,5G" or "1 5G" for 15 GiB.
    let is_one_number =
        text.split(|c: char| !c.is_ascii_digit() && c != '.').filter(|part| !part.is_empty()).count() == 1;
    parsed
        .ok()
        .filter(|_| is_one_number)
        .map(|bytes| bytes as usize)
        .ok_or("a size such as 4096, 64K, 512M or 1.5G".into())
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text {
        "1" | "true" | "on" | "yes" => Ok(true),
        "0" | "false" | "off" | "no" => Ok(false),
        _ => Err("true or false".into()),
    }
}

impl Settings {
    /// Reads the process's environment, and warns of each variable that is ignored.
    pub fn from_environment() -> Self {
        Self::default().with_environment()
    }

    /// As `from_environment`, with these as the defaults.
    pub fn with_environment(mut self) -> Self {
        self.apply(std::env::vars_os()).iter().for_each(crate::report::warn);
        self
    }

    /// The value of one of the variables that are handed on, unless it is empty.
    pub fn text(&self, name: &str) -> Option<&OsStr> {
        debug_assert!(HANDED_ON.contains(&name));
        self.texts.get(name).map(OsString::as_os_str).filter(|text| !text.is_empty())
    }

    pub fn parse(variables: impl IntoIterator<Item = (OsString, OsString)>) -> (Self, Vec<String>) {
        let mut settings = Self::default();
        let complaints = settings.apply(variables);
        (settings, complaints)
    }

    fn apply(&mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Vec<String> {
        let mut complaints = Vec::new();
        for (name, value) in variables {
            let name = name.to_string_lossy();
            if let Some(known) = HANDED_ON.iter().find(|known| **known == name) {
                self.texts.insert(known, unquoted(&value).into());
            } else if let Some((_, apply)) = VARIABLES.iter().find(|(known, _)| *known == name) {
                let text = unquoted(&value).to_string_lossy().to_ascii_lowercase();
                if let Some(Err(expected)) = (!text.is_empty()).then(|| apply(self, &text)) {
                    complaints.push(format!("{name}={value:?} is ignored: it must be {expected}"));
                }
            } else if name.get(..9).is_some_and(|prefix| prefix.eq_ignore_ascii_case("OUTBOARD_")) {
                let own: Vec<&str> = VARIABLES
                    .iter()
                    .map(|(known, _)| *known)
                    .chain(HANDED_ON.iter().copied())
                    .filter(|known| known.starts_with("OUTBOARD_") && !COMMAND_S_OWN.contains(known))
                    .collect();
                complaints.push(format!("{name} is not a setting\nThe settings are {}.", own.join(", ")));
            }
        }
        complaints
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(name: &str, value: &str) -> (Settings, Vec<String>) {
        Settings::parse([(name.into(), value.into())])
    }

    #[test]
    fn takes_values_as_people_type_them() {
        for text in ["1610612736", " 1536m\r\n", "1.5G", "1.5 GiB", "\"1536 MB\""] {
            assert_eq!(parse("OUTBOARD_POOL_LIMIT", text).0.pool_limit, Some(1536 << 20), "{text}");
        }
        assert_eq!(parse("LIBOMPTARGET_INFO", "-1").0.info, u32::MAX);
        assert_eq!(parse("LIBOMPTARGET_INFO", "0X20").0.info, 32);
        assert!(parse("LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS", "True ").0.always_attach);
        assert_eq!(parse("OUTBOARD_CPU_DEVICES", ""), (Settings::default(), vec![]));
    }

    #[test]
    fn names_what_it_ignores() {
        for (name, value, said) in [
            ("OUTBOARD_CPU_DEVICES", "65", "from 0 to 64"),
            ("OUTBOARD_POOL_LIMIT", "1,5G", "a size"),
            ("OUTBOARD_POOL_LIMIT", "1 5G", "a size"),
            ("OUTBOARD_CPU_DEVICE", "2", "OUTBOARD_CPU_DEVICES"),
            ("OUTBOARD_MPILIB", "x", "OUTBOARD_RECORD_LAUNCH, OUTBOARD_MPI."),
            ("outboard_cpu_devices", "2", "not a setting"),
        ] {
            let (settings, complaints) = parse(name, value);
            assert_eq!(settings, Settings::default());
            assert!(complaints[0].contains(name) && complaints[0].contains(said), "{complaints:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_refused_value_changes_nothing(index in 0..VARIABLES.len(), value in "[-0-9xkKgG., e]{0,8}|\\PC{0,6}") {
            let (settings, complaints) = parse(VARIABLES[index].0, &value);
            prop_assert!(complaints.is_empty() || settings == Settings::default());
            prop_assert!(settings.cpu_devices <= cpu::MAX_DEVICES && settings.cpu_thread_limit != Some(0));
        }
    }
}
