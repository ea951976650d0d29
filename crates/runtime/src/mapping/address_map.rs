//! An ordered map from addresses to small values, built for "the last key at or before this one".
//!
//! It is a B+ tree whose inner keys are the exact minimum of their subtrees, so that question takes
//! one descent without a data-dependent branch. Nodes are never merged, only dropped when empty, and
//! their storage is reused: a steady state allocates nothing.

use std::cell::Cell;
use std::ops::Range;

const WIDTH: usize = 32;

#[derive(Clone)]
struct Node<V> {
    /// Sorted; the unused ones are `usize::MAX`.
    keys: [usize; WIDTH],
    values: [V; WIDTH],
    len: usize,
}

impl<V: Copy + Default> Node<V> {
    fn empty() -> Self {
        Self { keys: [usize::MAX; WIDTH], values: [V::default(); WIDTH], len: 0 }
    }

    /// How many keys are at most `key`. The loads of each round do not depend on one another.
    #[inline]
    fn rank(&self, key: usize) -> usize {
        let group: usize = (1..WIDTH / 4).map(|group| usize::from(self.keys[group * 4] <= key)).sum();
        let within: usize = (0..4).map(|i| usize::from(self.keys[(group * 4 + i) % WIDTH] <= key)).sum();
        (group * 4 + within).min(self.len)
    }

    #[inline]
    fn insert(&mut self, at: usize, key: usize, value: V) {
        if at < self.len {
            self.keys.copy_within(at..self.len, at + 1);
            self.values.copy_within(at..self.len, at + 1);
        }
        (self.keys[at], self.values[at]) = (key, value);
        self.len += 1;
    }

    #[inline]
    fn remove(&mut self, gone: Range<usize>) {
        if gone.end < self.len {
            self.keys.copy_within(gone.end..self.len, gone.start);
            self.values.copy_within(gone.end..self.len, gone.start);
        }
        for _ in gone {
            self.len -= 1;
            self.keys[self.len] = usize::MAX;
        }
    }
}

struct Arena<V> {
    nodes: Vec<Node<V>>,
    unused: Vec<u32>,
}

impl<V: Copy + Default> Arena<V> {
    fn add(&mut self, node: Node<V>) -> u32 {
        if let Some(index) = self.unused.pop() {
            self.nodes[index as usize] = node;
            return index;
        }
        self.nodes.push(node);
        (self.nodes.len() - 1) as u32
    }

    /// Inserts into a node. If it was full, gives the first key and the index of its new right half.
    #[inline]
    fn insert(&mut self, node: u32, at: usize, key: usize, value: V) -> Option<(usize, u32)> {
        let left = &mut self.nodes[node as usize];
        if left.len < WIDTH {
            left.insert(at, key, value);
            return None;
        }
        // Keys that come in order, as a mapper's do, leave nearly full nodes behind.
        let (mut right, kept) = (Node::empty(), if at >= WIDTH - 2 { WIDTH - 3 } else { WIDTH / 2 });
        right.keys[..WIDTH - kept].copy_from_slice(&left.keys[kept..]);
        right.values[..WIDTH - kept].copy_from_slice(&left.values[kept..]);
        left.keys[kept..].fill(usize::MAX);
        (left.len, right.len) = (kept, WIDTH - kept);
        if at <= kept {
            left.insert(at, key, value)
        } else {
            right.insert(at - kept, key, value)
        }
        Some((right.keys[0], self.add(right)))
    }
}

pub struct AddressMap<V> {
    leaves: Arena<V>,
    branches: Arena<u32>,
    root: u32,
    /// The number of branches above a leaf.
    height: u32,
    finger: Cell<Finger>,
}

/// The leaf that was used last, and the keys that belong in it without changing its first one.
/// Searches tend to come in order, or to be followed by a change at the same place.
#[derive(Clone, Copy, Default)]
struct Finger {
    leaf: u32,
    first: usize,
    /// The next leaf's first key.
    end: usize,
}

impl<V: Copy + Default> Default for AddressMap<V> {
    fn default() -> Self {
        let leaves = Arena { nodes: vec![Node::empty()], unused: Vec::new() };
        Self {
            leaves,
            branches: Arena { nodes: Vec::new(), unused: Vec::new() },
            root: 0,
            height: 0,
            finger: Cell::default(),
        }
    }
}

impl<V: Copy + Default> AddressMap<V> {
    /// Finds the leaf in which `key` belongs.
    #[inline(always)]
    fn seek(&self, key: usize) -> Finger {
        let known = self.finger.get();
        if self.height == 0 {
            Finger { leaf: self.root, first: 0, end: usize::MAX }
        } else if (known.first..known.end).contains(&key) {
            known
        } else {
            self.descend(key)
        }
    }

    fn descend(&self, key: usize) -> Finger {
        let mut finger = Finger { leaf: self.root, first: 0, end: usize::MAX };
        for _ in 0..self.height {
            let branch = &self.branches.nodes[finger.leaf as usize];
            let at = branch.rank(key).saturating_sub(1) % WIDTH;
            let end = branch.keys.get(at + 1).map_or(finger.end, |&next| next.min(finger.end));
            finger = Finger { leaf: branch.values[at], first: branch.keys[at], end };
        }
        let leaf = std::ptr::from_ref(&self.leaves.nodes[finger.leaf as usize]) as usize;
        (0..size_of::<Node<V>>()).step_by(64).for_each(|line| super::prefetch(leaf + line));
        self.finger.set(finger);
        finger
    }

    /// The last entry at or before `key`.
    #[inline(always)]
    pub fn floor(&self, key: usize) -> Option<(usize, V)> {
        let leaf = &self.leaves.nodes[self.seek(key).leaf as usize];
        let at = leaf.rank(key).checked_sub(1)? % WIDTH;
        Some((leaf.keys[at], leaf.values[at]))
    }

    /// The entries after `key`, in order.
    #[inline]
    pub fn above(&self, key: usize) -> impl Iterator<Item = (usize, V)> {
        let mut finger = self.seek(key);
        let mut at = self.leaves.nodes[finger.leaf as usize].rank(key);
        std::iter::from_fn(move || {
            if at == self.leaves.nodes[finger.leaf as usize].len {
                (finger, at) = ((finger.end != usize::MAX).then(|| self.descend(finger.end))?, 0);
            }
            let leaf = &self.leaves.nodes[finger.leaf as usize];
            at += 1;
            Some((leaf.keys[at - 1], leaf.values[at - 1]))
        })
    }

    /// Adds an entry, or gives the value that it replaces. The key is not `usize::MAX`.
    #[inline(always)]
    pub fn insert(&mut self, key: usize, value: V) -> Option<V> {
        let finger = self.seek(key);
        let leaf = &mut self.leaves.nodes[finger.leaf as usize];
        let at = leaf.rank(key);
        if at > 0 && leaf.keys[at - 1] == key {
            return Some(std::mem::replace(&mut leaf.values[at - 1], value));
        }
        if key >= finger.first && leaf.len < WIDTH {
            leaf.insert(at, key, value);
        } else {
            self.insert_reshaping(key, value);
        }
        None
    }

    #[inline(never)]
    fn insert_reshaping(&mut self, key: usize, value: V) {
        self.finger.take();
        if let Some((right_key, right)) = self.insert_below(self.root, self.height, key, value) {
            let mut root = Node::empty();
            root.insert(0, self.first_key(self.root, self.height).expect("just split"), self.root);
            root.insert(1, right_key, right);
            self.root = self.branches.add(root);
            self.height += 1;
        }
    }

    fn insert_below(&mut self, node: u32, height: u32, key: usize, value: V) -> Option<(usize, u32)> {
        if height == 0 {
            let at = self.leaves.nodes[node as usize].rank(key);
            return self.leaves.insert(node, at, key, value);
        }
        let branch = &mut self.branches.nodes[node as usize];
        let at = branch.rank(key).saturating_sub(1);
        branch.keys[at] = branch.keys[at].min(key);
        let child = branch.values[at];
        let (right_key, right) = self.insert_below(child, height - 1, key, value)?;
        self.branches.insert(node, at + 1, right_key, right)
    }

    #[inline(always)]
    pub fn remove(&mut self, key: usize) -> Option<V> {
        let finger = self.seek(key);
        let leaf = &mut self.leaves.nodes[finger.leaf as usize];
        let at = leaf.rank(key).checked_sub(1).filter(|&at| leaf.keys[at] == key)?;
        let value = leaf.values[at];
        leaf.remove(at..at + 1);
        if at == 0 && self.height > 0 {
            self.repair(key);
        }
        Some(value)
    }

    /// Removes every entry from `first` to `last`.
    pub fn remove_range(&mut self, first: usize, last: usize) {
        loop {
            let finger = self.seek(last);
            let leaf = &mut self.leaves.nodes[finger.leaf as usize];
            let (from, to, lowest) =
                (first.checked_sub(1).map_or(0, |before| leaf.rank(before)), leaf.rank(last), leaf.keys[0]);
            leaf.remove(from..to);
            if from > 0 || to == 0 || self.height == 0 {
                return;
            }
            self.repair(lowest);
        }
    }

    /// Mends the branches above a leaf that has lost its first key.
    #[inline(never)]
    fn repair(&mut self, lost: usize) {
        self.finger.take();
        self.repair_below(self.root, self.height, lost);
        while self.height > 0 && self.branches.nodes[self.root as usize].len == 1 {
            self.branches.unused.push(self.root);
            self.root = self.branches.nodes[self.root as usize].values[0];
            self.height -= 1;
        }
    }

    fn repair_below(&mut self, node: u32, height: u32, lost: usize) {
        let branch = &self.branches.nodes[node as usize];
        let at = branch.rank(lost) - 1;
        let child = branch.values[at];
        if height > 1 {
            self.repair_below(child, height - 1, lost);
        }
        match self.first_key(child, height - 1) {
            Some(first) => self.branches.nodes[node as usize].keys[at] = first,
            None => {
                self.branches.nodes[node as usize].remove(at..at + 1);
                if height == 1 { &mut self.leaves.unused } else { &mut self.branches.unused }.push(child);
            }
        }
    }

    fn first_key(&self, node: u32, height: u32) -> Option<usize> {
        let (keys, len) = match height {
            0 => (&self.leaves.nodes[node as usize].keys, self.leaves.nodes[node as usize].len),
            _ => (&self.branches.nodes[node as usize].keys, self.branches.nodes[node as usize].len),
        };
        (len > 0).then_some(keys[0])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::ops::Bound::{Excluded, Unbounded};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4, ..crate::seeded() })]

        /// Grows to three levels, shrinks to nothing and grows again.
        #[test]
        fn agrees_with_the_standard_map(keys in prop::collection::vec(0usize..6000, 3000..5000)) {
            let (mut map, mut model) = (AddressMap::default(), BTreeMap::new());
            let steps = [true, false, true].into_iter().flat_map(|grow| keys.iter().map(move |&key| (grow, key)));
            for (step, (grow, key)) in steps.enumerate() {
                if grow {
                    prop_assert_eq!(map.insert(key, step), model.insert(key, step));
                } else if step % 50 == 0 {
                    map.remove_range(key, key + step % 170);
                    model.retain(|other, _| !(key..=key + step % 170).contains(other));
                } else {
                    prop_assert_eq!(map.remove(key), model.remove(&key));
                }
                for probe in [key, step * 7 % 6001, 0, usize::MAX] {
                    let pair = |(&key, &value): (&usize, &usize)| (key, value);
                    prop_assert_eq!(map.floor(probe), model.range(..=probe).next_back().map(pair));
                    prop_assert_eq!(map.above(probe).take(40).collect::<Vec<_>>(), model.range((Excluded(probe), Unbounded)).take(40).map(pair).collect::<Vec<_>>());
                }
            }
        }
    }
}
