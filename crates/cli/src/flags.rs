use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn execute(_: Arguments) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this command is not built yet")
}
