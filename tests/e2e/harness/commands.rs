//! Runs commands such as `tidegate status` against a running `tidegate run`.

use tokio::process::Command;

use super::run::Tidegate;
use super::wait::{eventually, soon};

impl Tidegate {
    /// Runs the binary with these arguments and this run's `--admin`. Returns its standard output if it
    /// succeeds, and its standard error if it fails.
    pub fn command(&self, line: &str) -> impl Future<Output = Result<String, String>> + use<> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
        command.args(line.split(' ')).arg("--admin").arg(self.admin_address.to_string()).kill_on_drop(true);
        async move {
            let output = soon("the command", command.output()).await.unwrap();
            let text = |bytes| String::from_utf8(bytes).unwrap();
            if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
        }
    }

    /// Returns what `tidegate why` says of an app, once that includes `text`.
    pub async fn wait_why(&self, app: &str, text: &str) -> String {
        let said = async || self.command(&format!("why {app}")).await.ok().filter(|why| why.contains(text));
        eventually(&format!("why to say {text:?}"), said).await
    }
}
