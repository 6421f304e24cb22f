//! Finds a file's objects without going through them all.

use std::collections::HashMap;
use std::hash::Hash;

use super::Object;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope<'a> {
    Everywhere,
    Namespace(Option<&'a str>),
}

pub struct Index<'a, K>(HashMap<(K, Scope<'a>), Vec<&'a Object>>);

impl<'a, K: Copy + Eq + Hash> Index<'a, K> {
    pub fn new(objects: &'a [Object], keys_of: impl Fn(&'a Object) -> Vec<K>) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for object in objects {
            for key in keys_of(object) {
                for scope in [Scope::Everywhere, Scope::Namespace(object.namespace())] {
                    index.entry((key, scope)).or_default().push(object);
                }
            }
        }
        Self(index)
    }

    /// Those that could be in `namespace`. An object that names no namespace could be in any.
    pub fn near(&self, key: K, namespace: Option<&'a str>) -> impl DoubleEndedIterator<Item = &'a Object> {
        let scopes = match namespace {
            None => vec![Scope::Everywhere],
            Some(_) => vec![Scope::Namespace(None), Scope::Namespace(namespace)],
        };
        scopes.into_iter().filter_map(move |scope| self.0.get(&(key, scope))).flatten().copied()
    }
}
