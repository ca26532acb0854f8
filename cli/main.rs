//! The `tidegate` command: its subcommands, and what the whole process shares.

mod check;
mod crds;
mod gateway;
mod hello;
mod logging;
mod migrate;
mod run;
mod scaler;
mod supervisor;
mod switch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[derive(Parser)]
#[command(version, about)]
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
    Run(run::Args),
    /// Find mistakes in YAML and JSON files; needs no cluster
    Check(check::Args),
    /// Switch Services or Revisions off, whatever their traffic
    Stop(switch::Args),
    /// Switch them on again
    Resume(switch::Args),
    /// Report what a move from Knative or ingress-nginx would meet; changes nothing
    Migrate(migrate::Args),
    /// Print the CustomResourceDefinitions
    #[command(hide = true)]
    Crds,
    /// Run the proxy, fed by a scaler over a Unix socket: one container of the cluster's pod
    Gateway(gateway::Args),
    /// Run the controller and autoscaler against Kubernetes: the other container of that pod
    Scaler(scaler::Args),
    /// Serve a greeting on $PORT: the app that the examples run
    Hello(hello::Args),
    /// Watch over one app for `run`
    #[command(name = tidegate_process::KEEPER_SUBCOMMAND, hide = true)]
    Keep,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init(cli.log_format);
    // This fails only if a provider is installed already, which serves as well.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is the provider that kube is built with"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    run(cli.command).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(args),
        Command::Crds => crds::run(),
        Command::Check(args) => check::run(&args),
        Command::Stop(args) => switch::run(args, true),
        Command::Resume(args) => switch::run(args, false),
        Command::Migrate(args) => migrate::run(&args),
        Command::Gateway(args) => gateway::run(args),
        Command::Scaler(args) => scaler::run(args),
        Command::Hello(args) => hello::run(args),
        Command::Keep => Ok(tidegate_process::keep().map(|()| ExitCode::SUCCESS)?),
    }
}
