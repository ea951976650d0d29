//! The findings of a run, in a file that each of its processes maps and appends to.
//!
//! Translated code counts in the file itself, so the counts are right however the program ends. A record
//! is a [`Tally`], the length of a finding, and the finding, padded to whole words.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use outboard_shadow::watch::Tally;

use crate::finding::{Finding, Key};

/// The addresses that are set aside for the file.
const CAPACITY: usize = 1 << 32;
const WORD: usize = size_of::<usize>();

pub struct Journal {
    path: PathBuf,
    start: usize,
    tallies: BTreeMap<Key, &'static Tally>,
}

impl Journal {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let (file, access) =
            (File::options().read(true).write(true).open(&path)?, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping affects no other.
        match unsafe {
            libc::mmap(std::ptr::null_mut(), CAPACITY, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { path, start: start as usize, tallies: BTreeMap::new() }),
        }
    }

    /// The tally of this finding, which is written down if it is new.
    pub fn tally(&mut self, finding: &Finding) -> io::Result<&'static Tally> {
        if let Some(tally) = self.tallies.get(&finding.key()) {
            return Ok(tally);
        }
        let encoded = postcard::to_stdvec(finding).map_err(io::Error::other)?;
        let mut record = [&[0; size_of::<Tally>()][..], &encoded.len().to_le_bytes(), &encoded].concat();
        record.resize(record.len().next_multiple_of(WORD), 0);
        // Opened anew, so that no forked process shares its position.
        let mut file = File::options().append(true).open(&self.path)?;
        file.write_all(&record)?;
        let end = Some(file.stream_position()? as usize).filter(|&end| end <= CAPACITY);
        let offset = end.ok_or(io::ErrorKind::FileTooLarge)? - record.len();
        // SAFETY: the record is in the file, which stays mapped, and starts on a word.
        let tally = unsafe { &*((self.start + offset) as *const Tally) };
        self.tallies.insert(finding.key(), tally);
        Ok(tally)
    }
}

/// Each finding with its count, up to the first record that is not whole.
#[cfg(any(test, feature = "command"))]
pub fn read(mut bytes: &[u8]) -> impl Iterator<Item = (Finding, usize)> {
    const HEADER: usize = size_of::<Tally>() + WORD;
    std::iter::from_fn(move || {
        let (header, rest) = bytes.split_at_checked(HEADER)?;
        let word = |offset: usize| header[offset..].first_chunk().copied().map(usize::from_le_bytes);
        let record;
        (record, bytes) = rest.split_at_checked(word(HEADER - WORD)?.checked_next_multiple_of(WORD)?)?;
        Some((postcard::from_bytes(record).ok()?, word(std::mem::offset_of!(Tally, count))?))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::finding::Kind;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn repeats_are_counted_and_no_damage_panics(message: String, cut: prop::sample::Index, byte: u8) {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut journals = [(); 2].map(|()| Journal::open(file.path().into()).unwrap());
            let [first, second] = [Kind::StaleOnHost, Kind::LeftMapped].map(|kind| Finding::new(kind, message.clone(), String::new()));
            for (process, finding) in [(0, &first), (1, &second), (0, &first)] {
                journals[process].tally(finding).unwrap().count.fetch_add(1, Relaxed);
            }
            let mut bytes = std::fs::read(&file).unwrap();
            prop_assert_eq!(read(&bytes).collect::<Vec<_>>(), [(first, 2), (second, 1)]);
            prop_assert!(read(&bytes[..cut.index(bytes.len())]).count() < 2);
            *cut.get_mut(&mut bytes) = byte;
            prop_assert!(read(&bytes).count() <= 2);
        }
    }
}
