//! Private mappings on huge pages.

pub const PAGE: usize = 4096;
pub const HUGE_PAGE: usize = 2 << 20;

/// Maps zeroed memory that starts on a huge page.
pub fn map_huge(bytes: usize) -> Option<usize> {
    let length = bytes.checked_next_multiple_of(PAGE)?;
    let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping affects no existing memory, and the other ranges are parts of it.
    unsafe {
        let mapped = libc::mmap(std::ptr::null_mut(), length.checked_add(HUGE_PAGE)?, access, sharing, -1, 0);
        let mapped = (mapped != libc::MAP_FAILED).then_some(mapped as usize)?;
        let start = mapped.next_multiple_of(HUGE_PAGE);
        unmap(mapped, start - mapped);
        unmap(start + length, mapped + HUGE_PAGE - start);
        libc::madvise(start as _, length, libc::MADV_HUGEPAGE);
        Some(start)
    }
}

/// Maps zeroed memory at just this address, unless something is there.
pub fn map_at(start: usize, bytes: usize) -> std::io::Result<()> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the flags keep the call from replacing any existing memory.
    unsafe {
        let mapped = libc::mmap(start as _, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        if mapped == libc::MAP_FAILED {
            return Err(std::io::Error::last_os_error());
        }
        // Valgrind, and Linux before 4.17, take the address as a hint.
        if mapped as usize != start {
            unmap(mapped as usize, bytes);
            return Err(std::io::ErrorKind::AddrInUse.into());
        }
        libc::madvise(mapped, bytes, libc::MADV_HUGEPAGE);
    }
    Ok(())
}

/// Gives a mapping a greater length, perhaps at a new address, without copying it.
///
/// # Safety
/// The start and the old length are those of one [`map_huge`] or `grow`, and nothing else uses the range.
pub unsafe fn grow(start: usize, old_bytes: usize, new_bytes: usize) -> Option<usize> {
    // No address is named: UCX, which MPI libraries load, replaces this function with one that drops it.
    // SAFETY: passed on from the caller.
    let moved = unsafe { libc::mremap(start as _, old_bytes, new_bytes, libc::MREMAP_MAYMOVE) };
    (moved != libc::MAP_FAILED).then_some(moved as usize)
}

/// # Safety
/// Nothing uses the range any more.
pub unsafe fn unmap(start: usize, bytes: usize) {
    // SAFETY: passed on from the caller.
    unsafe { libc::munmap(start as _, bytes) };
}
