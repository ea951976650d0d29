//! What `outboard devices` and `__tgt_print_device_info` print.

use outboard_device::{DeviceInfo, Unavailable};

pub fn device(number: usize, info: &DeviceInfo) -> String {
    let rows = [
        ("Kind", info.kind.to_owned()),
        ("Architecture", info.architecture.clone()),
        ("UID", info.uid.clone()),
        ("Compute units", info.compute_units.to_string()),
        (
            "Memory",
            format!("{:.1} GiB ({} bytes)", info.memory_bytes as f64 / f64::from(1 << 30), info.memory_bytes),
        ),
        ("Thread limit", info.thread_limit.to_string()),
        ("Shared memory per team", format!("{} bytes", info.shared_bytes_per_team)),
        ("Unified shared memory", if info.reaches_host_memory { "yes" } else { "no" }.to_owned()),
    ];
    let rows = rows.map(|(label, value)| format!("  {:<24}{value}\n", format!("{label}:")));
    format!("Device {number}: {}\n{}", info.name, rows.concat())
}

pub fn unavailable(Unavailable { kind, reason }: &Unavailable) -> String {
    format!("Unavailable: {kind}: {reason}\n")
}
