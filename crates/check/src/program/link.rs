//! The way to one device's worker.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use object::{Object, ObjectSymbol};
use outboard_device::{Batch, Device, DeviceAddress, DeviceError, Measured, MemoryKind, Result};
use outboard_shadow::PAGE;
use outboard_worker::{Connection, RemoteDevice, Socket};
use serde::de::DeserializeOwned;

use super::checker;
use crate::process;
use crate::talk::{Fault, Greeting, Question, ROUTINE, WorkerFile, decode, encode};

pub struct Link {
    pub device: RemoteDevice,
    /// By [`WorkerFile`], each at the part that has not been read.
    files: Mutex<[File; 4]>,
    /// For each small size, how many blocks have had it, and those that are ready.
    stocks: Mutex<BTreeMap<usize, (usize, Vec<usize>)>>,
    kernels_in_flight: AtomicUsize,
    /// How many times the news have been asked for.
    pub collections: AtomicUsize,
}

/// Gives what has been added to the file, and frees the memory of that.
fn drain(mut file: &File) -> Vec<u8> {
    let mut news = Vec::new();
    if Read::take(file, u64::MAX).read_to_end(&mut news).is_ok_and(|bytes| bytes > 0) {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: it touches no memory of this process.
        _ = file
            .stream_position()
            .map(|end| unsafe { libc::fallocate(file.as_raw_fd(), mode, 0, end as i64) });
    }
    news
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
    pub fn open(device: usize, devices: usize, thread_limit: u32, common: OsString) -> Result<Self> {
        let file = || outboard_device::cpu::memory_file(c"outboard-worker").map_err(failed);
        let files = [file()?, file()?, file()?, file()?];
        let descriptors = files.each_ref().map(|file| file.as_raw_fd() as u32);
        let greeting =
            Greeting { program: std::process::id(), device, devices, thread_limit, files: descriptors };
        let mut socket = checker().folder.socket(connect).map_err(failed)?;
        socket.write_all(greeting.words().map(u32::to_le_bytes).as_flattened()).map_err(failed)?;
        let connection =
            Connection::open(Box::new(Socket::new(OwnedFd::from(socket).into()))).map_err(|error| {
                let said = drain(&files[WorkerFile::Errors as usize]);
                failed(io::Error::other(format!("{error}\n{}", String::from_utf8_lossy(&said).trim())))
            })?;
        connection.ask_extension(encode(&Question::Share(common)))?;
        let (stocks, kernels_in_flight, collections) = Default::default();
        Ok(Self {
            device: connection.devices()?.remove(0),
            files: Mutex::new(files),
            stocks,
            kernels_in_flight,
            collections,
        })
    }

    fn drain(&self, file: WorkerFile) -> Vec<u8> {
        drain(&self.files.lock().unwrap()[file as usize])
    }

    /// # Safety
    /// Every range in the batch is valid.
    pub unsafe fn launch(&self, batch: &Batch) -> Result<Measured> {
        self.kernels_in_flight.fetch_add(1, SeqCst);
        // SAFETY: passed on from the caller.
        let outcome = unsafe { self.device.run_measured(batch) };
        self.kernels_in_flight.fetch_sub(1, SeqCst);
        outcome
    }

    /// What is told waits for the next question, unless a kernel may be waiting for it.
    pub fn tell_kernels(&self, news: &Question) {
        self.tell(news);
        if self.kernels_in_flight.load(SeqCst) > 0 {
            self.device.connection().flush();
        }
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
        let texts = [WorkerFile::Output, WorkerFile::Errors].map(|file| self.drain(file));
        for (text, stream) in texts.into_iter().zip(streams).filter(|(text, _)| !text.is_empty()) {
            // SAFETY: the text has this length.
            unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream) };
        }
    }

    /// How the worker has ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        let mut bytes = [0; 4];
        self.files.lock().unwrap()[WorkerFile::Status as usize].read_exact_at(&mut bytes, 0).ok()?;
        Some(ExitStatus::from_raw(i32::from_le_bytes(bytes)))
    }

    pub fn last_faults(&self) -> Vec<(Fault, usize)> {
        decode(&self.drain(WorkerFile::LastFaults)).unwrap_or_default()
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
