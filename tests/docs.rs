//! The manual's links, and the pages that the code names.

#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<PathBuf> {
    let folders = ["guides", "reference", "internals"].map(|name| root().join("docs").join(name));
    let files = folders
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap())
        .map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// The lines outside code blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).flat_map(str::lines).map(String::from).collect()
}

/// The anchor that GitHub gives each heading.
fn anchors(page: &Path) -> Vec<String> {
    let headings = prose(page).into_iter().filter(|line| line.starts_with('#'));
    let anchor = |line: String| {
        let title = line.trim_start_matches('#').trim().to_lowercase();
        title
            .replace(' ', "-")
            .replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_lists_every_page() {
    let readme = root().join("README.md");
    let mut broken = Vec::new();
    for page in pages().into_iter().chain([readme.clone()]) {
        let text = prose(&page).join("\n");
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !anchors(&target).iter().any(|known| known == anchor)
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);

    let readme = fs::read_to_string(readme).unwrap();
    for page in pages() {
        assert!(readme.contains(page.strip_prefix(root()).unwrap().to_str().unwrap()), "{}", page.display());
    }
}

#[test]
fn troubleshooting_has_every_reason_for_a_404_or_a_server_error() {
    let troubleshooting = include_str!("../docs/guides/troubleshooting.md");
    let rows = include_str!("../docs/reference/gateway.md").lines();
    let errors = rows.filter(|row| row.starts_with("| 404 |") || row.starts_with("| 50"));
    let reasons = Vec::from_iter(errors.flat_map(|row| row.split('|').nth(2).unwrap().trim().split(", ")));
    assert!(reasons.len() > 20);
    for reason in reasons {
        assert!(troubleshooting.contains(reason), "{reason}");
    }
}
