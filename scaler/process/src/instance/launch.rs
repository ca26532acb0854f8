//! Turns a Revision's container into the program, arguments, variables and working folder of a process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::Container;
use tidegate_core::{Fault, FaultKind};

use super::env::{self, Scope, Sources, Values};
use crate::keeper::Launch;

/// What every instance of a Revision runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Template {
    pub namespace: String,
    pub service: String,
    pub configuration: String,
    pub revision: String,
    /// The serving container.
    pub container: Container,
    /// `timeoutSeconds`.
    pub timeout: Duration,
}

/// What an instance takes from the user's files when it starts. An edit takes effect at the instance's next start.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Environment {
    pub sources: Sources,
    /// The folder of the file that declares each app, by `namespace/name`.
    pub folders: BTreeMap<String, PathBuf>,
}

impl Template {
    /// The fault that keeps every instance from starting, if the container has no `command`.
    pub fn fault(&self) -> Option<Fault> {
        self.container.command.as_ref().is_none_or(Vec::is_empty).then(|| Fault {
            kind: FaultKind::Container,
            reason: "ContainerMissing".into(),
            message: format!(
                "`tidegate run` starts programs and cannot run the image {:?}. Give the container a `command` \
                 that listens on $PORT, such as [\"python3\", \"-m\", \"http.server\", \"$(PORT)\"], or apply \
                 this file to a cluster",
                self.container.image.as_deref().unwrap_or_default()
            ),
        })
    }

    /// How to start the instance `name` on `port`.
    pub(super) fn launch(&self, name: &str, port: u16, environment: &Environment) -> Result<Launch, Fault> {
        let reserved = [
            ("PORT", port.to_string()),
            ("K_SERVICE", self.service.clone()),
            ("K_CONFIGURATION", self.configuration.clone()),
            ("K_REVISION", self.revision.clone()),
        ];
        let reserved = reserved.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let scope = Scope { namespace: &self.namespace, name, sources: &environment.sources };
        let mut env = env::build(&self.container, &reserved, &scope).map_err(config_fault)?;

        let folder = |name| environment.folders.get(&format!("{}/{name}", self.namespace));
        let manifest_dir = folder(&self.configuration).or_else(|| folder(&self.revision));
        let manifest_dir = manifest_dir.map_or(Path::new("."), PathBuf::as_path);
        let dir = self
            .container
            .working_dir
            .as_ref()
            .map_or_else(|| manifest_dir.to_owned(), |dir| manifest_dir.join(dir));
        if !dir.is_dir() {
            let problem =
                format!("the folder {} does not exist: create it, or change `workingDir`", dir.display());
            return Err(config_fault(problem));
        }

        let words = self.container.command.iter().chain(&self.container.args).flatten();
        let mut args = words.map(|word| env::expand(word, &env));
        let program = locate(&args.next().unwrap_or_default(), &dir, manifest_dir).into();
        let args = args.collect();
        add_own_folder_to_path(&mut env);
        Ok(Launch { program, args, env, dir })
    }
}

/// Resolves a program's path. A bare name is left to the `PATH` lookup. A relative path is tried in the working
/// folder `dir`, and then in the manifest's folder.
pub(super) fn locate(program: &str, dir: &Path, manifest_dir: &Path) -> PathBuf {
    if !program.contains('/') {
        return program.into();
    }
    let found = if dir.join(program).exists() { dir } else { manifest_dir };
    found.join(program).components().collect()
}

/// Adds this executable's folder to `PATH`, so that `command: [tidegate, hello]` works without installing it.
fn add_own_folder_to_path(env: &mut Values) {
    let own = std::env::current_exe().ok().and_then(|exe| Some(exe.parent()?.to_str()?.to_owned()));
    let path = env.get("PATH").cloned().or_else(|| std::env::var("PATH").ok());
    let path = path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".to_owned());
    if let Some(own) = own.filter(|own| !path.split(':').any(|folder| folder == own)) {
        // A PATH that the container sets keeps its order.
        let path = if env.contains_key("PATH") { format!("{path}:{own}") } else { format!("{own}:{path}") };
        env.insert("PATH".into(), path);
    }
}

pub(super) fn config_fault(problem: impl ToString) -> Fault {
    Fault {
        kind: FaultKind::Resources,
        reason: "CreateContainerConfigError".into(),
        message: problem.to_string(),
    }
}
