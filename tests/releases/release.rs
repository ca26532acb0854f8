//! The record of one release, and the build that is checked against it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Statements about a build's interface, such as `tidegate run --listen: takes a value`. A recorded file has one
/// on each line.
pub type Facts = BTreeSet<String>;

pub struct Release {
    /// The short hash of its commit.
    pub name: String,
    /// The binary and the chart under test: the present ones or, while recording, the release's own.
    pub program: PathBuf,
    pub chart: PathBuf,
    is_recording: bool,
}

impl Release {
    /// Every release or, under `tests/releases/record`, only the one that is being recorded.
    pub fn all() -> Vec<Self> {
        let name_of = |folder: &Path| folder.file_name().unwrap().to_str().unwrap().to_owned();
        if let Some(build) = std::env::var_os("TIDEGATE_TEST_RECORD").map(PathBuf::from) {
            let (program, chart) = (build.join("tidegate"), build.join("chart"));
            return vec![Self { name: name_of(&build), program, chart, is_recording: true }];
        }
        let entries = fs::read_dir(format!("{ROOT}/tests/releases")).unwrap();
        let folders = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
        let releases = Vec::from_iter(folders.map(|folder| Self {
            name: name_of(&folder),
            program: env!("CARGO_BIN_EXE_tidegate").into(),
            chart: format!("{ROOT}/conf/helm/tidegate").into(),
            is_recording: false,
        }));
        assert!(!releases.is_empty());
        releases
    }

    pub fn path(&self, file: &str) -> PathBuf {
        format!("{ROOT}/tests/releases/{}/{file}", self.name).into()
    }

    pub fn read(&self, file: &str) -> String {
        let path = self.path(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }

    /// Whether this run should write the file. An existing record is never overwritten.
    pub fn should_record(&self, file: &str) -> bool {
        self.is_recording && !self.path(file).exists()
    }

    /// Runs the binary under test in the release's folder, and returns its standard output and error.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> (String, String) {
        let mut command = Command::new(&self.program);
        // The width keeps each flag of `-h` on one line.
        command.args(arguments.split_whitespace()).env_clear().env("COLUMNS", "1000");
        output_of(command.current_dir(self.path("")))
    }

    /// Asserts that `facts`, which describe the build under test, include every line of the recorded file.
    #[track_caller]
    pub fn assert_still_true(&self, file: &str, facts: &Facts) {
        if self.should_record(file) {
            fs::write(self.path(file), String::from_iter(facts.iter().map(|fact| format!("{fact}\n"))))
                .unwrap();
        }
        let recorded = self.read(file);
        assert!(!recorded.is_empty(), "{file} of {} is empty", self.name);
        let lost = Vec::from_iter(recorded.lines().filter(|fact| !facts.contains(*fact)));
        assert!(lost.is_empty(), "this build lacks what {file} of {} has:\n{}", self.name, lost.join("\n"));
    }
}

/// The standard output and error of a command, which must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?} failed:\n{stderr}");
    (stdout, stderr)
}

/// Each value inside a document with its path, in which `[]` stands for any index.
pub fn descendants<'a>(path: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
    let children = match value {
        Value::Object(fields) => fields.iter().map(|(key, field)| (format!("{path}.{key}"), field)).collect(),
        Value::Array(items) => items.iter().map(|item| (format!("{path}[]"), item)).collect(),
        _ => Vec::new(),
    };
    let deeper = Vec::from_iter(children.iter().flat_map(|(path, child)| descendants(path, child)));
    [children, deeper].concat()
}
