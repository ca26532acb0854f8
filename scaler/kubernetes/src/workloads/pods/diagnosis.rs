//! Background tasks that find out what a failing pod's status does not say.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::{Api, Client};
use tidegate_proto::EndpointId;
use tokio::task::JoinSet;

use super::crash::{Exit, LogTail};
use super::{TrackedPod, logs};

/// The kubelet retries after 10 to 15 s, and the container then needs time to be created and reported.
const KUBELET_RETRY_TIMEOUT: Duration = Duration::from_secs(30);

/// What has to be found out before a pod's fault can be reported in full.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::workloads) enum DiagnosisRequest {
    /// Read the container's log up to this exit.
    Log(Exit),
    /// Wait to see whether the start error is still there after the kubelet's retry.
    Retry,
}

/// The result of a [`DiagnosisRequest`].
#[derive(Debug)]
pub(in crate::workloads) enum Diagnosis {
    Log(Exit, LogTail),
    RetryTimedOut,
}

/// The running diagnoses of a group of pods. Dropping it cancels them.
#[derive(Default)]
pub(in crate::workloads) struct Diagnoses(BTreeMap<EndpointId, (DiagnosisRequest, JoinSet<()>)>);

impl Diagnoses {
    /// Starts a task for each of `pods` that needs a new diagnosis, and cancels the tasks that are no longer needed.
    /// `report` gets the pod's name and UID, and the result.
    pub fn update<'a>(
        &mut self,
        client: &Client,
        namespace: &str,
        pods: impl Iterator<Item = &'a TrackedPod>,
        report: impl FnOnce(String, EndpointId, Diagnosis) + Clone + Send + 'static,
    ) {
        let mut earlier = std::mem::take(&mut self.0);
        for pod in pods {
            let Some(diagnosis_request) = pod.diagnosis_request() else { continue };
            let id = pod.snapshot.id.clone();
            if let Some(running) =
                earlier.remove(&id).filter(|(requested, _)| *requested == diagnosis_request)
            {
                self.0.insert(id, running);
                continue;
            }
            let (api, name) = (Api::namespaced(client.clone(), namespace), pod.snapshot.name.clone());
            let (requested, uid, report) = (diagnosis_request.clone(), id.clone(), report.clone());
            let mut task = JoinSet::new();
            task.spawn(async move {
                let diagnosis = match requested {
                    DiagnosisRequest::Log(exit) => {
                        let log = logs::read(&api, &name, &exit).await;
                        Diagnosis::Log(exit, log)
                    }
                    DiagnosisRequest::Retry => {
                        tokio::time::sleep(KUBELET_RETRY_TIMEOUT).await;
                        Diagnosis::RetryTimedOut
                    }
                };
                report(name, uid, diagnosis);
            });
            self.0.insert(id, (diagnosis_request, task));
        }
    }
}
