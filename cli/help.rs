//! The examples in each command's `--help`, and `tidegate completions`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;

pub const TIDEGATE: &str = "Examples:
  tidegate run app.yaml    # serve it, with no cluster
  tidegate status          # see what every app is doing
  tidegate why shop        # and why one of them is awake";

pub const RUN: &str = "Examples:
  tidegate run app.yaml
  tidegate run apps/ --listen 0.0.0.0:80 --settings settings.yaml";

pub const CHECK: &str = "Examples:
  tidegate check app.yaml
  tidegate check apps/ --settings settings.yaml";

pub const STATUS: &str = "Examples:
  tidegate status                        # the apps of the context's namespace
  tidegate status -A --watch             # those of every namespace, kept up to date
  tidegate status shop -n team -o json
  tidegate status --local                # those of `tidegate run`";

pub const WHY: &str = "Examples:
  tidegate why shop
  tidegate why shop -n team --context production
  tidegate why shop --local -o json
  tidegate why https://shop.example.com/cart      # wakes nothing
  tidegate why shop.example.com/api -X POST -H X-Canary:always";

pub const ROUTES: &str = "Examples:
  tidegate routes                 # those of the context's namespace
  tidegate routes shop -A         # every host that contains shop
  tidegate routes -A -o json";

pub const STOP: &str = "Examples:
  tidegate stop shop --wait
  tidegate stop revision/shop-00002
  tidegate stop -l team=red -n staging";

pub const RESUME: &str = "Examples:
  tidegate resume shop --wait
  tidegate resume --all -n staging";

pub const WAKE: &str = "Examples:
  tidegate wake shop              # returns once it is awake
  tidegate wake db --for 2h -n team
  tidegate wake db --for 0s       # lets it sleep again";

pub const ROLLBACK: &str = "Examples:
  tidegate rollback shop                   # to the Revision that served before
  tidegate rollback shop --to shop-00007 -n team";

pub const AGENT: &str = "Examples:
  tidegate agent --node worker-1 --rate 64Mi";

pub const GATEWAY: &str = "Examples:
  tidegate gateway --socket /run/tidegate/link.sock --threads 4";

pub const SCALER: &str = "Examples:
  tidegate scaler --socket /run/tidegate/link.sock --pod tidegate-0 --namespace tidegate-system";

pub const HELLO: &str = "Examples:
  tidegate hello --target Ada --port 3000";

pub const COMPLETIONS: &str = "Examples:
  tidegate completions bash > ~/.local/share/bash-completion/completions/tidegate
  tidegate completions zsh > ~/.zfunc/_tidegate
  tidegate completions fish > ~/.config/fish/completions/tidegate.fish";

pub fn completions(shell: Shell, root: &Command) -> anyhow::Result<ExitCode> {
    // `clap_complete` would offer hidden subcommands too, so it gets a copy of the command without them.
    let visible = root.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let command = Command::new("tidegate").version(env!("CARGO_PKG_VERSION"));
    let mut command = command.args(root.get_arguments().cloned()).subcommands(visible);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "tidegate", &mut script);
    stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
