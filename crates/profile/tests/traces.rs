//! Reports on traces that are made up at random, whole or damaged.

use outboard_profile::Run;
use proptest::prelude::*;
use serde_json::{Value, json};

const HEADER: &str = "{\"beginningOfTime\":1,\"traceEvents\":[";
const END: &str = r#"{"cat":"end","name":"exit","args":{"device":0},"pid":1,"tid":1,"ts":0.000,"ph":"i"}"#;

/// As the library writes it: the constants of `args`, and then its figures.
fn event(kind: (&str, &str), arguments: [Value; 2], [thread, start, length]: [u64; 3]) -> String {
    let ((category, name), [constants, figures]) = (kind, arguments.map(|object| object.to_string()));
    let arguments = [&constants[..constants.len() - 1], &figures[1..]].join(",");
    let [start, length] = [start, length].map(|time| format!("{}.{:03}", time / 1000, time % 1000));
    format!(
        r#"{{"cat":"{category}","name":"{name}","args":{arguments},"pid":1,"tid":{thread},"ts":{start},"dur":{length},"ph":"X"}}"#
    )
}

fn trace(events: &[String]) -> String {
    format!("{HEADER}\n{},\n{END}\n]}}\n", events.join(",\n"))
}

/// Makes the report in all three forms, and gives the JSON one.
fn report(trace: &[u8]) -> Value {
    let (mut run, mut json) = (Run::new(true), Vec::new());
    run.add(trace).unwrap();
    let report = run.report(vec!["p".into()]);
    assert!(!report.to_string().contains('\u{1b}'));
    report.write_html(std::io::sink()).unwrap();
    report.write_json(&mut json).unwrap();
    serde_json::from_slice(&json).unwrap()
}

fn any_event() -> impl Strategy<Value = String> {
    let number = || prop::sample::select(vec![0, 1, 256, 512, 4096, u64::MAX]);
    let kinds =
        [("construct", "target"), ("kernel", "k"), ("device", "k"), ("memory", "map"), ("memory", "unmap")];
    let kinds =
        [&kinds[..], &[("memory", "allocate"), ("memory", "expose")], &[("transfer", "t"); 5]].concat();
    let route = prop::sample::select(vec!["to", "from", "between", "fill"]);
    let figures = [number(), number(), number(), number(), number(), number(), number()];
    (prop::sample::select(kinds), route, "([a\u{1b}:1,\"}\\\\]|,\"to\":1){0,3}", figures).prop_map(
        |((category, name), route, text, figures)| {
            let [to, from, bytes, hash, start, length, thread] = figures;
            let route = (category == "transfer").then_some(route);
            let constants = json!({ "source": text, "variable": text, "device": 0, "route": route });
            let figures = json!({ "to": to, "from": from, "bytes": bytes, "hash": hash, "uses": [to, from] });
            event((category, name), [constants, figures], [thread % 2, start, length])
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_events_are_counted(events in prop::collection::vec(any_event(), 1..40)) {
        let report = report(trace(&events).as_bytes());
        prop_assert_eq!(&report["is_complete"], true);
        prop_assert_eq!(&report["time"]["kernels"]["count"], events.iter().filter(|event| event.contains("\"kernel\"")).count());
    }

    #[test]
    fn a_cut_trace_keeps_its_whole_lines_and_says_that_it_is_cut(events in prop::collection::vec(any_event(), 1..20), at: prop::sample::Index) {
        let trace = trace(&events);
        let kept = &trace[..at.index(trace.len() - END.len()  - 4)];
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
            let (constants, start) = (json!({ "source": format!("p.c:{step}"), "device": device, "route": "to" }), 10 * step as u64);
            events.push(event(("transfer", "t"), [constants, json!({ "to": 4096, "bytes": 512, "hash": hash })], [1, start, 1]));
            events.push(event(("kernel", "k"), [json!({ "device": device }), json!({ "uses": [] })], [1, start + 5, 1]));
        }
        let report = report(trace(&events).as_bytes());
        let findings = report["findings"].as_array().unwrap();
        prop_assert!(findings.iter().all(|finding| finding["pattern"] == "duplicate transfer"));
        prop_assert_eq!(findings.len() as u64, expected);
    }
}
