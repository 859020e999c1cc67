//! Holds the crate's imports to the table of modules in `docs/architecture.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Each module's row, counted from the top.
fn rows(architecture: &str) -> BTreeMap<&str, usize> {
    let table = architecture.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    let first_cells = table.lines().filter_map(|line| line.split('|').nth(1));
    first_cells
        .enumerate()
        .flat_map(|(row, cell)| cell.split('`').skip(1).step_by(2).map(move |name| (name, row)))
        .collect()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The first word after each `crate::`, or of each item in a `crate::{..}`.
fn imports(source: &str) -> Vec<&str> {
    let paths = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths
        .filter_map(|path| path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next())
        .collect()
}

#[test]
fn imports_point_down_the_table() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let architecture = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let (rows, mut upward) = (rows(&architecture), Vec::new());
    for entry in fs::read_dir(root.join("src")).unwrap().map(|entry| entry.unwrap().path()) {
        let module = entry.file_stem().unwrap().to_str().unwrap();
        if module == "lib" || module == "bin" {
            continue;
        }
        let own_row = rows.get(module).unwrap_or_else(|| panic!("`{module}` is missing from the table"));
        for file in
            files_under(&entry).iter().filter(|file| file.extension().is_some_and(|kind| kind == "rs"))
        {
            let source = fs::read_to_string(file).unwrap();
            let is_upward =
                |other: &&str| *other != module && rows.get(other).is_some_and(|row| row <= own_row);
            upward.extend(
                imports(&source).into_iter().filter(is_upward).map(|other| format!("{file:?} uses {other}")),
            );
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}
