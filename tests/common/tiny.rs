//! Tiny random models and adapters, from the recipes that reference/make_*.py wrote.

use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;

use super::{converted, made_once, reference};

pub type Tensors = Vec<(String, Vec<usize>, Vec<u8>)>;

/// The same numbers as `draw` in make_tiny.py.
fn draw(seed: u64, count: usize, centre: f64, spread: f64) -> Vec<u8> {
    let number = |index: u64| {
        let bits = (index + (seed << 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (centre + spread * ((bits >> 40) as f64 / f64::from(1 << 23) - 1.0)) as f32
    };
    (0..count as u64).flat_map(|index| number(index).to_le_bytes()).collect()
}

fn recipe(name: &str) -> Value {
    let folder = match name.split_once('-') {
        Some(("v5", _)) => "tiny5",
        Some(("family", _)) => "families",
        Some(("deep", _)) => "deep",
        Some(("head", _)) => "heads",
        _ => "tiny",
    };
    serde_json::from_slice(&std::fs::read(reference(&format!("{folder}/{name}.json"))).unwrap()).unwrap()
}

/// A tensor's name, its shape, and the centre and spread of its values.
type Entry = (String, Vec<usize>, f64, f64);

/// In a deep model's recipe, an entry ends with the layers whose numbers take the place of `#` in its name.
fn for_each_layer(entry: &Value) -> Vec<Entry> {
    let (name, shape, centre, spread): Entry = serde_json::from_value(entry.as_array().unwrap()[..4].into()).unwrap();
    let layers: Vec<usize> = serde_json::from_value(entry[4].clone()).unwrap_or(vec![0]);
    layers.iter().map(|layer| (name.replace('#', &layer.to_string()), shape.clone(), centre, spread)).collect()
}

pub fn tensors(name: &str) -> Tensors {
    let listed: Vec<_> = recipe(name)["tensors"].as_array().unwrap().iter().flat_map(for_each_layer).collect();
    let drawn = |(seed, (name, shape, centre, spread)): (u64, (_, Vec<usize>, _, _))| {
        let data = draw(seed, shape.iter().product(), centre, spread);
        (name, shape, data)
    };
    let mut tensors: Tensors = (1..).zip(listed).map(drawn).collect();
    for (copy, original) in recipe(name)["copies"].as_object().into_iter().flatten() {
        let data = tensors.iter().find(|tensor| tensor.0 == *original).unwrap().2.clone();
        tensors.iter_mut().find(|tensor| tensor.0 == *copy).unwrap().2 = data;
    }
    tensors
}

pub fn save(path: &Path, tensors: &[(String, Vec<usize>, Vec<u8>)]) {
    let views =
        tensors.iter().map(|(name, shape, data)| (name, TensorView::new(Dtype::F32, shape.clone(), data).unwrap()));
    std::fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

/// Writes the folder that transformers or PEFT would have saved.
pub fn write(name: &str, folder: &Path) {
    let recipe = recipe(name);
    std::fs::create_dir_all(folder).unwrap();
    for (file, contents) in recipe["files"].as_object().unwrap() {
        std::fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
        std::fs::write(folder.join(file), contents.to_string()).unwrap();
    }
    for (subfolder, part) in recipe["parts"].as_object().into_iter().flatten() {
        write(part.as_str().unwrap(), &folder.join(subfolder));
    }
    for file in
        recipe["tokenizer"].as_str().iter().flat_map(|name| reference("tiny").join(name).read_dir().unwrap().flatten())
    {
        std::fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    save(&folder.join(recipe["weights"].as_str().unwrap()), &tensors(name));
}

/// A folder of the test's own, with these entries changed in one of its JSON files.
pub fn edited(name: &str, file: &str, changes: Value) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write(name, folder.path());
    edit_json(&folder.path().join(file), |contents| {
        contents.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    });
    folder
}

pub fn edit_json(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut contents = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    change(&mut contents);
    std::fs::write(path, contents.to_string()).unwrap();
}

pub fn folder(name: &str) -> PathBuf {
    made_once(name, |folder| write(name, folder))
}

pub fn model(name: &str) -> PathBuf {
    converted(folder(name), "f32", None)
}
