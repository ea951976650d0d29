//! The workers' devices, as the program's back end.

use std::collections::BTreeMap;

use outboard_device::image::Target;
use outboard_device::{Backend, Device, Result, Unavailable};
use outboard_worker::{Connection, RemoteDevice};

use crate::link::Link;
use crate::{Job, Member};

const KIND: &str = "remote";

pub struct RemoteBackend {
    job: &'static Job,
    /// In rank order, each with its worker.
    devices: Vec<(RemoteDevice, &'static Member)>,
    unavailable: Vec<Unavailable>,
}

impl RemoteBackend {
    /// Asks each worker for its devices.
    pub fn new(job: &'static Job) -> Result<Self> {
        let (mut devices, mut owners, mut reasons) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for worker in job.workers() {
            let connection = Connection::open(Box::new(Link::new(job, worker.rank)))?;
            for device in connection.devices()? {
                devices.push((device, worker.to_string()));
                owners.push(worker);
            }
            // A worker's extension answers with a line for each device that it cannot use.
            for reason in String::from_utf8_lossy(&connection.ask_extension(Vec::new())?).lines() {
                reasons.entry(reason.into()).or_default().push(worker);
            }
        }
        let explain = |(reason, workers): (String, Vec<&Member>)| {
            let others =
                if workers.len() > 1 { format!(" and {} more", workers.len() - 1) } else { String::new() };
            Unavailable { kind: KIND, reason: format!("{}{others}: {reason}", workers[0]) }
        };
        let unavailable = reasons.into_iter().map(explain).collect();
        Ok(Self { job, devices: RemoteDevice::join(devices).into_iter().zip(owners).collect(), unavailable })
    }

    /// The worker of each device.
    pub fn owners(&self) -> impl ExactSizeIterator<Item = &'static Member> {
        self.devices.iter().map(|&(_, worker)| worker)
    }
}

impl Backend for RemoteBackend {
    fn serves(&self, _: &Target) -> bool {
        true
    }

    fn start(&self) -> Vec<std::result::Result<Box<dyn Device>, Unavailable>> {
        let devices = self.devices.iter().map(|(device, _)| Ok(Box::new(device.clone()) as _));
        devices.chain(self.unavailable.iter().cloned().map(Err)).collect()
    }

    fn shut_down(&self) {
        self.job.leave();
    }
}
