//! MPI jobs that stay on this machine.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use crate::Runner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    Open,
    Mpich,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    SharedMemory,
    Loopback,
}

impl Mpi {
    pub const BOTH: [Self; 2] = [Self::Open, Self::Mpich];

    /// Debian's suffix for its commands.
    pub fn name(self) -> &'static str {
        if self == Self::Open { "openmpi" } else { "mpich" }
    }

    pub fn compiler(self) -> Command {
        Command::new(format!("mpicc.{}", self.name()))
    }

    pub fn launcher(self) -> String {
        format!("mpiexec.{}", self.name())
    }

    pub fn environment(self, medium: Medium) -> Vec<(String, OsString)> {
        let common = match self {
            Self::Open => {
                "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
                 OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_odls_base_sigkill_timeout=0 OMPI_MCA_pml=ob1 \
                 OMPI_MCA_osc=^ucx OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo"
            }
            Self::Mpich => "UCX_NET_DEVICES=lo",
        };
        let chosen = match (self, medium) {
            (Self::Open, Medium::SharedMemory) => "OMPI_MCA_btl=self,vader",
            (Self::Open, Medium::Loopback) => "OMPI_MCA_btl=self,tcp",
            (Self::Mpich, Medium::SharedMemory) => "",
            (Self::Mpich, Medium::Loopback) => "UCX_TLS=self,tcp MPIR_CVAR_NOLOCAL=1",
        };
        let pairs = [common, chosen]
            .into_iter()
            .flat_map(str::split_whitespace)
            .filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// Runs a program as rank 0 under `outboard VERB --remote`, with workers as the ranks after it.
    pub fn runner(self, medium: Medium, outboard: &Path, verb: &[&str], workers: usize) -> Runner {
        // The program's arguments come last to the runner, and the workers must follow them.
        let script = r#"launcher=$1 outboard=$2 workers=$3; shift 3
                        exec "$launcher" -n 1 "$outboard" "$@" : -n "$workers" "$outboard" serve </dev/null"#;
        let mut prefix: Vec<OsString> = ["sh", "-c", script, "job", &self.launcher()].map(Into::into).into();
        prefix.extend([outboard.into(), workers.to_string().into()]);
        prefix.extend(verb.iter().chain(&["--remote", "--"]).map(Into::into));
        Runner { prefix, environment: self.environment(medium), seconds: 120 }
    }
}
