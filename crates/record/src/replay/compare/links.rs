//! The order in which pointers into the heap are followed, the surest first.
//!
//! Blocks may lie side by side, so a pointer to one's start can also be one past the end of another.

use std::collections::VecDeque;

/// A word that points into a recorded heap block, with what the replay has in its place.
#[derive(Clone, Copy)]
pub struct Link {
    /// Among the recorded heap blocks.
    pub target: usize,
    pub expected: u64,
    pub found: u64,
    /// The word's block and recorded address.
    pub from: (usize, u64),
}

#[derive(Clone, Default)]
struct Target {
    /// How many words that point at it have not been followed.
    unseen: usize,
    doubtful: VecDeque<Link>,
}

pub struct Links {
    new: VecDeque<Link>,
    targets: Vec<Target>,
    /// The targets whose pointers have all been seen, and those that have had doubtful ones.
    complete: Vec<usize>,
    in_doubt: VecDeque<usize>,
}

impl Links {
    /// `targets` has a block's index once for each word that points into it.
    pub fn new(blocks: usize, targets: impl Iterator<Item = usize>) -> Self {
        let (new, complete, in_doubt) = Default::default();
        let mut links = Self { new, targets: vec![Target::default(); blocks], complete, in_doubt };
        targets.for_each(|target| links.targets[target].unseen += 1);
        links
    }

    pub fn doubt(&mut self, link: Link) {
        self.targets[link.target].doubtful.push_back(link);
        self.in_doubt.push_back(link.target);
    }

    /// The doubts at this block's end may now be settled.
    pub fn paired(&mut self, block: usize) {
        if let Some(Target { unseen, doubtful }) = self.targets.get_mut(block + 1) {
            *unseen += doubtful.len();
            self.new.append(doubtful);
        }
    }

    /// With whether it has been doubted, and nothing more will be known of it.
    pub fn next(&mut self, found: &mut Vec<Link>) -> Option<(Link, bool)> {
        self.new.extend(found.drain(..));
        if let Some(link) = self.new.pop_front() {
            let unseen = &mut self.targets[link.target].unseen;
            *unseen = unseen.saturating_sub(1);
            self.complete.extend((*unseen == 0).then_some(link.target));
            return Some((link, false));
        }
        // No other pointer can contradict these.
        while let Some(target) = self.complete.pop() {
            let doubtful = &mut self.targets[target].doubtful;
            if doubtful.front().is_some_and(|first| doubtful.iter().all(|link| link.found == first.found)) {
                return Some((doubtful.pop_front()?, true));
            }
        }
        let mut oldest = std::iter::from_fn(|| self.in_doubt.pop_front());
        oldest.find_map(|target| Some((self.targets[target].doubtful.pop_front()?, true)))
    }
}
