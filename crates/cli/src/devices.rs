//! `outboard devices`.

use outboard_mpi::{RemoteBackend, Role};
use outboard_runtime::{Settings, backends, describe};
use serde_json::json;

use crate::remote;

/// Gives nothing if another rank has told the user why there is no list.
pub fn list(as_json: bool, options: remote::Options) -> anyhow::Result<Option<String>> {
    let (mut devices, mut unavailable, mut owners) = (Vec::new(), Vec::new(), Vec::new());
    let settings = Settings::from_environment();
    let mut backends = if options.remote && !options.with_local { Vec::new() } else { backends(&settings) };
    if options.remote {
        let Some(job) = remote::join(Role::Program, &settings)? else { return Ok(None) };
        let backend = RemoteBackend::new(job)?;
        owners.extend(backend.owners());
        backends.insert(0, Box::new(backend));
    }
    for found in backends.iter().flat_map(|backend| backend.start()) {
        match found {
            Ok(device) => devices.push(device.info().clone()),
            Err(reason) => unavailable.push(reason),
        }
    }
    backends.iter().for_each(|backend| backend.shut_down());
    let devices = devices.iter().enumerate();
    if !as_json {
        let lines = devices.map(|(number, info)| describe::device(number, info));
        return Ok(Some(lines.chain(unavailable.iter().map(describe::unavailable)).collect()));
    }
    let devices: Vec<_> = devices
        .map(|(number, info)| {
            let mut device = json!({
                "number": number,
                "kind": info.kind,
                "name": info.name,
                "uid": info.uid,
                "architecture": info.architecture,
                "compute_units": info.compute_units,
                "memory_bytes": info.memory_bytes,
                "thread_limit": info.thread_limit,
                "shared_bytes_per_team": info.shared_bytes_per_team,
                "unified_shared_memory": info.reaches_host_memory,
            });
            if let Some(worker) = owners.get(number) {
                (device["host"], device["rank"]) = (worker.host.clone().into(), worker.rank.into());
            }
            device
        })
        .collect();
    let unavailable: Vec<_> =
        unavailable.iter().map(|device| json!({ "kind": device.kind, "reason": device.reason })).collect();
    Ok(Some(format!("{:#}\n", json!({ "devices": devices, "unavailable": unavailable }))))
}
