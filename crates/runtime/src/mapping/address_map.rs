//! An ordered map from addresses to small values, built for "the last key at or before this one".
//!
//! It is a B+ tree whose inner keys are the exact minimum of their subtrees, so that question takes
//! one descent without a data-dependent branch. Nodes are never merged, only dropped when empty, and
//! their storage is reused: a steady state allocates nothing.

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
    fn remove(&mut self, at: usize) {
        if at + 1 < self.len {
            self.keys.copy_within(at + 1..self.len, at);
            self.values.copy_within(at + 1..self.len, at);
        }
        self.len -= 1;
        self.keys[self.len] = usize::MAX;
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
        let (mut right, half) = (Node::empty(), WIDTH / 2);
        right.keys[..half].copy_from_slice(&left.keys[half..]);
        right.values[..half].copy_from_slice(&left.values[half..]);
        left.keys[half..].fill(usize::MAX);
        (left.len, right.len) = (half, half);
        if at <= half {
            left.insert(at, key, value)
        } else {
            right.insert(at - half, key, value)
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
}

impl<V: Copy + Default> Default for AddressMap<V> {
    fn default() -> Self {
        let leaves = Arena { nodes: vec![Node::empty()], unused: Vec::new() };
        Self { leaves, branches: Arena { nodes: Vec::new(), unused: Vec::new() }, root: 0, height: 0 }
    }
}

impl<V: Copy + Default> AddressMap<V> {
    /// The last entry at or before `key`.
    #[inline]
    pub fn floor(&self, key: usize) -> Option<(usize, V)> {
        let mut node = self.root;
        for _ in 0..self.height {
            let branch = &self.branches.nodes[node as usize];
            node = branch.values[branch.rank(key).checked_sub(1)?];
        }
        let leaf = &self.leaves.nodes[node as usize];
        let at = leaf.rank(key).checked_sub(1)?;
        Some((leaf.keys[at], leaf.values[at]))
    }

    /// The first entry after `key`.
    pub fn above(&self, key: usize) -> Option<(usize, V)> {
        let (mut node, mut next_subtree) = (self.root, None);
        for _ in 0..self.height {
            let branch = &self.branches.nodes[node as usize];
            let at = branch.rank(key);
            if at < branch.len {
                next_subtree = Some(branch.keys[at]);
            }
            node = branch.values[at.saturating_sub(1)];
        }
        let leaf = &self.leaves.nodes[node as usize];
        match leaf.rank(key) {
            at if at < leaf.len => Some((leaf.keys[at], leaf.values[at])),
            _ => self.floor(next_subtree?),
        }
    }

    /// Adds an entry, or gives the value that it replaces.
    #[inline]
    pub fn insert(&mut self, key: usize, value: V) -> Option<V> {
        let mut replaced = None;
        if let Some((right_key, right)) = self.insert_below(self.root, self.height, key, value, &mut replaced)
        {
            let mut root = Node::empty();
            root.insert(0, self.first_key(self.root, self.height).expect("just split"), self.root);
            root.insert(1, right_key, right);
            self.root = self.branches.add(root);
            self.height += 1;
        }
        replaced
    }

    fn insert_below(
        &mut self,
        node: u32,
        height: u32,
        key: usize,
        value: V,
        replaced: &mut Option<V>,
    ) -> Option<(usize, u32)> {
        if height == 0 {
            let leaf = &mut self.leaves.nodes[node as usize];
            let at = leaf.rank(key);
            if at > 0 && leaf.keys[at - 1] == key {
                *replaced = Some(std::mem::replace(&mut leaf.values[at - 1], value));
                return None;
            }
            return self.leaves.insert(node, at, key, value);
        }
        let branch = &mut self.branches.nodes[node as usize];
        let at = branch.rank(key).saturating_sub(1);
        branch.keys[at] = branch.keys[at].min(key);
        let child = branch.values[at];
        let (right_key, right) = self.insert_below(child, height - 1, key, value, replaced)?;
        self.branches.insert(node, at + 1, right_key, right)
    }

    #[inline]
    pub fn remove(&mut self, key: usize) -> Option<V> {
        let removed = self.remove_below(self.root, self.height, key);
        while self.height > 0 && self.branches.nodes[self.root as usize].len == 1 {
            self.branches.unused.push(self.root);
            self.root = self.branches.nodes[self.root as usize].values[0];
            self.height -= 1;
        }
        removed
    }

    fn remove_below(&mut self, node: u32, height: u32, key: usize) -> Option<V> {
        if height == 0 {
            let leaf = &mut self.leaves.nodes[node as usize];
            let at = leaf.rank(key).checked_sub(1).filter(|&at| leaf.keys[at] == key)?;
            let value = leaf.values[at];
            leaf.remove(at);
            return Some(value);
        }
        let branch = &self.branches.nodes[node as usize];
        let at = branch.rank(key).checked_sub(1)?;
        let (child, was_first) = (branch.values[at], branch.keys[at] == key);
        let value = self.remove_below(child, height - 1, key)?;
        if was_first {
            match self.first_key(child, height - 1) {
                Some(first) => self.branches.nodes[node as usize].keys[at] = first,
                None => {
                    self.branches.nodes[node as usize].remove(at);
                    if height == 1 { &mut self.leaves.unused } else { &mut self.branches.unused }.push(child);
                }
            }
        }
        Some(value)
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
        #![proptest_config(ProptestConfig { cases: 12, ..crate::seeded() })]

        /// Grows to three levels, shrinks to nothing and grows again.
        #[test]
        fn agrees_with_the_standard_map(keys in prop::collection::vec(0usize..6000, 3000..5000)) {
            let (mut map, mut model) = (AddressMap::default(), BTreeMap::new());
            let steps = [true, false, true].into_iter().flat_map(|grow| keys.iter().map(move |&key| (grow, key)));
            for (step, (grow, key)) in steps.enumerate() {
                if grow {
                    prop_assert_eq!(map.insert(key, step), model.insert(key, step));
                } else {
                    prop_assert_eq!(map.remove(key), model.remove(&key));
                }
                for probe in [key, step * 7 % 6001, 0, usize::MAX] {
                    let pair = |(&key, &value): (&usize, &usize)| (key, value);
                    prop_assert_eq!(map.floor(probe), model.range(..=probe).next_back().map(pair));
                    prop_assert_eq!(map.above(probe), model.range((Excluded(probe), Unbounded)).next().map(pair));
                }
            }
        }
    }
}
