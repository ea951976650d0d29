//! One blob: a checksum of its contents, two sizes, a codec, and the packed bytes.

use std::arch::x86_64::{__m128i, _mm_unpackhi_epi8, _mm_unpacklo_epi8};
use std::mem::transmute;
use std::ops::Range;

use lz4_flex::block::{compress_into, decompress_into, get_maximum_output_size};

pub const HEAD_BYTES: usize = 25;
/// LZ4 cannot shrink anything further.
const GREATEST_RATIO: usize = 255;
const SAMPLE: usize = 8 << 10;

const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// The first byte of every 8-byte word is a plane, then every second byte, and so on. In an array of numbers
/// some planes are smooth, which LZ4 packs quickly. The others stay plain.
const PLANES: u8 = 2;
/// How much of a plane shows whether it is smooth.
const PLANE_SAMPLE: usize = 2 << 10;

pub fn checksum(contents: &[u8]) -> u128 {
    twox_hash::XxHash3_128::oneshot(contents)
}

pub struct Head {
    checksum: u128,
    bytes: usize,
    pub stored: usize,
    codec: u8,
}

/// Reused from blob to blob.
#[derive(Default)]
pub struct Buffers {
    planes: Vec<u8>,
    pub packed: Vec<u8>,
}

/// The first bytes of a buffer that only grows, so that it is not cleared again and again.
fn room(buffer: &mut Vec<u8>, bytes: usize) -> &mut [u8] {
    buffer.resize(buffer.len().max(bytes), 0);
    &mut buffer[..bytes]
}

/// Turns words into planes, or back. What is left after the last 128 bytes stays as it is.
fn regroup<const TO_PLANES: bool>(from: &[u8], to: &mut [u8]) {
    let groups = from.len() / 128;
    to[groups * 128..].copy_from_slice(&from[groups * 128..]);
    let (from, to) = (from.as_chunks::<16>().0, to.as_chunks_mut::<16>().0);
    for group in 0..groups {
        let at = |row: usize, in_planes| if in_planes { row * groups + group } else { group * 8 + row };
        // SAFETY: a vector is any 16 bytes, and every x86-64 processor has these instructions.
        unsafe {
            let mut rows: [__m128i; 8] = std::array::from_fn(|row| transmute(from[at(row, !TO_PLANES)]));
            // Each round rotates the seven bits of every byte's index: four for its word, three for its plane.
            for _ in 0..if TO_PLANES { 4 } else { 3 } {
                rows = std::array::from_fn(|row| match row % 2 {
                    0 => _mm_unpacklo_epi8(rows[row / 2], rows[row / 2 + 4]),
                    _ => _mm_unpackhi_epi8(rows[row / 2], rows[row / 2 + 4]),
                });
            }
            for (row, bytes) in rows.into_iter().enumerate() {
                to[at(row, TO_PLANES)] = transmute::<__m128i, [u8; 16]>(bytes);
            }
        }
    }
}

/// The eight planes, and then what is left after the last 128 bytes.
fn planes(bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let plane = bytes / 128 * 16;
    (0..8).map(move |index| index * plane..(index + 1) * plane).chain(std::iter::once(8 * plane..bytes))
}

/// Gives the size, which may be greater than that of the contents.
fn lz4(contents: &[u8], to: &mut Vec<u8>, at: usize) -> usize {
    let to = &mut room(to, at + get_maximum_output_size(contents.len()))[at..];
    compress_into(contents, to).expect("there is room for any outcome")
}

/// `packed` is the size and the body of each plane.
fn unpack_planes(mut packed: &[u8], to: &mut [u8]) -> Option<()> {
    for plane in planes(to.len()) {
        let (stored, rest) = packed.split_first_chunk()?;
        let (body, to) = (rest.get(..u32::from_le_bytes(*stored) as usize)?, &mut to[plane]);
        packed = &rest[body.len()..];
        if body.len() == to.len() {
            to.copy_from_slice(body);
        } else if decompress_into(body, to).ok()? != to.len() {
            return None;
        }
    }
    Some(())
}

impl Buffers {
    fn compress(&mut self, codec: u8, contents: &[u8]) -> usize {
        let Self { planes: regrouped, packed } = self;
        if codec == LZ4 {
            return lz4(contents, packed, 0);
        }
        regroup::<true>(contents, room(regrouped, contents.len()));
        planes(contents.len()).fold(0, |start, plane| {
            let (plane, at) = (&regrouped[plane], start + size_of::<u32>());
            let sample = &plane[..plane.len().min(PLANE_SAMPLE)];
            let is_smooth = 3 * lz4(sample, packed, at) <= sample.len();
            let stored = is_smooth.then(|| lz4(plane, packed, at)).filter(|&stored| stored < plane.len());
            let stored = stored.unwrap_or_else(|| {
                room(packed, at + plane.len())[at..].copy_from_slice(plane);
                plane.len()
            });
            packed[start..at].copy_from_slice(&(stored as u32).to_le_bytes());
            at + stored
        })
    }

    /// Gives a blob's head and body. `contents` is shorter than 4 GiB.
    pub fn pack<'a>(&'a mut self, contents: &'a [u8], checksum: u128) -> (Vec<u8>, &'a [u8]) {
        let start = contents.len().saturating_sub(SAMPLE) / 128 * 64;
        let sample = &contents[start..contents.len().min(start + SAMPLE)];
        let (sampled, codec) =
            [LZ4, PLANES].map(|codec| (self.compress(codec, sample), codec)).into_iter().min().expect("two");
        // Saving less than a quarter takes longer than writing it.
        let stored = (sampled * 4 <= sample.len() * 3).then(|| self.compress(codec, contents));
        let (codec, body) = match stored.filter(|&stored| stored < contents.len()) {
            Some(stored) => (codec, &self.packed[..stored]),
            None => (PLAIN, contents),
        };
        let [bytes, stored] = [contents, body].map(|bytes| (bytes.len() as u32).to_le_bytes());
        ([&checksum.to_le_bytes()[..], &bytes, &stored, &[codec]].concat(), body)
    }

    /// Unpacks `self.packed`. False if the blob is damaged.
    pub fn unpack(&mut self, head: &Head, contents: &mut Vec<u8>) -> bool {
        if head.bytes > head.stored * GREATEST_RATIO {
            return false;
        }
        contents.resize(head.bytes, 0);
        match head.codec {
            PLAIN if head.stored == head.bytes => std::mem::swap(contents, &mut self.packed),
            LZ4 if decompress_into(&self.packed, contents).is_ok_and(|bytes| bytes == head.bytes) => {}
            PLANES if unpack_planes(&self.packed, room(&mut self.planes, head.bytes)).is_some() => {
                regroup::<false>(&self.planes[..head.bytes], contents)
            }
            _ => return false,
        }
        checksum(contents) == head.checksum
    }
}

impl Head {
    pub fn parse(head: &[u8; HEAD_BYTES]) -> Self {
        let size = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| head[at + byte])) as usize;
        let checksum = u128::from_le_bytes(std::array::from_fn(|byte| head[byte]));
        Self { checksum, bytes: size(16), stored: size(20), codec: head[24] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksums_are_xxh3() {
        assert_eq!(checksum(b""), 0x99aa_06d3_0147_98d8_6001_c324_468d_497f);
    }

    #[test]
    fn planes_are_as_the_manual_says() {
        let words: Vec<u8> = (0..400).map(|at| (at % 251) as u8).collect();
        let (mut planes, mut back) = (vec![0; 400], vec![0; 400]);
        regroup::<true>(&words, &mut planes);
        let expected =
            (0..8).flat_map(|plane| (plane..384).step_by(8)).chain(384..400).map(|at| (at % 251) as u8);
        assert_eq!(planes, expected.collect::<Vec<u8>>());
        regroup::<false>(&planes, &mut back);
        assert_eq!(back, words);
    }
}
