//! The pages on which an armed byte has been written.
//!
//! They form a list through one word for each page, so logging one takes no lock and no allocation.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::{ADDRESS_LIMIT, PAGE, PAGE_LINKS};

/// The word of page `n` is at `LINKS + 8 * n`, and is 0 unless the page is in the list.
pub const LINKS: usize = PAGE_LINKS;
/// Set in each link, so that the one at the end of the list is not 0.
const LISTED: usize = 1 << 63;
/// No process has page 0, so its word holds the number of the first page in the list.
const HEAD: usize = 0;

fn link(page: usize) -> &'static AtomicUsize {
    // SAFETY: the words are reserved for good, one for each page.
    unsafe { AtomicUsize::from_ptr((LINKS + page % (ADDRESS_LIMIT / PAGE) * 8) as *mut usize) }
}

pub fn log(range: Range<usize>) {
    for page in (range.start / PAGE).max(1)..range.end.div_ceil(PAGE) {
        if link(page).load(SeqCst) == 0 && link(page).compare_exchange(0, LISTED, SeqCst, SeqCst).is_ok() {
            link(HEAD).update(SeqCst, SeqCst, |first| {
                link(page).store(first | LISTED, SeqCst);
                page
            });
        }
    }
}

/// Empties the list, and gives its pages as ranges of addresses in order.
pub fn take() -> Vec<Range<usize>> {
    let first = Some(link(HEAD).swap(0, SeqCst)).filter(|&page| page != 0);
    let next = |&page: &usize| Some(link(page).swap(0, SeqCst) & !LISTED).filter(|&page| page != 0);
    let mut pages: Vec<usize> = std::iter::successors(first, next).collect();
    pages.sort_unstable();
    pages.chunk_by(|a, b| a + 1 == *b).map(|run| run[0] * PAGE..(run[0] + run.len()) * PAGE).collect()
}
