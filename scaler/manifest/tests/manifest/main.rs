//! Reading manifests: the forms that people save, their mistakes, and hostile input.

#![cfg(test)]

mod forms;
mod hostile;
mod mistakes;

use tidegate_api::{Object, Settings};
use tidegate_manifest::{Diagnostics, Manifests};

const SHOP: &str = include_str!("shop.yaml");

fn parse(text: &str) -> Result<Manifests, Diagnostics> {
    tidegate_manifest::parse(text, "shop.yaml", &Settings::default())
}

fn objects(manifests: &Manifests) -> Vec<Object> {
    manifests.objects.iter().map(|loaded| loaded.object.clone()).collect()
}

fn load_bytes(bytes: &[u8]) -> Result<Manifests, Diagnostics> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    tidegate_manifest::load(&[file.path()], &Settings::default())
}
