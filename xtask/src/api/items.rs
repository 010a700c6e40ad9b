//! The items of a workspace as its users see them, wherever they are defined.

use std::collections::{BTreeMap, HashMap};

use rustdoc_types::{
    Attribute, Crate, Id, Impl, Item, ItemEnum, ItemKind, StructKind, Type, VariantKind,
};
use serde_json::{Value, json};

/// Rustdoc's JSON for each crate. It has hidden items, but no private ones.
pub(super) struct Crates {
    crates: Vec<Crate>,
    /// Each item by the path of its definition, which is how other crates refer to it.
    definitions: HashMap<(Vec<String>, ItemKind), Key>,
}

/// An item's crate, and its id there.
pub(super) type Key = (usize, Id);

/// An item's definition.
#[derive(Clone, Copy)]
pub(super) struct Def<'a> {
    crates: &'a Crates,
    pub(super) key: Key,
    pub(super) item: &'a Item,
    /// The `impl` block that it is in.
    owner: Option<&'a Impl>,
    /// It is `#[doc(hidden)]`, or the `use` or `impl` block that leads to it is.
    pub(super) is_hidden: bool,
}

/// What an item's users depend on, apart from its members.
pub(super) struct Signature<'a> {
    /// It has a placeholder for each of the workspace's own types and traits, which may have moved.
    pub(super) text: String,
    /// What the placeholders stand for, in order.
    pub(super) mentions: Vec<Def<'a>>,
}

impl Crates {
    pub(super) fn new(crates: Vec<Crate>) -> Self {
        let mut definitions = HashMap::new();
        for (number, krate) in crates.iter().enumerate() {
            for (id, item) in krate.paths.iter().filter(|(_, item)| item.crate_id == 0) {
                definitions.insert((item.path.clone(), item.kind), (number, *id));
            }
        }
        Self {
            crates,
            definitions,
        }
    }

    pub(super) fn root(&self, name: &str) -> Option<Def<'_>> {
        self.get(
            *self
                .definitions
                .get(&(vec![name.to_owned()], ItemKind::Module))?,
        )
    }

    /// The traits that types implement, auto traits included, but for blanket implementations.
    pub(super) fn trait_impls(&self) -> impl Iterator<Item = (Def<'_>, &Impl)> {
        let crates = self.crates.iter().enumerate();
        let keys =
            crates.flat_map(|(number, krate)| krate.index.keys().map(move |id| (number, *id)));
        keys.filter_map(|key| self.get(key))
            .filter_map(|def| match &def.item.inner {
                ItemEnum::Impl(block)
                    if block.trait_.is_some()
                        && block.blanket_impl.is_none()
                        && !block.is_negative =>
                {
                    Some((def, block))
                }
                _ => None,
            })
    }

    fn get(&self, key: Key) -> Option<Def<'_>> {
        let item = self.crates[key.0].index.get(&key.1)?;
        (item.crate_id == 0).then_some(Def {
            crates: self,
            key,
            item,
            owner: None,
            is_hidden: item
                .attrs
                .contains(&Attribute::Other("#[doc(hidden)]".into())),
        })
    }
}

impl<'a> Def<'a> {
    /// What this item's crate means by `id`, if it is the workspace's own. It follows an alias that
    /// only renames a type.
    fn resolve(self, id: Id) -> Option<Self> {
        let def = self.crates.get((self.key.0, id)).or_else(|| {
            let summary = self.crates.crates[self.key.0].paths.get(&id)?;
            self.crates.get(
                *self
                    .crates
                    .definitions
                    .get(&(summary.path.clone(), summary.kind))?,
            )
        })?;
        if let ItemEnum::TypeAlias(alias) = &def.item.inner
            && let Type::ResolvedPath(target) = &alias.type_
            && target.args.is_none()
        {
            return def.resolve(target.id).or(Some(def));
        }
        Some(def)
    }

    /// What can be named through it: items, fields, variants and methods.
    pub(super) fn members(self) -> Vec<(&'a str, Self)> {
        let ids = match &self.item.inner {
            ItemEnum::Module(module) => module.items.clone(),
            ItemEnum::Struct(inner) => [self.parts().0, inner.impls.clone()].concat(),
            ItemEnum::Enum(inner) => [self.parts().0, inner.impls.clone()].concat(),
            ItemEnum::Union(inner) => [&inner.fields[..], &inner.impls].concat(),
            ItemEnum::Trait(inner) => inner.items.clone(),
            ItemEnum::Impl(inner) => inner.items.clone(),
            _ => self.parts().0,
        };
        let mut members = Vec::new();
        for def in ids
            .into_iter()
            .filter_map(|id| self.crates.get((self.key.0, id)))
        {
            let first = members.len();
            match &def.item.inner {
                ItemEnum::Use(import) => match import.id.and_then(|id| def.resolve(id)) {
                    Some(source) if import.is_glob => members.extend(source.members()),
                    // An outside item is known by its `use`.
                    source => members.push((&*import.name, source.unwrap_or(def))),
                },
                ItemEnum::Impl(block) if block.trait_.is_none() => {
                    let owner = Some(block);
                    members.extend(
                        def.members()
                            .into_iter()
                            .map(|(name, def)| (name, Self { owner, ..def })),
                    );
                }
                _ => members.extend(def.item.name.as_deref().zip(def.resolve(def.key.1))),
            }
            for (_, member) in &mut members[first..] {
                member.is_hidden |= def.is_hidden;
            }
        }
        members
    }

    /// Its public fields or variants, and whether it has no others.
    fn parts(self) -> (Vec<Id>, bool) {
        let tuple = |fields: &[Option<Id>]| {
            (
                fields.iter().flatten().copied().collect(),
                !fields.contains(&None),
            )
        };
        match &self.item.inner {
            ItemEnum::Enum(inner) => (inner.variants.clone(), !inner.has_stripped_variants),
            ItemEnum::Struct(inner) => match &inner.kind {
                StructKind::Unit => tuple(&[]),
                StructKind::Tuple(fields) => tuple(fields),
                StructKind::Plain {
                    fields,
                    has_stripped_fields,
                } => (fields.clone(), !has_stripped_fields),
            },
            ItemEnum::Variant(inner) => match &inner.kind {
                VariantKind::Plain => tuple(&[]),
                VariantKind::Tuple(fields) => tuple(fields),
                VariantKind::Struct {
                    fields,
                    has_stripped_fields,
                } => (fields.clone(), !has_stripped_fields),
            },
            _ => (Vec::new(), false),
        }
    }

    /// Properties that it may gain and never lose.
    pub(super) fn promises(self) -> Vec<String> {
        let (parts, is_complete) = self.parts();
        let is_hidden = |id: &Id| self.resolve(*id).is_some_and(|part| part.is_hidden);
        let is_exhaustive = is_complete
            && !parts.iter().any(is_hidden)
            && !self.item.attrs.contains(&Attribute::NonExhaustive);
        let mut promises = BTreeMap::from([(
            format!("exhaustive with {} fields or variants", parts.len()),
            is_exhaustive,
        )]);
        let mut add = |promise: &str, holds: bool| promises.insert(promise.to_owned(), holds);
        match &self.item.inner {
            ItemEnum::Function(inner) => add("const", inner.header.is_const),
            ItemEnum::Trait(inner) => add("dyn compatible", inner.is_dyn_compatible),
            ItemEnum::Struct(inner) => add(
                "a unit struct",
                is_exhaustive && inner.kind == StructKind::Unit,
            ),
            ItemEnum::Variant(inner) => add("a unit variant", inner.kind == VariantKind::Plain),
            _ => None,
        };
        for attribute in &self.item.attrs {
            add(
                &format!("{attribute:?}"),
                matches!(attribute, Attribute::Repr(_)),
            );
        }
        promises
            .into_iter()
            .filter_map(|(promise, holds)| holds.then_some(promise))
            .collect()
    }

    /// Whether it is a trait's member that has no default.
    pub(super) fn is_required(self) -> bool {
        match &self.item.inner {
            ItemEnum::Function(inner) => !inner.has_body,
            ItemEnum::AssocConst { value, .. } => value.is_none(),
            ItemEnum::AssocType { type_, .. } => type_.is_none(),
            _ => false,
        }
    }

    pub(super) fn signature(self) -> Signature<'a> {
        let details = match &self.item.inner {
            ItemEnum::Function(inner) => {
                let inputs: Vec<_> = inner
                    .sig
                    .inputs
                    .iter()
                    .map(|(name, type_)| (name == "self", type_))
                    .collect();
                let header = &inner.header;
                json!([
                    inputs,
                    inner.sig.output,
                    inner.generics,
                    header.is_unsafe,
                    header.is_async,
                    header.abi
                ])
            }
            ItemEnum::Struct(inner) => json!(inner.generics),
            ItemEnum::Enum(inner) => json!(inner.generics),
            ItemEnum::Union(inner) => json!(inner.generics),
            ItemEnum::Variant(inner) => {
                json!(inner.discriminant.as_ref().map(|number| &number.value))
            }
            ItemEnum::Trait(inner) => json!([inner.generics, inner.bounds, inner.is_unsafe]),
            ItemEnum::Impl(inner) => json!([inner.for_, inner.trait_, inner.generics]),
            ItemEnum::Constant { type_, .. } | ItemEnum::AssocConst { type_, .. } => json!(type_),
            ItemEnum::Static(inner) => json!([inner.type_, inner.is_mutable]),
            ItemEnum::Use(inner) => json!({ "id": inner.id }),
            ItemEnum::Module(_) | ItemEnum::Macro(_) => Value::Null,
            whole => json!(whole),
        };
        let owner = self.owner.map(|block| (&block.for_, &block.generics));
        let mut value = json!([self.item.inner.item_kind(), details, owner]);
        let mut mentions = Vec::new();
        self.normalise(&mut value, &mut mentions);
        Signature {
            text: value.to_string(),
            mentions,
        }
    }

    /// Takes out how types are spelled, and the ids that differ from one build to the next.
    fn normalise(self, value: &mut Value, mentions: &mut Vec<Self>) {
        if let Some(block) = self.owner.filter(|_| value["generic"] == "Self") {
            *value = json!(block.for_);
        }
        if let Some(id) = value["id"].as_u64().map(|id| Id(id as u32)) {
            let own = self.resolve(id);
            let outside = self.crates.crates[self.key.0]
                .paths
                .get(&id)
                .filter(|_| own.is_none());
            (value["id"], value["path"]) = (Value::Null, json!(outside.map(|item| &item.path)));
            mentions.extend(own);
        }
        match value {
            Value::Array(values) => values
                .iter_mut()
                .for_each(|value| self.normalise(value, mentions)),
            Value::Object(values) => values
                .values_mut()
                .for_each(|value| self.normalise(value, mentions)),
            _ => {}
        }
    }
}
