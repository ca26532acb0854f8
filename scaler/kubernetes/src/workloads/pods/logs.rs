//! Reading the end of a crashed container's log, before a failed start removes its pod.

use std::time::Duration;

use futures::{AsyncRead, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use tokio::time::timeout;

use super::crash::{Exit, LogTail, MAX_OUTPUT_BYTES, output_tail};

/// Short, because requests stay held until the crash is reported.
const READ_TIMEOUT: Duration = Duration::from_secs(3);
const TAIL_LINES: i64 = 80;
/// The kubelet sends this with the status 200 once it has removed the container.
const CONTAINER_REMOVED: &str = "unable to retrieve container logs for ";

/// The end of what the container wrote before this exit.
pub(super) async fn read(pods: &Api<Pod>, pod: &str, exit: &Exit) -> LogTail {
    let log = async {
        let latest = tail(pods, pod, exit, false).await;
        // The kubelet restarts a container at once after its first exit. If that has happened, the current log
        // belongs to the new run, and the crash is in the previous one.
        if exit.is_restarted || has_restarted(pods, pod, exit).await {
            return tail(pods, pod, exit, true).await.or(latest);
        }
        latest
    };
    let too_slow = |_| Err(format!("the kubelet gave no answer within {READ_TIMEOUT:?}"));
    timeout(READ_TIMEOUT, log).await.unwrap_or_else(too_slow)
}

async fn has_restarted(pods: &Api<Pod>, pod: &str, exit: &Exit) -> bool {
    let Ok(Pod { status: Some(status), .. }) = pods.get(pod).await else { return false };
    let mut containers =
        [status.init_container_statuses, status.container_statuses].into_iter().flatten().flatten();
    containers.any(|container| {
        container.name == exit.container && i64::from(container.restart_count) >= i64::from(exit.number)
    })
}

async fn tail(pods: &Api<Pod>, pod: &str, exit: &Exit, previous: bool) -> LogTail {
    let params = LogParams {
        container: Some(exit.container.clone()),
        previous,
        tail_lines: Some(TAIL_LINES),
        ..LogParams::default()
    };
    let stream = pods.log_stream(pod, &params).await.map_err(explain)?;
    let log = keep_end(Box::pin(stream)).await.map_err(|error| error.to_string())?;
    if log.starts_with(CONTAINER_REMOVED) {
        Err("the kubelet has removed the container".into())
    } else {
        Ok(log)
    }
}

/// Reads a log of any size in bounded memory. The API's `limitBytes` would keep the start instead.
async fn keep_end(mut log: impl AsyncRead + Unpin) -> std::io::Result<String> {
    let (mut end, mut chunk) = (Vec::new(), vec![0; 8192]);
    loop {
        let length = log.read(&mut chunk).await?;
        if length == 0 {
            return Ok(output_tail(&String::from_utf8_lossy(&end)).to_owned());
        }
        end.extend_from_slice(&chunk[..length]);
        // Keep twice as much as is quoted, so that a UTF-8 character that is cut in half here is not in the quoted
        // part.
        end.drain(..end.len().saturating_sub(2 * MAX_OUTPUT_BYTES));
    }
}

fn explain(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code == 403 => {
            "Tidegate may not get pods/log. Add that to its ClusterRole, or set the container's \
             terminationMessagePolicy to FallbackToLogsOnError."
                .into()
        }
        kube::Error::Api(status) => status.message,
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use http::{Request, Response};
    use kube::Client;
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    /// Reads the log of the first exit of the container `app`, from an API server that answers as given.
    async fn read_from(answer: impl Fn(&str) -> (u16, String) + Send + 'static) -> LogTail {
        let server = tower::service_fn(move |request: Request<Body>| {
            let (status, text) = answer(&request.uri().to_string());
            std::future::ready(Response::builder().status(status).body(Body::from(text.into_bytes())))
        });
        let pods = Api::default_namespaced(Client::new(server, "default"));
        read(&pods, "wiki", &Exit { container: "app".into(), number: 1, is_restarted: false }).await
    }

    fn pod(restarts: u32) -> String {
        let app =
            json!({"name": "app", "image": "", "imageID": "", "ready": false, "restartCount": restarts});
        json!({"status": {"containerStatuses": [app]}}).to_string()
    }

    #[tokio::test]
    async fn the_run_that_crashed_is_read_even_if_the_next_has_begun() {
        for (restarts, expected) in [(0, "latest"), (1, "previous")] {
            let log = read_from(move |uri| match uri {
                _ if uri.contains("previous=true") => (200, "previous\n".into()),
                _ if uri.contains("/log?") => (200, "latest\n".into()),
                _ => (200, pod(restarts)),
            });
            assert_eq!(log.await.unwrap(), expected);
        }
    }

    #[tokio::test]
    async fn a_missing_permission_is_named() {
        let refusal = json!({"kind": "Status", "status": "Failure", "reason": "Forbidden", "code": 403});
        let log = read_from(
            move |uri| if uri.contains("/log?") { (403, refusal.to_string()) } else { (200, pod(0)) },
        );
        assert!(log.await.unwrap_err().starts_with("Tidegate may not get pods/log"));
    }

    #[tokio::test]
    async fn the_kubelets_own_error_is_not_taken_for_output() {
        let removed = format!("{CONTAINER_REMOVED}containerd://1");
        let log = read_from(move |uri| (200, if uri.contains("/log?") { removed.clone() } else { pod(0) }));
        assert_eq!(log.await.unwrap_err(), "the kubelet has removed the container");
    }

    #[tokio::test]
    async fn of_a_huge_log_that_is_not_all_text_the_end_is_kept() {
        let log = ["é".repeat(500_000).as_bytes(), b"\xff\nKeyError: 'DB'\n"].concat();
        let end = keep_end(&log[..]).await.unwrap();
        assert!(end.starts_with('é') && end.ends_with("é\u{fffd}\nKeyError: 'DB'"), "{end}");
        assert!(end.len() <= MAX_OUTPUT_BYTES);
    }
}
