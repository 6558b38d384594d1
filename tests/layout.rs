//! The rules that keep the source easy to follow.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

/// A module's path inside its crate; the root's is empty.
type Module = Vec<String>;

/// Each file of a crate, without its comments and unit tests.
fn modules(root: &Path) -> BTreeMap<Module, String> {
    let mut modules = BTreeMap::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|ending| ending == "rs") && !path.ends_with("tests.rs") {
                let inside = path.strip_prefix(root).unwrap().with_extension("");
                let names = inside.iter().map(|name| name.to_str().unwrap().to_owned());
                let module = names.filter(|name| !["lib", "main", "mod"].contains(&name.as_str())).collect();
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
                let lines: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
                modules.insert(module, lines.join("\n"));
            }
        }
    }
    modules
}

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("crates")
}

fn libraries() -> Vec<PathBuf> {
    let all = crates().read_dir().unwrap().map(|entry| entry.unwrap().path());
    all.filter(|path| !path.ends_with("cli")).collect()
}

/// Every path in `code` that has two names or more, with a list in braces taken apart.
fn paths(code: &str) -> Vec<Vec<&str>> {
    let path = Regex::new(r"(\w+(?:::\w+)*)(?:::\{([^}]*)\})?").unwrap();
    let mut found = Vec::new();
    for captures in path.captures_iter(code) {
        let start: Vec<_> = captures.get(1).unwrap().as_str().split("::").collect();
        let list = captures.get(2).map_or("", |list| list.as_str());
        found.extend(list.split(',').map(|item| start.iter().copied().chain(item.trim().split("::")).collect()));
    }
    found.retain(|path: &Vec<&str>| !path[1].is_empty());
    found
}

struct Imports {
    modules: BTreeMap<Module, String>,
    reexport: Regex,
}

impl Imports {
    /// The file that defines what `path` names in `from`, if it is in this crate.
    fn resolve(&self, from: &Module, path: &[&str]) -> Option<Module> {
        let child = |module: &Module, name: &str| [&module[..], &[name.to_owned()]].concat();
        let mut module = from.clone();
        for (index, &name) in path.iter().enumerate() {
            match name {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ if self.modules.contains_key(&child(&module, name)) => module.push(name.into()),
                _ if index == 0 => return None,
                _ => return self.through_reexports(&module, name),
            }
        }
        Some(module)
    }

    fn through_reexports(&self, module: &Module, name: &str) -> Option<Module> {
        let mut reexported = self.reexport.find_iter(&self.modules[module]).flat_map(|line| paths(line.as_str()));
        match reexported.find(|path| path.contains(&name)) {
            Some(path) => self.resolve(module, &path),
            None => Some(module.clone()),
        }
    }

    fn of(&self, module: &Module) -> BTreeSet<Module> {
        let code = self.reexport.replace_all(&self.modules[module], "");
        paths(&code).iter().filter_map(|path| self.resolve(module, path)).filter(|other| other != module).collect()
    }
}

/// The modules that are on a circle of imports, or that lead to one.
fn tangled(modules: BTreeMap<Module, String>) -> BTreeMap<Module, BTreeSet<Module>> {
    let imports = Imports { modules, reexport: Regex::new(r"(?m)^pub(\(\w+\))? use [^;]*;").unwrap() };
    let mut left: BTreeMap<_, _> = imports.modules.keys().map(|module| (module.clone(), imports.of(module))).collect();
    while let Some(done) = left.iter().find(|(_, imported)| imported.is_empty()).map(|(module, _)| module.clone()) {
        left.remove(&done);
        for imported in left.values_mut() {
            imported.remove(&done);
        }
    }
    left
}

#[test]
fn no_files_import_each_other() {
    for root in libraries().iter().map(|library| library.join("src")).chain([crates().join("cli")]) {
        assert_eq!(tangled(modules(&root)), BTreeMap::new(), "in {}", root.display());
    }
}

#[test]
fn a_circle_is_found_through_reexports() {
    let files = |b: &str| {
        let root = (vec![], "mod a;\nmod b;\npub use a::{A, Other};".into());
        BTreeMap::from([root, (vec!["a".into()], "use super::b::B;".into()), (vec!["b".into()], b.into())])
    };
    assert_eq!(tangled(files("use crate::{A, b};")).len(), 2);
    assert_eq!(tangled(files("fn f() -> crate::A {}")).len(), 2);
    assert!(tangled(files("use std::fmt;")).is_empty());
}

#[test]
fn libraries_leave_the_terminal_and_the_process_to_the_command() {
    let forbidden = Regex::new(r"\b(e?print(ln)?!|dbg!|std(out|err|in)\(\)|process::(exit|abort)|env::args)").unwrap();
    for library in libraries() {
        let manifest = std::fs::read_to_string(library.join("Cargo.toml")).unwrap();
        for dependency in ["clap", "indicatif", "signal-hook", "anyhow"] {
            assert!(!manifest.contains(dependency), "{} depends on {dependency}", library.display());
        }
        for (module, code) in modules(&library.join("src")) {
            assert_eq!(forbidden.find(&code), None, "in {module:?} of {}", library.display());
        }
    }
}

#[test]
fn the_command_only_translates() {
    let lines: usize = modules(&crates().join("cli")).values().map(|code| code.lines().count()).sum();
    assert!(lines < 2600, "{lines} lines without comments");
    // Reading rows, scoring, sampling and computing are for `jobs` and `engine`.
    let manifest = include_str!("../Cargo.toml");
    let dependencies = manifest.split("[dependencies]").nth(1).unwrap().split("\n[").next().unwrap();
    for library in ["api", "convert", "dataset", "decode", "eval", "files", "graph", "hub", "sampler"] {
        assert!(!dependencies.contains(&format!("\n{library}.workspace")), "the command uses {library}");
    }
}

#[test]
fn no_library_names_a_flag() {
    let flag = Regex::new(r#"[ ("]--?(c|n|m|hf|md|ngl|ub|np|o|sys)[ ,;)"]|[ ("]--[a-z]{2}"#).unwrap();
    for library in libraries() {
        for (module, code) in modules(&library.join("src")) {
            // These are flags of llama.cpp, and of jq.
            let own = code.lines().filter(|line| {
                line.contains('"') && !line.contains("llama.cpp") && !line.contains("(its --") && !line.contains("jq ")
            });
            assert_eq!(own.clone().find(|line| flag.is_match(line)), None, "in {module:?} of {}", library.display());
        }
    }
}

#[test]
fn no_maths_function_comes_from_the_system() {
    let from_the_system = Regex::new(
        r"(\.|f32::|f64::)(exp|exp2|exp_m1|ln|ln_1p|log|log2|log10|powf|cbrt|hypot|a?(sin|cos|tan)h?|sin_cos)\b[()]",
    );
    let from_the_system = from_the_system.unwrap();
    for root in libraries().iter().map(|library| library.join("src")).chain([crates().join("cli")]) {
        for (module, code) in modules(&root) {
            assert_eq!(from_the_system.find(&code), None, "in {module:?} of {}", root.display());
        }
    }
}
