use proptest::prelude::*;
use tempfile::NamedTempFile;

use super::*;

/// Memory that is smooth, repetitive or noise, by the megabyte.
fn byte_at(address: u64) -> u8 {
    match address >> 20 & 3 {
        0 => (address / 8).to_le_bytes()[address as usize % 8],
        1 => 7,
        _ => twox_hash::XxHash3_64::oneshot(&address.to_le_bytes()) as u8,
    }
}

fn contents(parts: &[Part]) -> impl Iterator<Item = u8> {
    parts.iter().flat_map(|part| part.address..part.address + part.bytes as u64).map(byte_at)
}

/// Records one launch of blocks with these gaps and sizes, which it leaves unchanged.
fn record(sizes: &[(u64, u64)], edit: impl FnOnce(&mut Launch)) -> (NamedTempFile, Recorded) {
    let file = NamedTempFile::new().unwrap();
    let (writer, mut end) = (Writer::new(file.reopen().unwrap()).unwrap(), 0);
    let blocks: Vec<Block> = (sizes.iter())
        .map(|&(gap, bytes)| {
            end += gap + bytes;
            Block::new(end - bytes..end, Role::Data, Some(format!("a\"[{gap}]")))
        })
        .collect();
    let fetch = |parts: &[Part], into: &mut Vec<u8>| {
        *into = contents(parts).collect();
        Ok(())
    };
    let before = writer.snapshot(blocks.clone(), fetch).unwrap();
    let mut launch = Launch { image: writer.put(b"image").unwrap(), before, ..Launch::default() };
    edit(&mut launch);
    let entry = writer.commit_launch(&launch, 1).unwrap();
    let outcome = Outcome { after: writer.snapshot(blocks, fetch).ok(), ..Outcome::default() };
    writer.commit_outcome(entry, &outcome).unwrap();
    (file, Recorded { launch, outcome: Some(outcome) })
}

/// Reads all that a replay would.
fn read(path: &Path) -> Result<(Vec<Recorded>, Vec<u8>), Refusal> {
    let (reader, mut piece, mut all) = (Reader::open(path)?, Piece::default(), Vec::new());
    reader.check()?;
    let launches =
        reader.launches.iter().map(|listed| reader.recorded(listed)).collect::<Result<Vec<_>, _>>()?;
    for Snapshot { blocks, pieces: blobs } in launches.iter().map(|recorded| &recorded.launch.before) {
        for (parts, &blob) in pieces(blocks).iter().zip(blobs) {
            reader.load_parts(blob, parts, &mut piece)?;
            all.extend(&piece.contents);
        }
    }
    Ok((launches, all))
}

fn sizes(largest: u64) -> impl Strategy<Value = Vec<(u64, u64)>> {
    prop::collection::vec((0..2u64 << 20, prop_oneof![4 => 1..5000u64, 1 => 1..largest]), 0..8)
}

#[test]
fn says_why_it_refuses() {
    let (file, _) = record(&[(0, 100)], |_| ());
    let whole = std::fs::read(&file).unwrap();
    let newer = [&header(2, 28), &whole[HEADER_BYTES..]].concat();
    for (bytes, said) in [
        (&b"#!/bin/sh\n"[..], "not a recording"),
        (&[], "cut off"),
        (&header(VERSION, 0), "cut off"),
        (&newer, "format version 2"),
    ] {
        std::fs::write(&file, bytes).unwrap();
        assert!(read(file.path()).unwrap_err().to_string().contains(said), "{said}");
    }
}

#[test]
fn small_blocks_fill_pieces_to_the_brim() {
    let (file, recorded) = record(&[(8, 2048); 300], |_| ());
    assert_eq!((recorded.launch.before.pieces.len(), read(file.path()).unwrap().1.len()), (3, 300 * 2048));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_is_read_and_equal_pieces_are_stored_once(sizes in sizes(3 * PIECE as u64 / 2)) {
        let (file, recorded) = record(&sizes, |_| ());
        let blocks = &recorded.launch.before.blocks;
        let memory: Vec<u8> = blocks.iter().flat_map(|block| block.address..block.end()).map(byte_at).collect();
        prop_assert_eq!(recorded.after(), Some(&recorded.launch.before));
        prop_assert!(read(file.path()).unwrap() == (vec![recorded], memory));
    }

    #[test]
    fn no_cut_or_changed_byte_gives_other_contents(
        sizes in sizes(9000), edits in prop::collection::vec((any::<prop::sample::Index>(), 1..=255u8), 16),
    ) {
        let (file, _) = record(&sizes, |_| ());
        let (whole, expected) = (std::fs::read(&file).unwrap(), read(file.path()).unwrap());
        for (index, flip) in edits {
            let (at, mut changed) = (index.index(whole.len()), whole.clone());
            std::fs::write(&file, &whole[..at]).unwrap();
            prop_assert!(matches!(read(file.path()), Err(Refusal::CutOff | Refusal::Unfinished)));
            changed[at] ^= flip;
            std::fs::write(&file, changed).unwrap();
            // LZ4 has several spellings for some contents.
            prop_assert!(read(file.path()).ok().is_none_or(|found| found == expected));
        }
    }

    #[test]
    fn false_entries_with_true_checksums_cause_no_panic(
        sizes in sizes(9000), field in 0..4, scale in 0..64, value: u64,
    ) {
        let (file, _) = record(&[&sizes[..], &[(0, 1)]].concat(), |launch| {
            let Snapshot { blocks, pieces } = &mut launch.before;
            *match field {
                0 => &mut blocks[0].address,
                1 => &mut blocks[0].bytes,
                2 => &mut pieces[0],
                _ => &mut launch.image,
            } = value >> scale;
        });
        if let Ok((launches, memory)) = read(file.path()) {
            let stated: u64 = launches[0].launch.before.blocks.iter().map(|block| block.bytes).sum();
            prop_assert_eq!(memory.len() as u64, stated);
        }
    }
}
