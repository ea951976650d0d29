//! The way to one device's worker.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Mutex;

use object::{Object, ObjectSymbol};
use outboard_device::{Device, DeviceAddress, DeviceError, MemoryKind, Result};
use outboard_shadow::PAGE;
use outboard_worker::{Connection, RemoteDevice, Socket};
use serde::de::DeserializeOwned;

use super::checker;
use crate::folder::WorkerFile;
use crate::process;
use crate::talk::{Fault, Greeting, Question, ROUTINE, decode, encode};

pub struct Link {
    pub device: RemoteDevice,
    greeting: Greeting,
    /// What the worker has printed to its two streams, from the part that has not been passed on.
    printed: Mutex<[File; 2]>,
    /// For each small size, how many blocks have had it, and those that are ready.
    stocks: Mutex<BTreeMap<usize, (usize, Vec<usize>)>>,
}

fn failed(cause: io::Error) -> DeviceError {
    DeviceError::Failed(format!("the checker cannot start its worker process: {cause}"))
}

/// By system calls, since a program may have a `socket`, a `connect` or a `send` of its own.
fn connect(path: PathBuf) -> io::Result<File> {
    let outcome = |status| if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status as i32) };
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; _] };
    address.sun_path.iter_mut().zip(path.as_os_str().as_bytes()).for_each(|(to, &byte)| *to = byte as _);
    // SAFETY: the new descriptor has no other owner, and the address has the size that is given.
    unsafe {
        let socket = File::from_raw_fd(outcome(libc::syscall(
            libc::SYS_socket,
            libc::AF_UNIX,
            libc::SOCK_STREAM | libc::SOCK_CLOEXEC,
            0,
        ))?);
        outcome(libc::syscall(
            libc::SYS_connect,
            socket.as_raw_fd(),
            &raw const address,
            size_of_val(&address),
        ))
        .map(|_| socket)
    }
}

impl Link {
    pub fn open(greeting: Greeting, common: OsString) -> Result<Self> {
        let folder = &checker().folder;
        let path = |file| folder.worker_file(greeting.program, greeting.device, file);
        let mut socket = folder.socket(connect).map_err(failed)?;
        socket.write_all(greeting.words().map(u32::to_le_bytes).as_flattened()).map_err(failed)?;
        let connection = Connection::open(Box::new(
            Socket::new(OwnedFd::from(socket).into()).map_err(failed)?,
        ))
        .map_err(|error| {
            let said = std::fs::read_to_string(path(WorkerFile::Errors)).unwrap_or_default();
            failed(io::Error::other(format!("{error}\n{}", said.trim())))
        })?;
        connection.ask_extension(encode(&Question::Share(common)))?;
        let [output, errors] =
            [WorkerFile::Output, WorkerFile::Errors].map(|file| File::open(path(file)).map_err(failed));
        Ok(Self {
            device: connection.devices()?.remove(0),
            greeting,
            stocks: Mutex::default(),
            printed: Mutex::new([output?, errors?]),
        })
    }

    pub fn ask<T: DeserializeOwned>(&self, question: &Question) -> Result<T> {
        decode(&self.device.connection().ask_extension(encode(question))?)
    }

    /// If the worker is gone, the next batch says so.
    pub fn tell(&self, news: &Question) {
        let _ = self.device.connection().tell_extension(encode(news));
    }

    /// A size that the program keeps asking for costs no round trip.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceAddress> {
        if bytes <= PAGE {
            let mut stocks = self.stocks.lock().unwrap();
            let (uses, ready) = stocks.entry(bytes).or_default();
            *uses += 1;
            if *uses > ROUTINE && ready.is_empty() {
                *ready = self.ask(&Question::Stock(bytes))?;
            }
            if let Some(address) = ready.pop() {
                return Ok(address as DeviceAddress);
            }
        }
        self.device.allocate(MemoryKind::Device, bytes)
    }

    /// Gives the worker the very libraries to which this process would bind the image.
    pub fn open_libraries(&self, image: &[u8]) -> Result<()> {
        let image = object::File::parse(image).ok();
        let imports = image.iter().flat_map(|file| file.dynamic_symbols()).filter(ObjectSymbol::is_undefined);
        let names = imports.filter_map(|symbol| CString::new(symbol.name_bytes().ok()?).ok());
        let mut libraries: Vec<OsString> = Vec::new();
        let program = std::env::args_os().next();
        for library in
            [c"__kmpc_fork_call".into()].into_iter().chain(names).filter_map(|name| library_defining(&name))
        {
            if !libraries.contains(&library) && Some(&library) != program.as_ref() {
                libraries.push(library);
            }
        }
        self.ask(&Question::Open(libraries))
    }

    /// Puts what kernels have printed into the program's own streams, so that the order is kept.
    pub fn pass_on_output(&self) {
        // SAFETY: the streams are the C library's.
        let streams = unsafe { [process::stdout, process::stderr] };
        let texts = self.printed.lock().unwrap().each_mut().map(|file| {
            let mut text = Vec::new();
            let _ = Read::take(file, u64::MAX).read_to_end(&mut text);
            text
        });
        for (text, stream) in texts.into_iter().zip(streams).filter(|(text, _)| !text.is_empty()) {
            // SAFETY: the text has this length.
            unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream) };
        }
    }

    /// How the worker has ended, if it has, and the faults that it has left.
    pub fn remains(&self) -> Option<(ExitStatus, Vec<(Fault, usize)>)> {
        let read = |file| {
            std::fs::read(checker().folder.worker_file(self.greeting.program, self.greeting.device, file))
                .ok()
        };
        let status = ExitStatus::from_raw(i32::from_le_bytes(read(WorkerFile::Status)?.try_into().ok()?));
        Some((status, read(WorkerFile::LastFaults).and_then(|bytes| decode(&bytes).ok()).unwrap_or_default()))
    }
}

fn library_defining(name: &CStr) -> Option<OsString> {
    // SAFETY: the second call fills the record, whose name is a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()), &mut info) != 0;
        // A failed search must not show in the program's next `dlerror`.
        libc::dlerror();
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}
