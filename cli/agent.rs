//! `tidegate agent`: the optional pod on each node, which pages dozing pods out.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use tidegate_admin::Admin;
use tidegate_api::parse_quantity;
use tidegate_kubernetes::{AGENT_REPORT_PATH, Agent};
use tokio::signal::unix::{SignalKind, signal};

const MIN_RATE: f64 = (1 << 20) as f64;

#[derive(clap::Args)]
pub struct Args {
    /// The node that this runs on
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node: String,
    /// Where the node's cgroups are mounted
    #[arg(long, value_name = "PATH", default_value = "/sys/fs/cgroup")]
    cgroup_root: PathBuf,
    /// The most memory to page out in a second, over all pods
    #[arg(long, value_name = "QUANTITY", default_value = "32Mi", value_parser = parse_rate)]
    rate: u64,
    /// Where /healthz and the report for the scalers are served
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9092")]
    admin_listen: SocketAddr,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Args { node, cgroup_root, rate, admin_listen }: Args) -> anyhow::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let agent = Agent::new(node, cgroup_root, rate);
    let report = agent.report();
    let admin = Admin::bind(admin_listen)?
        .with_report(AGENT_REPORT_PATH, move || json!(*report.borrow()).to_string());
    tokio::spawn(admin.serve(|| true));
    tokio::select! {
        ended = agent.run() => ended?,
        _ = terminate.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn parse_rate(text: &str) -> Result<u64, &'static str> {
    let rate = parse_quantity(text).filter(|rate| *rate >= MIN_RATE);
    rate.map(|rate| rate as u64).ok_or("expected a quantity of at least 1Mi, such as 32Mi")
}
