//! The `tidegate` command as a library: its subcommands, and what the whole process shares.
//!
//! The stock binary only calls [`main`] with [`builtin_plugins`], and a custom build registers its own types first.
//! Linking this crate also sets the global
//! allocator, so such a build must not declare one of its own.

mod admin_handlers;
mod agent;
mod check;
mod crds;
mod gateway;
mod hello;
mod help;
mod logging;
mod migrate;
mod plugin_types;
mod rollback;
mod run;
mod scaler;
mod status;
mod stop_resume;
mod supervisor;
mod target;
mod wake;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
pub use tidegate_builtin::registry as builtin_plugins;
use tidegate_plugin::Registry;

use crate::stop_resume::Action;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// By default, jemalloc trims a thread's cache after each 64 KiB, which is every few requests. It also returns free
/// pages up to two decay times after a burst, so its default of 10 s would keep them for 20 s.
#[expect(unsafe_code, reason = "jemalloc reads its options from this symbol, as a pointer to a C string")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 49] = b"tcache_gc_incr_bytes:1048576,dirty_decay_ms:5000\0";

#[derive(Parser)]
#[command(version, about, after_help = help::TIDEGATE)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How log lines are written; RUST_LOG chooses which
    #[arg(long, global = true, value_enum, default_value_t, env = "TIDEGATE_LOG_FORMAT")]
    log_format: logging::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Serve Knative YAML with local processes, and no cluster
    #[command(after_help = help::RUN)]
    Run(run::Args),
    /// Find mistakes in YAML and JSON files; needs no cluster
    #[command(after_help = help::CHECK)]
    Check(check::Args),
    /// List apps with their state, pods, requests, split and URL
    #[command(after_help = help::STATUS)]
    Status(status::StatusArgs),
    /// Say why an app is awake, asleep or failing, or what would happen to a request for a URL
    #[command(after_help = help::WHY)]
    Why(status::WhyArgs),
    /// List what the gateways serve: hosts, paths, plugins, back ends, certificates and faults
    #[command(after_help = help::ROUTES)]
    Routes(status::RoutesArgs),
    /// Switch Services or Revisions off, whatever their traffic
    #[command(after_help = help::STOP)]
    Stop(stop_resume::Args),
    /// Switch them on again
    #[command(after_help = help::RESUME)]
    Resume(stop_resume::Args),
    /// Wake an app and keep it awake for a while, as for a backup or a `kubectl exec`
    #[command(after_help = help::WAKE)]
    Wake(wake::Args),
    /// Return a Knative Service's traffic to an earlier Revision at once, until its next deploy
    #[command(after_help = help::ROLLBACK)]
    Rollback(rollback::Args),
    /// Report what a move from Knative or ingress-nginx would meet; changes nothing
    Migrate(migrate::Args),
    /// Print the CustomResourceDefinitions
    #[command(hide = true)]
    Crds,
    /// Print the reference of each plugin type's config, as Markdown
    #[command(hide = true)]
    PluginTypes,
    /// Run the proxy, fed by a scaler over a Unix socket: one container of the cluster's pod
    #[command(after_help = help::GATEWAY)]
    Gateway(gateway::Args),
    /// Run the controller and autoscaler against Kubernetes: the other container of that pod
    #[command(after_help = help::SCALER)]
    Scaler(scaler::Args),
    /// Page out the dozing pods of one node: the container of the chart's optional DaemonSet
    #[command(after_help = help::AGENT)]
    Agent(agent::Args),
    /// Serve a greeting on $PORT: the app that the examples run
    #[command(after_help = help::HELLO)]
    Hello(hello::Args),
    /// Print the script with which a shell completes these commands
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Watch over one app for `run`
    #[command(name = tidegate_process::KEEPER_SUBCOMMAND, hide = true)]
    Keep,
}

/// Parses the process's arguments and runs the subcommand.
///
/// Call it once, outside any async runtime, and on every start of the program: `run` and `scaler` start the
/// same executable again as a child. It installs the process's `tracing` subscriber and panic hook.
pub fn main(registry: Registry) -> ExitCode {
    let cli = Cli::parse();
    let log = logging::init(cli.log_format);
    // This fails only if a crypto provider is already installed, and then that one is used.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is the provider that kube is built with"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match run(cli.command, registry) {
        Ok(code) => code,
        Err(error) => {
            log.print_line(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, registry: Registry) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(args, registry),
        Command::Crds => crds::run(),
        Command::PluginTypes => plugin_types::run(&registry),
        Command::Check(args) => check::run(&args, registry),
        Command::Status(args) => status::status(args),
        Command::Why(args) => status::why(args),
        Command::Completions { shell } => help::completions(shell, &Cli::command()),
        Command::Routes(args) => status::routes(args),
        Command::Stop(args) => stop_resume::run(args, Action::Stop),
        Command::Resume(args) => stop_resume::run(args, Action::Resume),
        Command::Wake(args) => wake::run(args),
        Command::Rollback(args) => rollback::run(args),
        Command::Agent(args) => agent::run(args),
        Command::Migrate(args) => migrate::run(&args),
        Command::Gateway(args) => gateway::run(args, registry),
        Command::Scaler(args) => scaler::run(args, registry),
        Command::Hello(args) => hello::run(args),
        Command::Keep => Ok(tidegate_process::keep().map(|()| ExitCode::SUCCESS)?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_each_of_them_parses() {
        let root = Cli::command();
        for command in root.get_subcommands().filter(|command| !command.is_hide_set()).chain([&root]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  tidegate ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let words = example.split_whitespace().take_while(|word| !["#", ">", "|"].contains(word));
                if let Err(error) = Cli::try_parse_from(words) {
                    panic!("{example}: {error}");
                }
            }
        }
    }
}
