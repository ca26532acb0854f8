//! `tidegate agent`, on cgroups that are laid out and limited as a kubelet with the systemd driver leaves them.

use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::harness::{Port, Program, Reply, body, eventually, open, request, testapp};
use crate::{BALLAST_MIB, memory};

const CLASS: &str = "kubepods.slice/kubepods-burstable.slice";

/// The test app in the cgroup of a pod's container.
struct Pod {
    cgroup: PathBuf,
    port: Port,
    pid: u64,
    _app: Program,
}

impl Pod {
    async fn start(uid: &str) -> Self {
        let mut cgroup = PathBuf::from("/sys/fs/cgroup");
        for name in
            CLASS.split('/').chain([&*format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"))])
        {
            cgroup.push(name);
            fs::create_dir_all(&cgroup).unwrap();
            fs::write(cgroup.join("cgroup.subtree_control"), "+memory").unwrap();
        }
        let container = cgroup.join("cri-containerd-0123.scope");
        fs::create_dir(&container).unwrap();
        fs::write(container.join("memory.swap.max"), "0").unwrap();
        let (port, mut command) = (Port::reserve(), Command::new("sh"));
        command.args(["-c", r#"echo $$ >cgroup.procs; exec "$0""#]).arg(testapp()).current_dir(&container);
        command.env("HOST", "127.0.0.1").env("PORT", port.address().port().to_string());
        let app =
            Program::start(command.env("APP_BALLAST_MIB", BALLAST_MIB.to_string()), port.address()).await;
        let pid = get(port.address(), "/stats").await["pid"].as_u64().unwrap();
        Self { cgroup, port, pid, _app: app }
    }

    fn read(&self, file: &str) -> u64 {
        fs::read_to_string(self.cgroup.join(file)).unwrap().trim().parse().unwrap()
    }
}

async fn get(address: SocketAddr, path: &str) -> Value {
    Reply::read(open(address, request("GET", "127.0.0.1", path).body(body("")).unwrap()).await.unwrap())
        .await
        .json()
}

/// An API server that lists one dozing pod, and whose watches stay silent.
async fn serve_api(uid: &str) -> SocketAddr {
    let state = json!({"doze": {"since": "2030-01-01T00:00:00Z"}, "fullSize": {}}).to_string();
    let metadata = json!({"name": "app", "namespace": "a", "uid": uid, "annotations": {"tidegate.dev/doze-state": state}});
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [{"metadata": metadata}]}).to_string();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let service = service_fn(move |request: http::Request<_>| {
        let (list, is_watch) = (list.clone(), request.uri().to_string().contains("watch=true"));
        async move {
            if is_watch {
                std::future::pending::<()>().await;
            }
            Ok::<_, Infallible>(http::Response::new(list))
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    address
}

#[tokio::test]
async fn the_agent_pages_out_a_pod_that_may_not_swap_and_again_when_it_has_grown_back() {
    let (dozing, other) = (Pod::start("0a-1b").await, Pod::start("2c-3d").await);
    let kubeconfig = json!({
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", serve_api("0a-1b").await)}}],
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "current-context": "test",
    });
    fs::write("/tmp/kubeconfig", kubeconfig.to_string()).unwrap();
    let (admin, mut command) = (Port::reserve(), Command::new(env!("CARGO_BIN_EXE_tidegate")));
    command.args(["agent", "--node", "node", "--admin-listen", &admin.address().to_string()]);
    let agent = Program::start(command.env("KUBECONFIG", "/tmp/kubeconfig"), admin.address()).await;

    let small = (BALLAST_MIB << 20) * 15 / 100;
    let is_small = async || (dozing.read("memory.current") <= small).then_some(());
    eventually("the pod to shrink", is_small).await;
    let reported =
        async || get(admin.address(), "/paging.json").await["0a-1b"]["pagedOut"]["resident"].as_u64();
    assert!(eventually("the report", reported).await <= small);
    assert_eq!(dozing.read("cri-containerd-0123.scope/memory.swap.max"), 0);

    // The agent is paused, or it could page the memory out again before that has been measured.
    agent.signal(Signal::SIGSTOP);
    assert_eq!(get(dozing.port.address(), "/ballast").await, true);
    assert!(memory(dozing.pid, "RssAnon") >= BALLAST_MIB);
    agent.signal(Signal::SIGCONT);
    eventually("the pod to shrink again", is_small).await;
    assert_eq!((memory(other.pid, "VmSwap"), other.read("memory.swap.current")), (0, 0));
}
