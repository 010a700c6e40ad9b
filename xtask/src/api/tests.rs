use tempfile::TempDir;

use super::*;

/// Every item is in the crate `inner`, and `Detail` is public only as the type of a field.
const ITEMS: &str = "
    pub struct Graph { size: u32 }
    impl Graph {
        pub const fn new() -> Self { Self { size: 0 } }
        pub fn grow(&mut self, by: u32) {}
        pub fn stats(&self) -> Stats { loop {} }
        #[doc(hidden)] pub fn internal(&self) {}
    }
    impl Iterator for Graph { type Item = u8; fn next(&mut self) -> Option<Self::Item> { None } }
    #[non_exhaustive] pub struct Stats { pub detail: Detail }
    #[derive(Clone)] pub struct Detail { pub count: u64 }
    pub mod plane { pub struct Point { pub x: u8, pub y: u8 } pub fn version() {} }
    pub enum Shape { Ring, Line(u8) }
    #[non_exhaustive] pub enum Open { First }
    pub trait Route { fn hops(&self) -> u8; fn cost(&self) {} }
";
const EXPORTS: &str = "pub use inner::{Graph, Open, Route, Shape, Stats, plane};";

fn workspace(public: &str, inner: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let package = |name: &str| {
        format!("[package]\nname = '{name}'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n")
    };
    fs::create_dir(folder.path().join("inner")).unwrap();
    for (file, text) in [
        (
            "Cargo.toml",
            &*(package("public") + "[workspace]\n[dependencies]\ninner.path = 'inner'"),
        ),
        ("inner/Cargo.toml", &package("inner")),
        ("lib.rs", public),
        ("inner/lib.rs", &format!("#![allow(unused)] {inner}")),
    ] {
        fs::write(folder.path().join(file), text).unwrap();
    }
    run(cargo()
        .current_dir(&folder)
        .args(["generate-lockfile", "--offline", "--quiet"]))
    .unwrap();
    folder
}

fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(ITEMS.to_owned(), |items, (from, to)| {
        assert!(items.contains(from), "{from}");
        items.replace(from, to)
    })
}

/// What would break, less the places.
fn breaks(old: &TempDir, new: &TempDir) -> Vec<String> {
    let build_folder = new.path().join("target");
    let [old, new] = [Tree::Released(old.path()), Tree::Current(new.path())]
        .map(|tree| Crates::new(document(tree, &build_folder, &["public"]).unwrap()));
    let (_, breaks) = compare::compare(&old, &new, &["public"]).unwrap();
    breaks
        .iter()
        .map(|line| line.split(" (").next().unwrap().to_owned())
        .collect()
}

#[test]
fn moves_renames_additions_and_hidden_items_break_nothing() {
    let items = edited(&[
        ("Graph", "Topology"),
        ("Detail", "Counters"),
        ("Shape", "Kind"),
        ("-> Self {", "-> Topology {"),
        (
            "pub fn grow(&mut self, by",
            "pub const fn grow(&mut self, count",
        ),
        ("#[doc(hidden)] pub fn internal", "pub fn added"),
        ("First", "First, Second"),
        ("pub detail", "pub more: u8, pub detail"),
        (
            "fn hops(&self) -> u8;",
            "fn hops(&self) -> u8 { 0 } fn extra(&self) {}",
        ),
    ]);
    let new = workspace(
        "pub use inner::hidden::{Topology as Graph, *}; pub type Shape = inner::hidden::Kind;",
        &format!("#[doc(hidden)] pub mod hidden {{ mod moved {{ {items} }} pub use moved::*; }}"),
    );
    let old = format!(
        "mod inner {{ {ITEMS} }} #[doc(hidden)] pub use self::inner::Detail; {}",
        EXPORTS.replace("use ", "use self::")
    );
    assert_eq!(breaks(&workspace(&old, ""), &new), [""; 0]);
}

#[test]
fn breaks_are_found_behind_re_exports_and_fields() {
    let items = edited(&[
        ("pub const fn new", "pub fn new"),
        ("by: u32", "by: u64"),
        ("pub fn stats", "fn stats"),
        ("pub y: u8", "pub y: u8, pub z: u8"),
        ("pub fn version() {}", ""),
        (
            "{ size: u32 }",
            "{ size: u32, guard: Option<std::sync::MutexGuard<'static, u8>> }",
        ),
        ("size: 0", "size: 0, guard: None"),
        ("Item = u8", "Item = u16"),
        ("#[derive(Clone)]", ""),
        ("pub count: u64", "pub count: u32, private: u8"),
        ("Line(u8)", "Line(Open), Star"),
        ("fn cost(&self) {}", "fn cost(&self); fn extra(&self);"),
    ]);
    assert_eq!(
        breaks(&workspace(EXPORTS, ITEMS), &workspace(EXPORTS, &items)),
        [
            "Detail is no longer exhaustive with 1 fields or variants",
            "Detail::count has another signature",
            "impl Clone for Detail is gone",
            "impl Iterator for public::Graph::Item has another signature",
            "impl Send for public::Graph is gone",
            "public::Graph::grow has another signature",
            "public::Graph::new is no longer const",
            "public::Graph::stats is gone",
            "public::Route::cost is newly required",
            "public::Route::extra is newly required",
            "public::Shape is no longer exhaustive with 2 fields or variants",
            "public::Shape::Line::0 has another signature",
            "public::plane::Point is no longer exhaustive with 2 fields or variants",
            "public::plane::version is gone",
        ]
    );
}

#[test]
fn one_of_our_types_in_place_of_another_is_a_break_even_in_a_hidden_module() {
    let [old, new] = [ITEMS, &edited(&[("-> Stats", "-> Shape")])].map(|items| {
        let hidden = format!("#[doc(hidden)] pub mod hidden {{ {items} }}");
        workspace(&EXPORTS.replace("inner", "inner::hidden"), &hidden)
    });
    assert_eq!(
        breaks(&old, &new),
        ["public::Graph::stats has another signature"]
    );
}

#[test]
fn a_clone_without_the_release_is_told_how_to_get_it() {
    let folder = tempfile::tempdir().unwrap();
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.current_dir(&folder).args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.org",
        ]);
        shell::output(git.args(arguments.split(' '))).unwrap()
    };
    git("init --quiet full");
    for text in ["released", "later"] {
        fs::write(folder.path().join("full/file"), text).unwrap();
        git("-C full add file");
        git("-C full commit --quiet --no-gpg-sign --message=change");
    }
    let release = git("-C full rev-parse HEAD~");
    git("clone --quiet --no-local --depth=1 full shallow");

    let (clone, tree) = (folder.path().join("shallow"), folder.path().join("tree"));
    fs::create_dir(&tree).unwrap();
    let error = unpack(&clone, release.trim(), &tree).unwrap_err();
    assert!(error.to_string().contains("`git fetch --unshallow`"));
    git("-C shallow fetch --quiet --unshallow");
    unpack(&clone, release.trim(), &tree).unwrap();
    assert_eq!(fs::read_to_string(tree.join("file")).unwrap(), "released");
}
