//! `outboard devices`.

use outboard_runtime::{Settings, backends, describe};
use serde_json::json;

pub fn list(as_json: bool) -> String {
    let (mut devices, mut unavailable) = (Vec::new(), Vec::new());
    let backends = backends(&Settings::from_environment());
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
        return lines.chain(unavailable.iter().map(describe::unavailable)).collect();
    }
    let devices: Vec<_> = devices
        .map(|(number, info)| {
            json!({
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
            })
        })
        .collect();
    let unavailable: Vec<_> =
        unavailable.iter().map(|device| json!({ "kind": device.kind, "reason": device.reason })).collect();
    format!("{:#}\n", json!({ "devices": devices, "unavailable": unavailable }))
}
