//! Reads what a program leaves for the command: its processes' traces, or else the checker's journal.

#![no_main]

use outboard_check::report::Report;
use outboard_profile::Run;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if !input.starts_with(b"{") {
        let report = Report::of(input, true);
        let _ = (report.to_string(), serde_json::to_string(&report).unwrap());
        return;
    }
    let mut run = Run::new(true);
    input.split(|&byte| byte == 0).for_each(|trace| run.add(trace).unwrap());
    let report = run.report(vec!["program".into()]);
    assert!(!report.to_string().contains('\u{1b}'));
    report.write_json(std::io::sink()).unwrap();
    report.write_html(std::io::sink()).unwrap();
});
