//! Reports on traces that are made up at random, whole or damaged.

use outboard_profile::Run;
use proptest::prelude::*;
use serde_json::{Value, json};

const HEADER: &str = "{\"beginningOfTime\":1,\"traceEvents\":[\n{\"name\":\"process_name\",\"args\":{\"name\":\"p\"},\"tid\":1,\"ts\":0}";
const END: &str = ",\n{\"cat\":\"end\",\"name\":\"exit\",\"args\":{},\"tid\":1,\"ts\":0}\n]}\n";

fn trace(events: &[Value]) -> String {
    [HEADER.into()]
        .into_iter()
        .chain(events.iter().map(|event| format!(",\n{event}")))
        .chain([END.into()])
        .collect()
}

/// Makes the report in all three forms, and gives the JSON one.
fn report(trace: &[u8]) -> Value {
    let (mut run, mut json) = (Run::default(), Vec::new());
    run.add(trace).unwrap();
    let report = run.report(vec!["p".into()]);
    assert!(!report.to_string().contains('\u{1b}'));
    report.write_html(std::io::sink()).unwrap();
    report.write_json(&mut json).unwrap();
    serde_json::from_slice(&json).unwrap()
}

fn any_event() -> impl Strategy<Value = Value> {
    let number = || prop::sample::select(vec![0, 1, 256, 512, 4096, u64::MAX]);
    let kinds =
        [("construct", "target"), ("kernel", "k"), ("device", "k"), ("memory", "map"), ("memory", "unmap")];
    let kinds =
        [&kinds[..], &[("memory", "allocate"), ("memory", "expose")], &[("transfer", "t"); 5]].concat();
    let route = prop::sample::select(vec!["to", "from", "between", "fill"]);
    let figures = [number(), number(), number(), number(), number(), number(), number()];
    (prop::sample::select(kinds), route, "[a\u{1b}:1]{0,3}", figures).prop_map(|((category, name), route, text, figures)| {
        let [to, from, bytes, hash, start, length, thread] = figures;
        let route = (category == "transfer").then_some(route);
        let arguments = json!({ "source": text, "variable": text, "device": 0, "route": route, "to": to, "from": from, "bytes": bytes, "hash": hash, "uses": [to] });
        json!({ "cat": category, "name": name, "args": arguments, "tid": thread % 2, "ts": start, "dur": length })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_events_are_counted(events in prop::collection::vec(any_event(), 0..40)) {
        let report = report(trace(&events).as_bytes());
        prop_assert_eq!(&report["is_complete"], true);
        prop_assert_eq!(&report["time"]["kernels"]["count"], events.iter().filter(|event| event["cat"] == "kernel").count());
    }

    #[test]
    fn a_cut_trace_keeps_its_whole_lines_and_says_that_it_is_cut(events in prop::collection::vec(any_event(), 1..20), at: prop::sample::Index) {
        let trace = trace(&events);
        let kept = &trace[..at.index(trace.len() - END.len())];
        let report = report(kept.as_bytes());
        let kernels = kept.lines().filter(|line| line.contains("\"kernel\"") && serde_json::from_str::<Value>(line.trim_end_matches(',')).is_ok());
        prop_assert_eq!(&report["is_complete"], false);
        prop_assert_eq!(&report["time"]["kernels"]["count"], kernels.count());
    }

    #[test]
    fn an_upload_is_a_duplicate_just_if_it_equals_the_last_one_to_its_device(uploads in prop::collection::vec((0..2usize, 0..2u64), 0..60)) {
        let (mut events, mut last, mut expected) = (Vec::new(), [None; 2], 0);
        for (step, &(device, hash)) in uploads.iter().enumerate() {
            expected += u64::from(last[device].replace(hash) == Some(hash));
            // Each has a line of its own, so that none is let off as rare.
            let arguments = json!({ "source": format!("p.c:{step}"), "device": device, "route": "to", "to": 4096, "bytes": 512, "hash": hash });
            events.push(json!({ "cat": "transfer", "name": "t", "args": arguments, "tid": 1, "ts": 10 * step, "dur": 1 }));
            events.push(json!({ "cat": "kernel", "name": "k", "args": { "device": device }, "tid": 1, "ts": 10 * step + 5, "dur": 1 }));
        }
        let report = report(trace(&events).as_bytes());
        let findings = report["findings"].as_array().unwrap();
        prop_assert!(findings.iter().all(|finding| finding["pattern"] == "duplicate transfer"));
        prop_assert_eq!(findings.len() as u64, expected);
    }
}
