//! Pairs each released item with the one that now has its place, and says where they differ.
//!
//! An item is released if a public crate's documented paths lead to it, or a released signature
//! mentions it.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::{Context, Result};
use rustdoc_types::ItemEnum;

use super::items::{Crates, Def, Key, Signature};

/// Rustdoc lists these, but stable Rust cannot name them.
const UNSTABLE_TRAITS: [&str; 4] = [
    "Freeze",
    "StructuralPartialEq",
    "TrivialClone",
    "UnsafeUnpin",
];

#[derive(Default)]
struct Comparison<'a> {
    /// Each released item's name, and the first item that was found in its place.
    pairs: HashMap<Key, (String, Key)>,
    seen: HashSet<(Key, Key)>,
    /// Modules go first, so that every type with a path is paired before a signature mentions it.
    pending: VecDeque<(String, Def<'a>, Def<'a>)>,
    breaks: Vec<String>,
}

/// How many items were compared, and what would break.
pub(super) fn compare(old: &Crates, new: &Crates, public: &[&str]) -> Result<(usize, Vec<String>)> {
    let mut comparison = Comparison::default();
    for name in public.iter().map(|package| package.replace('-', "_")) {
        let roots = old.root(&name).zip(new.root(&name));
        let (old, new) = roots.with_context(|| format!("rustdoc left out the crate {name}"))?;
        comparison.pair(name, old, new);
    }
    // A trait may be implemented in any crate, so implementations are looked for in all of them.
    let new_impls: Vec<_> = new
        .trait_impls()
        .map(|(def, _)| (def, def.signature()))
        .collect();
    let mut old_impls: Vec<_> = old
        .trait_impls()
        .filter(|(def, _)| !def.is_hidden)
        .map(|(def, block)| (def, block, def.signature()))
        .collect();
    while !comparison.pending.is_empty() {
        while let Some((name, old, new)) = comparison.pending.pop_front() {
            comparison.compare_items(&name, old, new);
        }
        for (old, block, signature) in std::mem::take(&mut old_impls) {
            let names = signature
                .mentions
                .iter()
                .map(|def| Some(&*comparison.pairs.get(&def.key)?.0));
            let Some(names) = names.collect::<Option<Vec<_>>>() else {
                old_impls.push((old, block, signature));
                continue;
            };
            let trait_ = block
                .trait_
                .as_ref()
                .and_then(|path| path.path.rsplit("::").next())
                .unwrap_or_default();
            let Some(subject) = names.first().filter(|_| !UNSTABLE_TRAITS.contains(&trait_)) else {
                continue;
            };
            let name = format!("impl {trait_} for {subject}");
            match new_impls
                .iter()
                .find(|(_, new)| comparison.fits(&signature, new))
            {
                Some(&(new, _)) => comparison.pair(name, old, new),
                None => comparison.breaks.push(format!("{name} is gone")),
            }
        }
    }
    comparison.breaks.sort();
    Ok((comparison.pairs.len(), comparison.breaks))
}

impl<'a> Comparison<'a> {
    fn pair(&mut self, name: String, old: Def<'a>, new: Def<'a>) {
        if !self.seen.insert((old.key, new.key)) {
            return;
        }
        let (first_name, first) = self.pairs.entry(old.key).or_insert((name.clone(), new.key));
        if matches!(old.item.inner, ItemEnum::Module(_)) {
            self.pending.push_front((name, old, new));
        } else if *first == new.key {
            self.pending.push_back((name, old, new));
        } else {
            self.breaks
                .push(format!("{name} is no longer the same item as {first_name}"));
        }
    }

    fn fits(&self, old: &Signature, new: &Signature) -> bool {
        let is_same = |(old, new): (&Def, &Def)| {
            self.pairs
                .get(&old.key)
                .is_none_or(|(_, key)| *key == new.key)
        };
        old.text == new.text && old.mentions.iter().zip(&new.mentions).all(is_same)
    }

    fn compare_items(&mut self, name: &str, old: Def<'a>, new: Def<'a>) {
        let place = new
            .item
            .span
            .as_ref()
            .map(|span| format!(" ({}:{})", span.filename.display(), span.begin.0));
        let place = place.unwrap_or_default();
        let (old_signature, new_signature) = (old.signature(), new.signature());
        if !self.fits(&old_signature, &new_signature) {
            return self
                .breaks
                .push(format!("{name} has another signature{place}"));
        }
        for (old, new) in old_signature
            .mentions
            .into_iter()
            .zip(new_signature.mentions)
        {
            self.pair(old.item.name.clone().unwrap_or_default(), old, new);
        }
        let kept = new.promises();
        for promise in old
            .promises()
            .iter()
            .filter(|promise| !kept.contains(promise))
        {
            self.breaks
                .push(format!("{name} is no longer {promise}{place}"));
        }

        let (mut old_members, new_members) = (old.members(), new.members());
        for &(member, _) in new_members.iter().filter(|(_, new)| new.is_required()) {
            if !old_members
                .iter()
                .any(|(name, old)| *name == member && old.is_required())
            {
                self.breaks
                    .push(format!("{name}::{member} is newly required{place}"));
            }
        }
        old_members.retain(|(_, def)| !def.is_hidden);
        if let ItemEnum::Impl(_) = old.item.inner {
            // The trait itself fixes the signatures of its methods.
            old_members.retain(|(_, def)| !matches!(def.item.inner, ItemEnum::Function(_)));
        }
        for (member, old) in old_members {
            // A field and a method, or a module and a function, may share a name.
            let namesakes = new_members.iter().filter(|(name, _)| *name == member);
            let closest = namesakes.max_by_key(|(_, new)| {
                (
                    old.item.inner.item_kind() == new.item.inner.item_kind(),
                    self.fits(&old.signature(), &new.signature()),
                )
            });
            match closest {
                Some(&(_, new)) => self.pair(format!("{name}::{member}"), old, new),
                None => self.breaks.push(format!("{name}::{member} is gone")),
            }
        }
    }
}
