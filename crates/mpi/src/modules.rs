//! The libraries in this process, and holding back the destructors of MPI's.
//!
//! At exit the dynamic loader runs destructors in an order that follows links, and nothing is linked to a
//! library that was opened by hand. So MPI's could run while the program's own destructors still offload.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;

const PAGE: usize = 4096;
const DT_NULL: usize = 0;
const DT_FINI_ARRAYSZ: usize = 28;

#[derive(PartialEq)]
pub struct Module {
    /// The program's is empty.
    pub name: CString,
    /// The address of the table of tags and values by which the loader knows it.
    dynamic: Option<usize>,
    /// What the loader has made read-only.
    sealed: Range<usize>,
}

pub fn modules() -> Vec<Module> {
    unsafe extern "C" fn add(module: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a module with its name and headers, and the list that it was given.
        unsafe {
            let module = &*module;
            let headers = std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into());
            let segment = |kind| {
                let header = headers.iter().find(|header| header.p_type == kind)?;
                let start = module.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
                Some(start..start + header.p_memsz as usize)
            };
            (*list.cast::<Vec<Module>>()).push(Module {
                name: CStr::from_ptr(module.dlpi_name).into(),
                dynamic: segment(libc::PT_DYNAMIC).map(|segment| segment.start),
                sealed: segment(libc::PT_GNU_RELRO).map_or(0..0, |part| part.start..part.end / PAGE * PAGE),
            });
        }
        0
    }
    let mut list = Vec::<Module>::new();
    // SAFETY: the list outlasts the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut list).cast()) };
    list
}

impl Module {
    /// Whether it is MPI, or is linked to it.
    pub fn has_mpi(&self) -> bool {
        // SAFETY: it loads nothing, and closes only the handle that it got.
        unsafe {
            let handle = libc::dlopen(self.name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            !handle.is_null()
                && (!libc::dlsym(handle, c"MPI_Init".as_ptr()).is_null(), libc::dlclose(handle)).0
        }
    }

    /// Sets the size of its list of destructors, and gives the size before.
    ///
    /// # Safety
    /// It is loaded, and the list is no shorter.
    unsafe fn list_destructors(&self, bytes: usize) -> Option<usize> {
        // SAFETY: the table ends with a null tag, and its page is writable while it is written.
        unsafe {
            let tags = (self.dynamic?..).step_by(size_of::<[usize; 2]>()).map(|tag| tag as *mut usize);
            let size = tags.take_while(|&tag| *tag != DT_NULL).find(|&tag| *tag == DT_FINI_ARRAYSZ)?.add(1);
            let page = (size as usize / PAGE * PAGE) as *mut c_void;
            (libc::mprotect(page, PAGE, libc::PROT_READ | libc::PROT_WRITE) == 0).then_some(())?;
            let before = size.replace(bytes);
            if self.sealed.contains(&(size as usize)) {
                libc::mprotect(page, PAGE, libc::PROT_READ);
            }
            Some(before)
        }
    }
}

pub struct HeldBack(Vec<(Module, usize)>);

impl HeldBack {
    /// Takes the modules that have come since those were listed.
    pub fn since(earlier: &[Module]) -> Self {
        let new = modules().into_iter().filter(|module| !earlier.contains(module));
        // SAFETY: MPI keeps them loaded.
        Self(
            new.filter_map(|module| unsafe { module.list_destructors(0) }.map(|bytes| (module, bytes)))
                .collect(),
        )
    }

    /// MPI closes its plug-ins as it ends, and those need their destructors.
    pub fn release(&self) {
        let loaded = modules();
        for (module, bytes) in self.0.iter().filter(|(module, _)| loaded.contains(module)) {
            // SAFETY: that was its size.
            unsafe { module.list_destructors(*bytes) };
        }
    }
}
