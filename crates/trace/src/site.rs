//! The parts of events that repeat, formatted once for each place in the program.

use foldhash::HashMap;
use outboard_runtime::SourceText;
use outboard_runtime::event::{Activity, Kind};
use outboard_symbols::FindFile;
use serde_json::{Value, json};

use crate::line;

/// Compilers pass a construct's line. The debug information has a routine's, and each file's folder.
fn describe(activity: &Activity, find_file: FindFile, wants_path: bool) -> Value {
    let given = activity.source.location();
    let mut place = json!({ "source": given.as_ref().map_or("unknown".into(), ToString::to_string) });
    if given.is_some() && !wants_path {
        return place;
    }
    let Some((file, address)) = activity.caller.checked_sub(1).and_then(find_file) else {
        return place;
    };
    match (outboard_symbols::locate(&file, address), given) {
        (Some(found), Some(given)) if file_name(&found.file) != file_name(&given.file) => {}
        (Some(found), given) => {
            if given.is_none() {
                place["source"] =
                    format!("{}:{}", file_name(&found.file), activity.source.line().unwrap_or(found.line))
                        .into();
            }
            if wants_path {
                place["path"] = found.file.into();
            }
        }
        (None, Some(_)) => {}
        (None, None) => {
            let function = outboard_symbols::function(&file, address).unwrap_or_else(|| "unknown".into());
            let file = file.to_string_lossy();
            place["source"] = format!("{function} ({}+{address:#x})", file_name(&file)).into();
        }
    }
    place
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What a step or a change to memory is, apart from its place.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum What {
    To,
    From,
    Between,
    Fill,
    Kernel,
    Map,
    Unmap,
    Allocate,
    Free,
    Expose,
}

pub struct Site {
    arguments: Value,
    pub head: Box<[u8]>,
}

pub struct Step {
    pub head: Box<[u8]>,
    /// For its twin on the device's track.
    pub device_head: Box<[u8]>,
}

#[derive(Default)]
pub struct Sites {
    pub sites: Vec<Site>,
    by_call: HashMap<(usize, usize, Option<usize>, usize), usize>,
    steps: HashMap<(usize, What, usize, usize), Step>,
    unloads: u64,
}

impl Sites {
    #[inline]
    pub fn forget_if_stale(&mut self, unloads: u64) {
        if std::mem::replace(&mut self.unloads, unloads) != unloads {
            self.by_call.clear();
            self.steps.clear();
        }
    }

    /// The activity's index in `sites`.
    #[inline]
    pub fn find(&mut self, activity: &Activity, find_file: FindFile, is_detailed: bool) -> usize {
        let (category, name) = match activity.kind {
            Kind::Target => ("construct", "target"),
            Kind::EnterData => ("construct", "target enter data"),
            Kind::ExitData => ("construct", "target exit data"),
            Kind::Update => ("construct", "target update"),
            Kind::Routine(name) => ("routine", name),
        };
        let key = (activity.caller, activity.source.address(), activity.device, name.as_ptr() as usize);
        *self.by_call.entry(key).or_insert_with(|| {
            let arguments = describe(activity, find_file, is_detailed);
            let mut own = arguments.clone();
            activity.device.into_iter().for_each(|device| own["device"] = device.into());
            activity.is_nowait.then(|| own["nowait"] = true.into());
            let arguments = json!({ "source": arguments["source"] });
            self.sites.push(Site { arguments, head: line::head(category, name, &own) });
            self.sites.len() - 1
        })
    }

    /// `kernel` is asked for only the first time, since a site has one kernel.
    #[inline]
    pub fn step(&mut self, key: (usize, What, SourceText, usize), kernel: impl FnOnce() -> String) -> &Step {
        let (site, what, variable, device) = key;
        self.steps.entry((site, what, variable.address(), device)).or_insert_with(|| {
            let (mut arguments, variable) = (self.sites[site].arguments.clone(), variable.name());
            arguments["device"] = device.into();
            variable.iter().for_each(|variable| arguments["variable"] = variable.as_str().into());
            let mut transfer = |route: &str, words: &str| {
                arguments["route"] = route.into();
                ("transfer", variable.as_ref().map_or(words.into(), |variable| format!("{variable} {words}")))
            };
            let (category, name) = match what {
                What::To => transfer("to", "to device"),
                What::From => transfer("from", "from device"),
                What::Between => transfer("between", "between devices"),
                What::Fill => transfer("fill", "fill"),
                What::Kernel => ("kernel", kernel()),
                What::Map => ("memory", "map".into()),
                What::Unmap => ("memory", "unmap".into()),
                What::Allocate => ("memory", "allocate".into()),
                What::Free => ("memory", "free".into()),
                What::Expose => ("memory", "expose".into()),
            };
            Step {
                head: line::head(category, &name, &arguments),
                device_head: line::head("device", &name, &json!({ "device": device })),
            }
        })
    }
}
