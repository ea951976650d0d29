//! An environment, one variable on each line.

#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use outboard_runtime::Settings;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for line in bytes.split(|&byte| byte == b'\n') {
        let mut parts = line.splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
        let (Some(name), Some(value)) = (parts.next(), parts.next()) else { continue };
        let (settings, complaints) = Settings::parse([(name, value)]);
        assert!(complaints.is_empty() || settings == Settings::default());
        assert!(settings.cpu_devices <= outboard_device::cpu::MAX_DEVICES);
    }
});
