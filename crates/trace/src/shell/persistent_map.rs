//! A map from names that is free to copy. Every undecided branch copies the shell's state and merges it
//! again, and here that costs only as much as the branch changed.

use std::rc::Rc;

use smol_str::SmolStr;

const LEVELS: usize = 3;
const WIDTH: usize = 16;

#[derive(Clone, PartialEq, Eq)]
pub struct Table<V: Eq>(Option<Rc<Node<V>>>);

#[derive(Clone, PartialEq, Eq)]
enum Node<V: Eq> {
    Branch([Table<V>; WIDTH]),
    /// Sorted by name.
    Leaf(Vec<(SmolStr, V)>),
}

impl<V: Eq> Default for Table<V> {
    fn default() -> Self {
        Self(None)
    }
}

/// The way from the root to a name's leaf, by FNV-1a.
fn route(name: &str) -> [usize; LEVELS] {
    let hash =
        name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    std::array::from_fn(|level| ((hash ^ (hash >> 16)) as usize >> (4 * level)) % WIDTH)
}

impl<V: Clone + Eq> Table<V> {
    pub fn get(&self, name: &str) -> Option<&V> {
        route(name).into_iter().try_fold(self, Self::child)?.in_leaf(name)
    }

    pub fn set(&mut self, name: &str, value: Option<V>) {
        let mut table = self;
        for index in route(name) {
            let node = table.0.get_or_insert_with(|| Rc::new(Node::Branch(Default::default())));
            let Node::Branch(children) = Rc::make_mut(node) else {
                unreachable!("leaves are at the last level")
            };
            table = &mut children[index];
        }
        let node = table.0.get_or_insert_with(|| Rc::new(Node::Leaf(Vec::with_capacity(1))));
        let Node::Leaf(entries) = Rc::make_mut(node) else { unreachable!("the last level holds leaves") };
        match (entries.binary_search_by(|(other, _)| other.as_str().cmp(name)), value) {
            (Ok(at), Some(value)) => entries[at].1 = value,
            (Ok(at), None) => _ = entries.remove(at),
            (Err(at), Some(value)) => entries.insert(at, (name.into(), value)),
            (Err(_), None) => {}
        }
    }

    pub fn names(&self) -> Vec<SmolStr> {
        match self.0.as_deref() {
            Some(Node::Branch(children)) => children.iter().flat_map(Self::names).collect(),
            _ => self.entries().iter().map(|(name, _)| name.clone()).collect(),
        }
    }

    /// Combines the entries that differ. Whatever `other` shares with `absorbed` is already part of `self`.
    pub fn merge(
        &self,
        other: &Self,
        absorbed: Option<&Self>,
        combine: &mut impl FnMut(Option<&V>, Option<&V>) -> V,
    ) -> Self {
        if self.is(other) || absorbed.is_some_and(|absorbed| absorbed.is(other)) {
            return self.clone();
        }
        let node = if self.child(0).or(other.child(0)).is_some() {
            let empty = Self::default();
            Node::Branch(std::array::from_fn(|index| {
                let absorbed = absorbed.map(|table| table.child(index).unwrap_or(&empty));
                self.child(index).unwrap_or(&empty).merge(
                    other.child(index).unwrap_or(&empty),
                    absorbed,
                    combine,
                )
            }))
        } else {
            let mut names: Vec<_> =
                self.entries().iter().chain(other.entries()).map(|(name, _)| name).collect();
            names.sort_unstable();
            names.dedup();
            let entry = |name: &SmolStr| match (self.in_leaf(name), other.in_leaf(name)) {
                (Some(a), Some(b)) if a == b => (name.clone(), a.clone()),
                (a, b) => (name.clone(), combine(a, b)),
            };
            Node::Leaf(names.into_iter().map(entry).collect())
        };
        if self.0.as_deref() == Some(&node) { self.clone() } else { Self(Some(Rc::new(node))) }
    }

    fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    fn child(&self, index: usize) -> Option<&Self> {
        if let Node::Branch(children) = self.0.as_deref()? { Some(&children[index]) } else { None }
    }

    fn entries(&self) -> &[(SmolStr, V)] {
        if let Some(Node::Leaf(entries)) = self.0.as_deref() { entries } else { &[] }
    }

    fn in_leaf(&self, name: &str) -> Option<&V> {
        self.entries().iter().find(|(other, _)| other == name).map(|(_, value)| value)
    }
}
