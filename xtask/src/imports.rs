//! Checks that no file of the network's layers is in a circle of imports.
//!
//! A file imports the file that defines whatever it names by a path, in a `use` or in its code. A
//! re-export is an import of the file that has it, and others see through it. A `mod` is no import.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use proc_macro2::{TokenStream, TokenTree};

use crate::languages::sources;
use crate::shell::root;

/// Each crate's source, and the folder in it whose files are checked.
const CHECKED: [(&str, &str); 4] = [
    ("host-lib/fabric/src", "managed"),
    ("host-lib/fabric/src", "sim"),
    ("host-lib/net/src", ""),
    ("host-lib/runtime/src", ""),
];

pub(crate) fn check() -> Result<()> {
    let mut found = Vec::new();
    for (source, folder) in CHECKED {
        let circles = circles(&root().join(source), folder)?;
        found.extend(circles.iter().map(|circle| format!("{source}: {circle}")));
    }
    ensure!(
        found.is_empty(),
        "these files import each other:\n  {}",
        found.join("\n  ")
    );
    Ok(())
}

/// A path's segments. A module's path starts with `crate`.
type Segments = Vec<String>;

#[derive(Default)]
struct Crate {
    /// The file of each module, inline ones included.
    files: BTreeMap<Segments, PathBuf>,
    /// Each path as it is written, and the module where it is.
    paths: Vec<(Segments, Segments)>,
    /// What each name that a `use` brings into a module stands for.
    imports: BTreeMap<(Segments, String), Segments>,
}

/// The shortest circle through each file under `folder`, unless that file is in an earlier one.
fn circles(source: &Path, folder: &str) -> Result<Vec<String>> {
    ensure!(
        source.join(folder).is_dir(),
        "{} is no folder",
        source.join(folder).display()
    );
    let mut krate = Crate::default();
    for path in sources(source, "rs")? {
        let file = path.strip_prefix(source)?;
        let name = format!("crate/{}", file.with_extension("").display());
        let module = name
            .trim_end_matches("/mod")
            .trim_end_matches("/lib")
            .split('/');
        let tokens = fs::read_to_string(&path)?.parse();
        let tokens = tokens.map_err(|error| anyhow!("{}: {error}", path.display()))?;
        krate.scan(file, &module.map(String::from).collect(), tokens);
    }
    let mut edges = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, path) in &krate.paths {
        let from = &krate.files[module];
        let to = krate
            .resolve(module, path, 0)
            .map(|module| &krate.files[&module]);
        edges
            .entry(from)
            .or_default()
            .extend(to.filter(|&to| to != from));
    }

    let (mut circles, mut reported) = (Vec::new(), BTreeSet::new());
    for &start in edges.keys().filter(|file| file.starts_with(folder)) {
        let (mut trails, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while !reported.contains(start)
            && let Some(trail) = trails.pop_front()
        {
            for &next in edges.get(trail[trail.len() - 1]).into_iter().flatten() {
                let longer = [&trail[..], &[next]].concat();
                if next == start {
                    let names: Vec<_> = longer.iter().map(|file| file.to_string_lossy()).collect();
                    circles.push(names.join(" -> "));
                    reported.extend(longer);
                } else if seen.insert(next) {
                    trails.push_back(longer);
                }
            }
        }
    }
    Ok(circles)
}

impl Crate {
    /// It reads tokens and no syntax tree, so that it sees the paths inside macros too.
    fn scan(&mut self, file: &Path, module: &Segments, tokens: TokenStream) {
        use TokenTree::{Group, Ident, Punct};
        self.files.insert(module.clone(), file.to_owned());
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let [_, tail @ ..] = rest {
            rest = match rest {
                [Ident(word), Ident(name), Group(body), tail @ ..] if word == "mod" => {
                    self.scan(
                        file,
                        &[&module[..], &[name.to_string()]].concat(),
                        body.stream(),
                    );
                    tail
                }
                [Ident(word), Group(_), tail @ ..] if word == "pub" => tail,
                [Ident(word), tail @ ..] if word == "use" => {
                    self.scan_path(module, Vec::new(), tail, true)
                }
                [Ident(_), Punct(a), Punct(b), ..] if [a.as_char(), b.as_char()] == [':'; 2] => {
                    self.scan_path(module, Vec::new(), rest, false)
                }
                [Group(group), ..] => {
                    self.scan(file, module, group.stream());
                    tail
                }
                _ => tail,
            };
        }
    }

    /// Notes the path or tree of paths that continues `path` in `rest`, and returns what follows it.
    fn scan_path<'a>(
        &mut self,
        module: &Segments,
        mut path: Segments,
        mut rest: &'a [TokenTree],
        is_use: bool,
    ) -> &'a [TokenTree] {
        use TokenTree::{Group, Ident, Punct};
        while let [Ident(name), tail @ ..] = rest {
            path.push(name.to_string());
            match tail {
                [Punct(a), Punct(b), tail @ ..] if [a.as_char(), b.as_char()] == [':'; 2] => {
                    rest = tail
                }
                _ => {
                    let bound = match tail {
                        [Ident(word), Ident(alias), ..] if word == "as" => Some(alias.to_string()),
                        _ => path.iter().rfind(|name| *name != "self").cloned(),
                    };
                    self.imports.extend(
                        bound
                            .filter(|_| is_use)
                            .map(|name| ((module.clone(), name), path.clone())),
                    );
                    self.paths.push((module.clone(), path));
                    return tail;
                }
            }
        }
        if let [Group(group), tail @ ..] = rest
            && is_use
        {
            let tokens: Vec<_> = group.stream().into_iter().collect();
            let branches =
                tokens.split(|token| matches!(token, Punct(comma) if comma.as_char() == ','));
            for branch in branches.filter(|branch| !branch.is_empty()) {
                self.scan_path(module, path.clone(), branch, true);
            }
            return tail;
        }
        self.paths.push((module.clone(), path));
        rest
    }

    /// The module that `path` names or whose item it names, unless that is in another crate.
    fn resolve(&self, from: &Segments, path: &[String], depth: u8) -> Option<Segments> {
        let mut module = from.clone();
        for (position, name) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "self" => {}
                "super" => _ = module.pop(),
                "crate" => module.truncate(1),
                _ if self.files.contains_key(&child) => module = child,
                _ => {
                    return match self.imports.get(&(module.clone(), name.clone())) {
                        // `use x::x;` seems to stand for itself, so the depth has a limit.
                        Some(source) if depth < 16 => self.resolve(
                            &module,
                            &[source, &path[position + 1..]].concat(),
                            depth + 1,
                        ),
                        Some(_) => None,
                        None => (position > 0).then_some(module),
                    };
                }
            }
        }
        Some(module)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn circles_with(leaf: &str) -> Vec<String> {
        let source = tempfile::tempdir().unwrap();
        fs::create_dir(source.path().join("sim")).unwrap();
        for (file, text) in [
            (
                "lib.rs",
                "mod a; mod b; mod leaf; mod sim; pub use leaf::Leaf; pub use sim::Run;",
            ),
            ("a.rs", "use crate::b::B;"),
            ("b.rs", "use crate::a::A;"),
            (
                "sim/mod.rs",
                "mod world; pub use self::world::{World as Run}; pub struct Options;",
            ),
            (
                "sim/world.rs",
                "use crate::{Leaf, a::{self, A},}; pub(in crate::sim) struct World;",
            ),
            ("leaf.rs", leaf),
        ] {
            fs::write(source.path().join(file), text).unwrap();
        }
        circles(source.path(), "sim").unwrap()
    }

    #[test]
    fn declarations_comments_and_a_files_own_tests_are_no_imports() {
        let leaf =
            "use std::sim::Run; /** [crate::Run] */ struct Leaf; mod tests { use super::*; }";
        assert_eq!(circles_with(leaf), [""; 0]);
    }

    #[test]
    fn circles_are_found_through_re_exports_code_and_macros() {
        for leaf in [
            "use crate::Run;",
            "use super::sim::{world::*};",
            "fn f() { assert!(crate::sim::Run::new()) }",
            "mod tests { use super::super::Run; }",
        ] {
            assert_eq!(
                circles_with(leaf),
                ["sim/world.rs -> leaf.rs -> sim/world.rs"],
                "{leaf}"
            );
        }
        assert_eq!(
            circles_with("use crate::sim::Options;"),
            ["sim/mod.rs -> sim/world.rs -> leaf.rs -> sim/mod.rs"]
        );
    }
}
